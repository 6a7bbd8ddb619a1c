# accelerate launch --config_file configs/single_gpu.yaml train/sft.py RECIPE
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
