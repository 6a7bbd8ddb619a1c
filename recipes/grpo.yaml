# GRPO from the base model, on the study's tasks and faults, in about an hour of one CPU core.
# It needs BFCL's package: pip install --no-deps bfcl-eval==2026.3.23 mpmath
model: ibm-granite/granite-4.0-350m
world: {domains: [bfcl], episode: turn, tools: needed, distractors: 0, levels: [1], max_steps: 2}
agent: {max_rounds: 6, max_malformed: 2, max_tokens: 192}
generate: {episodes: 4, stop_episodes: 0, clean_episodes: 1}  # only their proportions count here
train:
  method: [grpo]
  checkpoint_steps: 4
  grpo: {groups: 64, samples: 6, gradient_accumulation: 4, from_failure: 0.8, learning_rate: 0.0001}
eval: {trials: 63, waste_trials: 0, stop_trials: 0, regression_tasks: 0}
