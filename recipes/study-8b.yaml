# The study in ParaRecover's setting: Qwen3-8B, the whole world at both levels, an LLM judge and the student's own samples.
# Needs what qwen3-8b needs. It judges three sets of data and trains 15 arms: mulligan study study-8b
# Run so far: not on a GPU, and not with these weights. Its stages have run on a CPU with a small random Qwen3.
model: Qwen/Qwen3-8B
thinking: false
runtime:
  backend: vllm
  concurrency: 256
  vllm: {max_model_len: 16384}
generate: {episodes: 2000, stop_episodes: 200, clean_episodes: 1200}
score: {judge: Qwen/Qwen3-32B-AWQ}
train:
  sft: {learning_rate: 1e-4, batch_size: 2, gradient_accumulation: 8}
  dpo: {learning_rate: 1e-5, batch_size: 8, gradient_accumulation: 4}
eval: {split: test, trials: 1000, composed: 10}
study:
  arms: {clean: 3, sft: 3, dpo: 3, veto-only: 3, rubric-only: 3}  # rubric-only is the paper's method
  baselines: [base, base+prompt, clean+prompt, clean+B0, clean+B6, reference]
  baseline_trials: 1000
