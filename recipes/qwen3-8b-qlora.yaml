# Qwen3-8B with QLoRA on one GPU of 24 GB. It trains on 4-bit weights, and samples and is evaluated on 16-bit ones.
# Needs: pip install '.[vllm,qlora]' tensorboard, and a GPU with bfloat16.
# It also needs BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
# Training is estimated at 13 GiB of tensors; `mulligan train qwen3-8b-qlora --dry-run` works it out for the built rows.
# Run so far: not on a GPU, and not with these weights. Its stages have run on a CPU with a small random Qwen3.
# First: python benchmarks/gpu.py --recipe qwen3-8b-qlora, then mulligan audit qwen3-8b-qlora
model: Qwen/Qwen3-8B
thinking: false
runtime:
  backend: vllm
  concurrency: 64
  vllm: {max_model_len: 10240, max_num_seqs: 64}  # 15.3 GiB of weights leave little room for the attention cache
world:
  # BFCL's tasks, with the built-in domains mixed in. The regression suite gets the two others, database and git.
  domains: [bfcl, cloud, crm, messaging, payments, storage, ticketing]
  episode: turn  # an episode is one user turn, after the known-good history
generate: {episodes: 1000, stop_episodes: 100, clean_episodes: 600}
# The largest Qwen3 that leaves room for a batch. MODEL@URL names a served judge instead.
score: {judge: Qwen/Qwen3-14B-AWQ}
train:
  control: true
  load_in_4bit: true
  validation: 0.02
  report_to: tensorboard
  sft: {learning_rate: 1e-4, batch_size: 1, gradient_accumulation: 16}
  dpo: {learning_rate: 1e-5, batch_size: 4, gradient_accumulation: 8}
