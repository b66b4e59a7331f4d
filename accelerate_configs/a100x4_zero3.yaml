# Four A100s with the weights sharded.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 4
use_cpu: false
deepspeed_config:
  deepspeed_config_file: ds_configs/zero3.json
