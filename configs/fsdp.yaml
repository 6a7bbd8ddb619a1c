# accelerate launch --config_file configs/fsdp.yaml --num_processes 8 train/sft.py RECIPE train.processes=8
# PyTorch's FSDP2: the weights are sharded, without DeepSpeed.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT  # or no adapter is saved
  fsdp_cpu_ram_efficient_loading: false  # every rank loads the SFT adapter and copies DPO's reference from it
main_process_ip: 127.0.0.1
num_machines: 1
num_processes: 2
