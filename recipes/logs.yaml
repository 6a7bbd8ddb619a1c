# For a folder of imported logs: their errors, mistakes planted in their clean turns, and episodes of the world.
# Without a judge, only what a log can show by itself is scored. Name one as score.judge=MODEL@http://127.0.0.1:8000/v1
model: ibm-granite/granite-4.0-350m  # runs anywhere, but is small: name your own
logs: {borrow: [system_prompt, weights, wording]}
generate: {episodes: 200, stop_episodes: 20, clean_episodes: 100}
eval: {trials: 60, waste_trials: 0, stop_trials: 6}
