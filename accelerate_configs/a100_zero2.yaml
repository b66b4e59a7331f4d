# One or more 80 GB A100s with the optimizer sharded. Set the count with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 1
use_cpu: false
deepspeed_config:
  deepspeed_config_file: ds_configs/zero2.json
