# The study for Qwen3-8B, with all of a task's tools, user turns of any length, and an LLM judge: mulligan study study-8b
# Needs what qwen3-8b needs, and BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
# Run so far: not on a GPU, and not with these weights. Its stages have run on a CPU with a small random Qwen3.
model: Qwen/Qwen3-8B
thinking: false
runtime:
  backend: vllm
  concurrency: 256
  vllm: {max_model_len: 16384}
world: {domains: [bfcl], episode: turn}
generate: {episodes: 2000, stop_episodes: 200, clean_episodes: 600, weights: {Timeout_Error: 2, Lost_Reply: 3}}
score: {judge: Qwen/Qwen3-32B-AWQ}
train:
  sft: {learning_rate: 1e-4, batch_size: 2, gradient_accumulation: 8}
  dpo: {learning_rate: 1e-5, batch_size: 8, gradient_accumulation: 4}
eval: {split: test, trials: 1000, weights: {Timeout_Error: 2, Lost_Reply: 3}}
study:
  arms: {base: 1, clean: 2, sft: 2, dpo: 2, rubric-and-veto: 1, veto-only: 1, rubric-only: 1}
  baseline_trials: 1000
  pool: [generate.episodes=1000, generate.stop_episodes=100, generate.clean_episodes=0]
