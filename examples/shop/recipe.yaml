# Small enough for a CPU. For real use name your own model, raise the counts, and set a judge:
#   score: {judge: "MODEL@http://127.0.0.1:8000/v1"}
model: HuggingFaceTB/SmolLM2-135M-Instruct
world: {domains: [domain.py], levels: [1], composed: 0, distractors: 1}
agent: {max_rounds: 10, max_malformed: 2, max_tokens: 128}
# These apply once logs are imported into the run folder, or logs.folder names a folder of them.
logs: {validation: 0.3, test: 0.1, planted: 100, clean: 100, borrow: [system_prompt, weights, wording]}
# This model can call no tool, so it learns the script's sentences. For one that can, delete
# voice and student_samples here, and regression_tasks below.
generate: {voice: reference, student_samples: 0, episodes: 60, stop_episodes: 4, clean_episodes: 24}
build: {max_pairs: 24}
train:
  sft: {learning_rate: 0.001, batch_size: 1, gradient_accumulation: 2}
  dpo: {learning_rate: 0.00001, batch_size: 1, gradient_accumulation: 4}
eval: {regression_tasks: 0, trials: 16, waste_trials: 0, stop_trials: 0}
