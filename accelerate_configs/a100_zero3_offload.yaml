# One A100, with weights and optimizer in the host's memory.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 1
use_cpu: false
deepspeed_config:
  deepspeed_config_file: ds_configs/zero3_offload.json
