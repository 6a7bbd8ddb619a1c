# accelerate launch --config_file configs/zero2.yaml --num_processes 8 train/sft.py RECIPE train.processes=8
# DeepSpeed ZeRO-2: every GPU holds the whole model, and a part of the gradients and the optimizer.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  deepspeed_multinode_launcher: standard  # on several nodes, each runs the same command
  gradient_accumulation_steps: auto
  gradient_clipping: auto
main_process_ip: 127.0.0.1
num_machines: 1
num_processes: 2
