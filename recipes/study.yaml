# What recovery training buys, against a fair control: mulligan study study
model: HuggingFaceTB/SmolLM2-135M-Instruct
world: {levels: [1], max_steps: 3, composed: 4, distractors: 1}
agent: {max_rounds: 9, max_malformed: 2, max_tokens: 256}
runtime: {concurrency: 64}
generate: {episodes: 396, stop_episodes: 16, clean_episodes: 132}
build: {max_pairs: 64}
train:
  sft: {learning_rate: 0.001, batch_size: 1, gradient_accumulation: 2}
  dpo: {learning_rate: 0.00001, batch_size: 1, gradient_accumulation: 4}
eval: {split: test, trials: 200, composed: 4}
