# What recovery training buys, against a fair control: mulligan study study
model: HuggingFaceTB/SmolLM2-135M-Instruct
world: {levels: [1], max_steps: 3, distractors: 1, tier: plain}
agent: {max_rounds: 9, max_malformed: 2, max_tokens: 256}
generate: {voice: reference, student_samples: 0, episodes: 462, stop_episodes: 18, clean_episodes: 154}
build: {max_pairs: 64}
train:
  # So few episodes need a step each, and a high rate. study-8b has the rates for a large model.
  sft: {learning_rate: 0.002, batch_size: 1, gradient_accumulation: 1}
  dpo: {learning_rate: 0.00001, batch_size: 1, gradient_accumulation: 4}
eval: {regression_tasks: 0, split: test, trials: 200, composed: 4}
