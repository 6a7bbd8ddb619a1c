# accelerate launch --config_file configs/ddp.yaml --num_processes 8 train/sft.py RECIPE train.processes=8
# One process a GPU. On a machine without GPUs the same file starts CPU ranks.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
main_process_ip: 127.0.0.1
num_machines: 1
num_processes: 2
