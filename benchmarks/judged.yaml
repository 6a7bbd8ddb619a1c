# A small run with an LLM judge, through training, which docs/study.md reports. Serve the judge with vLLM first.
model: HuggingFaceTB/SmolLM2-135M-Instruct
world: {levels: [1], max_steps: 3, composed: 0, distractors: 1, tier: plain}
agent: {max_rounds: 9, max_malformed: 2, max_tokens: 128}
runtime: {concurrency: 8, timeout: 3600}
generate: {voice: reference, student_samples: 0, episodes: 8, stop_episodes: 0, clean_episodes: 1, degradations: 2}
score:
  judge: HuggingFaceTB/SmolLM2-360M-Instruct@http://127.0.0.1:8123/v1
  max_reason: 120
  max_tokens: 400
build: {min_score: 0.5}
train:
  sft: {learning_rate: 0.002, batch_size: 1, gradient_accumulation: 1}
  dpo: {batch_size: 1, gradient_accumulation: 2}
eval: {regression_tasks: 0, trials: 4, waste_trials: 0, stop_trials: 0}
