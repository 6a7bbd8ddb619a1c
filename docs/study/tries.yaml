# The short loop of docs/study.md: its data, SFT, DPO and trials on validation take about an hour of one CPU core.
model: ibm-granite/granite-4.0-350m
runtime: {concurrency: 16}
world: {domains: [bfcl], episode: turn, tools: needed, distractors: 0, levels: [1], max_steps: 2}
agent: {max_rounds: 6, max_malformed: 2, max_tokens: 128}
generate: {episodes: 320, stop_episodes: 70, clean_episodes: 70, student_samples: 0, degradations: 2, faults_per_task: 6}
build: {max_pairs: 128, max_length: 2048}
train:
  sft: {learning_rate: 0.0004, batch_size: 2, gradient_accumulation: 1}
  dpo: {learning_rate: 0.00005, batch_size: 4, gradient_accumulation: 1}
eval:
  trials: 100
  stop_trials: 12
  waste_trials: 0
  regression_tasks: 0
  decision_episodes: 80
  weights: {Timeout_Error: 2, Lost_Reply: 3}
