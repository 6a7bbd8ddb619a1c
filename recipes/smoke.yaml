# The smallest run through every stage. It downloads nothing, and its model is too small to learn the job.
model: tiny-random
agent: {max_rounds: 8, max_malformed: 2, max_tokens: 32}
generate: {voice: none, student_samples: 0, episodes: 28, stop_episodes: 2, clean_episodes: 4}  # calls alone
build: {max_pairs: 16}
train:
  control: true
  lora: {r: 4, alpha: 8}
  sft: {learning_rate: 0.005, batch_size: 4, gradient_accumulation: 1}
  dpo: {learning_rate: 0.0005, batch_size: 2, gradient_accumulation: 1}
eval: {regression_tasks: 0, trials: 12, waste_trials: 2, stop_trials: 2}
