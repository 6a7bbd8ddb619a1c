# Llama 3.1 8B with LoRA on one GPU. The model is gated: accept its licence on the Hub, and run `hf auth login`.
# Needs: pip install '.[vllm]' tensorboard, and a GPU of 40 GB or more with bfloat16.
# It also needs BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
# Training is estimated at 25 GiB of tensors; `mulligan train llama-3.1-8b --dry-run` works it out for the built rows.
# Run so far: not on a GPU, and not with these weights. Its stages have run on a CPU with a small random Llama.
# First: mulligan audit llama-3.1-8b, then mulligan run llama-3.1-8b --dry-run
model: meta-llama/Llama-3.1-8B-Instruct
runtime:
  backend: vllm
  concurrency: 256
  vllm: {max_model_len: 16384}
world:
  # BFCL's tasks, with the built-in domains mixed in. The regression suite gets the two others, database and git.
  domains: [bfcl, cloud, crm, messaging, payments, storage, ticketing]
  episode: turn  # an episode is one user turn, after the known-good history
generate: {episodes: 2000, stop_episodes: 200, clean_episodes: 1200}
score: {judge: Qwen/Qwen3-32B-AWQ}
train:
  control: true
  validation: 0.02
  report_to: tensorboard
  sft: {learning_rate: 1e-4, batch_size: 2, gradient_accumulation: 8}
  dpo: {learning_rate: 1e-5, batch_size: 8, gradient_accumulation: 4}
