# A model that can already call tools, on BFCL's multi-turn tasks, on a CPU. It needs BFCL's package: see docs/bfcl.md
model: ibm-granite/granite-4.0-350m
world:
  domains: [bfcl]
  episode: turn         # one user turn, after the known-good history
  tools: needed         # the task's own, and the reads that check its writes: a fifth of the tokens
  distractors: 0
  levels: [1]
  max_steps: 2          # untrained, this model seldom gets a longer turn right even without a fault
agent: {max_rounds: 6, max_malformed: 2, max_tokens: 192}
runtime: {concurrency: 16}
generate:
  episodes: 50
  stop_episodes: 0      # a stop in words can be trained on only with a judge
  clean_episodes: 12
  degradations: 2
  weights: {Timeout_Error: 4, Lost_Reply: 4, Rate_Limit: 2, Null_Error: 2}
build: {max_pairs: 32, max_length: 2048}
train:
  sft: {learning_rate: 0.0001, batch_size: 1, gradient_accumulation: 2}
  dpo: {learning_rate: 0.00001, batch_size: 2, gradient_accumulation: 2}
eval: {trials: 42, waste_trials: 0, stop_trials: 0, regression_tasks: 12}
