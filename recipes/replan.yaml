# For a folder made by `mulligan import`: the model replans each episode, and an LLM judge scores the replan.
# Name the judge when you score, as in score.judge=MODEL@http://127.0.0.1:8000/v1
model: HuggingFaceTB/SmolLM2-135M-Instruct  # runs anywhere, but is too small to write a valid plan: name your own
agent: {protocol: plan, max_tokens: 2048}
generate: {teacher: null, student_samples: 1}
