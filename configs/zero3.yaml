# accelerate launch --config_file configs/zero3.yaml --num_processes 8 train/sft.py RECIPE train.processes=8
# DeepSpeed ZeRO-3: the weights are sharded too. For a model that does not fit one GPU.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  zero3_save_16bit_model: true  # or the saved adapter is empty
  deepspeed_multinode_launcher: standard  # on several nodes, each runs the same command
  gradient_accumulation_steps: auto
  gradient_clipping: auto
main_process_ip: 127.0.0.1
num_machines: 1
num_processes: 2
