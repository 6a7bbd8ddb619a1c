# Small enough for a CPU. For real use name your own model, raise the counts, and set a judge:
#   score: {judge: "MODEL@http://127.0.0.1:8000/v1"}
model: ibm-granite/granite-4.0-350m
world: {domains: [domain.py], levels: [1], tools: needed, distractors: 1}
agent: {max_rounds: 10, max_malformed: 2, max_tokens: 128}
# These apply once logs are imported into the run folder, or logs.folder names a folder of them.
logs: {validation: 0.3, test: 0.1, planted: 24, clean: 24, borrow: [system_prompt, weights, wording]}
generate: {episodes: 16, stop_episodes: 0, clean_episodes: 6, student_samples: 1, degradations: 2}
build: {max_pairs: 24}
train:
  sft: {learning_rate: 0.0001, batch_size: 4, gradient_accumulation: 1}
  dpo: {learning_rate: 0.00002, batch_size: 4, gradient_accumulation: 1}
eval:
  trials: 8
  waste_trials: 0
  stop_trials: 0
  regression_tasks: 0
  logs: {errors: 60, planted: 30, drills: 10}
