# The whole world at Level 1, at a size that two CPU cores can train on: recovery data against the fair control.
model: HuggingFaceTB/SmolLM2-135M-Instruct
world: {levels: [1], max_steps: 3, composed: 4, distractors: 1}
agent: {max_rounds: 9, max_malformed: 2, max_tokens: 160}
runtime: {concurrency: 64}
generate: {episodes: 220, stop_episodes: 14, clean_episodes: 100}
build: {max_pairs: 1, max_length: 1024}  # the pilot compares `sft` with `clean`, whose tokens would grow with the pairs
train:
  control: true
  sft: {learning_rate: 0.001, batch_size: 1, gradient_accumulation: 2}
eval: {split: validation, trials: 60, waste_trials: 0, stop_trials: 4}
