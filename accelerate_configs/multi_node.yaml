# Two nodes of eight GPUs. On each, pass --machine_rank and --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 16
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
use_cpu: false
deepspeed_config:
  deepspeed_config_file: ds_configs/zero3.json
  deepspeed_multinode_launcher: standard
