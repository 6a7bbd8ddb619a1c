model: ../0.1.0/run/tiny-random
template: auto
thinking: false
previous: null
seed: 0
world:
  domains: null
  levels:
  - 1
  faults: null
  modes:
  - P0
  - P1
  - P2
  - P3
  - P4
  topologies:
  - C1
  - C2
  - C3
  - C4
  max_steps: 3
  composed: 0
  distractors: 0
  vary_names: true
  tier: plain
  wording: {}
  episode: task
  tools: all
  user: null
agent:
  protocol: tools
  max_rounds: 8
  max_malformed: 1
  max_tokens: 8
  system_prompt: null
logs:
  folder: null
  validation: 0.15
  test: 0.15
  planted: 500
  clean: 500
  borrow:
  - system_prompt
runtime:
  backend: transformers
  dtype: float32
  vllm: {}
  concurrency: 32
  timeout: 600.0
  retries: 8
  max_cost: null
  port: 8750
  ray:
    address: null
    workers: 2
    cpus: 1.0
    gpus: 0.0
generate:
  episodes: 3
  stop_episodes: 0
  clean_episodes: 1
  natural_episodes: 0
  voice: reference
  rollout:
    name: reference
    url: null
    api_key_env: null
    revision: null
    price: null
    options: null
  teacher:
    name: reference
    url: null
    api_key_env: null
    revision: null
    price: null
    options: null
  finisher:
    name: reference
    url: null
    api_key_env: null
    revision: null
    price: null
    options: null
  playouts: 4
  student_samples: 1
  degradations: 2
  temperature: 0.8
  weights: {}
score:
  judge:
    name: rules
    url: null
    api_key_env: null
    revision: null
    price: null
    options: null
  rubric: sde
  attempts: 3
  max_tokens: 1024
  max_reason: null
audit:
  pairs: 20
  probes: 10
  vetoed: 40
  calibration: null
  second_judge: null
  sheet_rows: 60
build:
  use_rubric: true
  use_veto: true
  min_score: 0.8
  min_margin: 0.05
  pairs_per_decision: 2
  max_pairs: 2
  max_length: 8192
  mix_file: null
  mix_share: 0.25
train:
  method:
  - sft
  - dpo
  control: true
  rounds: 1
  round_trials: 220
  launch: null
  processes: null
  load_in_4bit: false
  share_prefixes: true
  validation: 0.0
  checkpoint_steps: 50
  report_to: []
  lora:
    r: 4
    alpha: 8
    dropout: 0.0
    target_modules: all-linear
    options: {}
  sft:
    epochs: 1.0
    learning_rate: 0.005
    batch_size: 4
    gradient_accumulation: 1
    warmup: 0.05
    options: {}
    tree_tokens: 4096
  dpo:
    epochs: 1.0
    learning_rate: 0.0005
    batch_size: 2
    gradient_accumulation: 1
    warmup: 0.05
    options: {}
    beta: 0.1
    loss: sigmoid
    sft_weight: 1.0
  grpo:
    epochs: 1.0
    learning_rate: 2e-05
    batch_size: 1
    gradient_accumulation: 8
    warmup: 0.05
    options: {}
    groups: 2000
    samples: 8
    temperature: 1.0
    from_failure: 0.5
    beta: 0.0
    rubric_weight: 0.0
eval:
  split: validation
  trials: 2
  waste_trials: 0
  stop_trials: 0
  weights: {}
  composed: 0
  seed: 0
  samples: 0
  temperature: 0.7
  regression_tasks: 0
  regression_domains: null
  baselines: []
  prompt: null
  reflection:
    cases: 100
  memory:
    drills: 40
    kinds:
    - none
    - concatenation
    - lessons
    - retrieval
    distances:
    - 1
    - 2
    - 3
    - 5
    - 10
    proximities:
    - 1
    - 2
    - 3
  forecast:
    assessor: null
    helper:
      name: reference
      url: null
      api_key_env: null
      revision: null
      price: null
      options: null
    hint: null
  logs:
    errors: 300
    planted: 200
    drills: 100
  bfcl:
    folder: null
    tasks: null
study:
  arms:
    base: 1
    clean: 2
    sft: 2
    dpo: 2
  baselines:
  - base+prompt
  - repeat
  - clean+prompt
  - clean+B0
  - reference
  baseline_trials: 60
  pool: []
