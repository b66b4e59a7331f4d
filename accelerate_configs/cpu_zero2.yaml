# Two ZeRO-2 ranks on a machine with no GPU, for trying DeepSpeed out.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2
use_cpu: false
deepspeed_config:
  deepspeed_config_file: ds_configs/zero2.json
