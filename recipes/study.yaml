# What recovery training buys a model that can already call tools, against a fair control: mulligan study study
# It needs BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
model: ibm-granite/granite-4.0-350m
runtime: {concurrency: 16}  # an evaluation then takes 7 GB in float32, and at 32 it takes 13
world:
  domains: [bfcl]
  episode: turn         # one user turn, after the known-good history
  tools: needed         # the task's own, and the reads that check its writes: a fifth of the tokens
  distractors: 0
  levels: [1]
  max_steps: 2          # untrained, this model seldom gets a longer turn right even without a fault
agent: {max_rounds: 6, max_malformed: 2, max_tokens: 128}
generate:
  episodes: 320
  stop_episodes: 70
  clean_episodes: 70
  faults_per_task: 6
  student_samples: 0
  degradations: 2
build: {max_pairs: 128, max_length: 2048}
train:
  control: true
  checkpoint_steps: 10
  sft: {learning_rate: 0.0004, batch_size: 1, gradient_accumulation: 2}
  dpo: {learning_rate: 0.00005, batch_size: 4, gradient_accumulation: 1}
eval:
  split: test
  trials: 150
  waste_trials: 10
  stop_trials: 24
  weights: {Timeout_Error: 2, Lost_Reply: 3}  # so that enough of the trials have a write that times out
study:
  arms: {base: 1, clean: 2, sft: 2, dpo: 2, rubric-and-veto: 1, veto-only: 1}
  baselines: [base+prompt, clean+prompt, clean+B0, repeat, reference]
  baseline_trials: 75
  # Few enough candidates for each to be judged. Name a judge of your own in the place of the last.
  pool:
    - "generate={episodes: 40, stop_episodes: 10, clean_episodes: 10, faults_per_task: 2, student_samples: 2, degradations: 1}"
    - score.judge=labeller@batch
