# A real model, made better on a CPU. No GPU and no key: candidates come from the reference and are rule-scored.
model: HuggingFaceTB/SmolLM2-135M-Instruct
# A corner of the world, since 20 minutes train on only a few hundred episodes.
world:
  domains: [crm, payments, storage, ticketing]
  levels: [1]           # one fault an episode
  modes: [P0, P1]       # planted mistakes, and loud faults that pass
  faults: [Parameter_Error, Type_Error, Parameter_Invalid, Parameter_Missing, Toolcall_Missing, Toolcall_Redundancy,
    Tool_name_Error, Tool_select_Error, Null_Error, Timeout_Error, Serial_Error, Parallelism_Error, Dependence_Error,
    Dependence_Null]
  max_steps: 3          # two shapes of graph: two reads feed a write, or one read feeds two writes
  composed: 0
  distractors: 1
  vary_names: false
  tier: plain           # short schemas and replies
agent: {max_rounds: 7, max_malformed: 2, max_tokens: 160}
runtime: {concurrency: 64}
# With few clean episodes the model learns that every episode hides a fault, and redoes finished writes to find it.
generate:
  episodes: 238
  stop_episodes: 4
  clean_episodes: 96
  voice: reference      # this model can call no tool, so it has no voice to keep
  student_samples: 0
build: {max_pairs: 24, max_length: 1024}
train:
  control: false  # true also trains and evaluates `clean`, which nearly doubles the time
  sft: {learning_rate: 0.002, batch_size: 1, gradient_accumulation: 1}
  dpo: {learning_rate: 0.00001, batch_size: 1, gradient_accumulation: 4}
eval: {regression_tasks: 0, split: test, trials: 48, waste_trials: 2, stop_trials: 0}
