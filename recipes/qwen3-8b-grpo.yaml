# SFT and then GRPO on Qwen3-8B's own episodes, with LoRA, on one GPU. No judge is needed.
# Needs: pip install '.[vllm]' tensorboard, and a GPU of 80 GB: vLLM holds a second copy of the weights beside the trainer's.
# It also needs BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
# Run so far: not on a GPU, not with these weights and not with vLLM. Its stages have run on a CPU with a small random Qwen3.
model: Qwen/Qwen3-8B
thinking: false
runtime:
  backend: vllm
  concurrency: 256
  vllm: {max_model_len: 16384}
world:
  # BFCL's tasks, with the built-in domains mixed in. The regression suite gets the two others, database and git.
  domains: [bfcl, cloud, crm, messaging, payments, storage, ticketing]
  episode: turn  # an episode is one user turn, after the known-good history
generate: {episodes: 2000, stop_episodes: 200, clean_episodes: 1200}
train:
  method: [sft, grpo]
  report_to: tensorboard
  sft: {learning_rate: 1e-4, batch_size: 2, gradient_accumulation: 8}
  grpo:
    groups: 2000
    samples: 8
    gradient_accumulation: 16
    options: {vllm_gpu_memory_utilization: 0.45}
