# A whole copy of the model on each GPU (DDP). Set the count with --num_processes.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
mixed_precision: bf16
use_cpu: false
