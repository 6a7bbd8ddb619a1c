model: tiny-random
template: auto
seed: 0
world:
  domains: null
  levels:
  - 1
  - 2
  faults:
  - Parameter_Error
  - Type_Error
  - Parameter_Invalid
  - Parameter_Missing
  - Toolcall_Missing
  - Toolcall_Redundancy
  - Tool_name_Error
  - Tool_select_Error
  - Null_Error
  - Timeout_Error
  - Serial_Error
  - Parallelism_Error
  - Dependence_Error
  - Dependence_Null
  max_steps: null
  distractors: 2
agent:
  protocol: tools
  max_rounds: 8
  max_malformed: 2
  max_tokens: 32
runtime:
  dtype: auto
  concurrency: 32
  timeout: 600.0
  retries: 3
generate:
  episodes: 2
  stop_episodes: 1
  clean_episodes: 1
  rollout:
    name: reference
    url: null
    api_key_env: null
  teacher:
    name: reference
    url: null
    api_key_env: null
  student_samples: 0
  degradations: 1
  temperature: 0.8
score:
  judge:
    name: rules
    url: null
    api_key_env: null
  rubric: sde
  attempts: 3
  max_tokens: 1024
build:
  use_rubric: true
  use_veto: true
  min_score: 0.8
  min_margin: 0.05
  pairs_per_decision: 2
  max_pairs: 16
  max_length: 8192
train:
  control: true
  processes: null
  lora:
    r: 4
    alpha: 8
    dropout: 0.0
    target_modules: all-linear
  sft:
    epochs: 1.0
    learning_rate: 0.005
    batch_size: 4
    gradient_accumulation: 1
    warmup: 0.05
  dpo:
    epochs: 1.0
    learning_rate: 0.0005
    batch_size: 2
    gradient_accumulation: 1
    warmup: 0.05
    beta: 0.1
eval:
  split: validation
  trials: 1
  waste_trials: 0
  stop_trials: 0
  seed: 0
