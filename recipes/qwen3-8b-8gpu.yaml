# Qwen3-8B with LoRA on eight GPUs. docs/scale.md has the commands for several nodes.
# Needs: pip install '.[vllm]' tensorboard, and GPUs of 40 GB or more with bfloat16.
# It also needs BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
# Training is estimated at 26 GiB of tensors a GPU, and at 15 with zero3 or fsdp.
# Run so far: not on a GPU, and not with these weights. Each launch has run in two CPU processes on a tiny Qwen3.
# First: python benchmarks/gpu.py, then mulligan audit qwen3-8b-8gpu, then mulligan run qwen3-8b-8gpu --dry-run
model: Qwen/Qwen3-8B
thinking: false
runtime:
  backend: vllm
  concurrency: 2048  # shared by the replicas, of which the student has one on each GPU
  vllm: {max_model_len: 16384}
world:
  # BFCL's tasks, with the built-in domains mixed in. The regression suite gets the two others, database and git.
  domains: [bfcl, cloud, crm, messaging, payments, storage, ticketing]
  episode: turn  # an episode is one user turn, after the known-good history
generate: {episodes: 8000, stop_episodes: 800, clean_episodes: 4800, student_samples: 4}
score: {judge: Qwen/Qwen3-32B}
train:
  control: true
  launch: ddp  # or zero2; or zero3 or fsdp, which shard the weights
  processes: 8
  validation: 0.02
  report_to: tensorboard
  sft: {learning_rate: 1e-4, batch_size: 2, gradient_accumulation: 2}
  dpo: {learning_rate: 1e-5, batch_size: 8, gradient_accumulation: 1}
