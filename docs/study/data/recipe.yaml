# The study's data with a teacher and a judge, which both answer through batch files. No student is asked, so the
# stored replies beside this file rebuild it on any machine. docs/study.md has the commands.
world:
  domains: [bfcl]
  episode: turn
  tools: needed
  distractors: 0
  levels: [1]
  max_steps: 3
agent: {max_rounds: 6, max_malformed: 2, max_tokens: 192}
generate: {episodes: 114, stop_episodes: 24, clean_episodes: 24, degradations: 2, teacher: teacher@batch}
score: {judge: judge@batch}
build: {max_length: 2048}
