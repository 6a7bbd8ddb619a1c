"""The recipe: every setting of a run, with its default and its bounds.

The docstrings of the sections and their keys are the text of docs/reference/recipe.md.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from mulligan.core.errors import MulliganError, nearest
from mulligan.core.files import parse_yaml, read_text, shipped
from mulligan.core.methods import CONTROL, DPO, GRPO, METHODS, SFT, method_of
from mulligan.core.records import Json, ProtocolName, Record, Split, Wording
from mulligan.core.taxonomy import FaultType, Mode, Topology

TINY_MODEL = "tiny-random"
BATCH = "batch"
"""The URL of a batch model. Such a model is never called, and its replies are read from files."""
SERVED = "served:"
"""The prefix of the name of an agent that takes its episodes from `mulligan serve`."""
_NO_MODELS = ("rules", "reference", "idle", "claim-success", "give-up", "retry", "repeat", "believe")
VLLM_KEYS = ("quantization", "kv_cache_dtype", "max_model_len")
"""The options under `runtime.vllm` that change a model's replies. The others may change without redoing anything."""
DELAY = re.compile(r"(\d+) s(?:econds)?\b")
"""Matches the waiting time in a rate limit's error text."""
_UPGRADE_STEPS = {
    ("tier", "plain"): "delete world.tier, which gives the realistic tier",
    ("voice", "reference"): "delete generate.voice, or for calls alone set it to none and student_samples to 0",
}
StudyArm = Literal["base", "clean", "sft", "dpo", "rubric-and-veto", "veto-only", "rubric-only"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
MemoryKind = Literal["none", "concatenation", "lessons", "retrieval"]


class Section(Record):
    """A section of the recipe. It refuses an unknown key, and suggests the nearest known one."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if value is None:  # a heading whose keys are all commented out
            return {}
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; the nearest known one is '{_nearest_key(str(key), cls)}'")
            if step := _UPGRADE_STEPS.get((key, str(value[key]))):
                raise ValueError(f"the {value[key]} {key} has been removed. To upgrade, {step}")
        return value


def _nearest_key(key: str, section: type[Section]) -> str:
    """Suggests a key.

    The same name under another heading comes first, as that slip is likelier than a bad misspelling.
    """
    elsewhere = [path for path in recipe_keys() if path.endswith(f".{key}") or path == key]
    return elsewhere[0] if elsewhere else nearest(key, section.model_fields)


class Price(Section):
    """A `price` says what a million of a served model's tokens cost, in any one currency."""

    input: NonNegativeFloat
    """The price of a million prompt tokens."""
    output: NonNegativeFloat
    """The price of a million reply tokens."""
    cached_input: NonNegativeFloat | None = None
    """The price of a million prompt tokens that the provider reads from its cache. It defaults to `input`."""


class Source(Section):
    """A policy or a judge is named by a built-in name, a Hub id, a folder, or `MODEL@URL` for a served model.

    A served model can also be written as a mapping with the fields below. docs/models.md has examples.
    """

    name: str
    """The name by which the server knows the model."""
    url: str | tuple[str, ...] | None = None
    """The URL of an OpenAI-compatible server, or a list of such URLs.

    The word `batch` names a model that answers through files.
    """
    api_key_env: str | None = None
    """The name of the environment variable that holds the API key. No key is sent unless it is named here."""
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    """Your label for the model that is served.

    Change it when another model takes over the name, so that stored replies are not used again.
    """
    price: Price | None = None
    """The model's price, from which the cost of a run is computed."""
    options: Json | None = None
    """Fields to set in every request to the server. A field that is set to `null` is taken out of the request."""

    def __hash__(self) -> int:
        return hash((self.name, self.url))

    @property
    def urls(self) -> list[str]:
        return re.split(r"\s*,\s*(?=https?://)", self.url) if isinstance(self.url, str) else list(self.url or ())

    @property
    def function(self) -> tuple[Path, str] | None:
        """The file and the function of an agent that is named as `agent.py:run`."""
        named = None if self.url else re.fullmatch(r"(.+\.py)(?::(\w+))?", self.name)
        return (Path(named[1]).expanduser(), named[2] or "run") if named else None

    @property
    def own_loop(self) -> bool:
        """True if the source is a whole agent, which runs its own loop and makes its calls itself."""
        return bool(self.function) or self.name.startswith(SERVED)

    @property
    def in_process(self) -> bool:
        """True if the source is a model that Mulligan loads itself."""
        return not (self.url or self.own_loop) and self.name not in _NO_MODELS

    @property
    def identity(self) -> Json:
        """The settings that decide the source's replies.

        Two servers may use the same model name, so the first URL is included unless a revision is given.
        """
        url = self.urls[0] if self.url and not self.revision else None
        return {"name": self.name, "url": url, "revision": self.revision, "options": self.options}

    @model_validator(mode="after")
    def _fit_to_be_saved(self) -> "Source":
        """Refuses anything that may hold an API key, since the recipe is saved with the run.

        No message repeats the key.
        """
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the name of an environment variable, in capitals, and not the key itself")
        if self.url != BATCH and not all(re.fullmatch(r"https?://[^/@?\s]+(/[^?\s]*)?", url) for url in self.urls):
            raise ValueError("a url is http(s)://HOST/PATH, without password or query; keys go through api_key_env")
        if not self.url and (self.api_key_env or self.price or self.options):
            raise ValueError("api_key_env, price and options are for a model behind a server; give its url")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if re.match(r"https?://", value):
            raise ValueError(f"a URL alone does not say which model to ask; name the model too, as MODEL@{value}")
        served = re.fullmatch(rf"(.+?)@(https?://.+|{BATCH})", value)
        return {"name": served[1], "url": served[2]} if served else {"name": value}


BASE = Source(name="base")
"""Stands for the recipe's `model` in any role, such as student, teacher or judge."""


def domain_file(name: str) -> Path | None:
    """Returns the file that an entry of `world.domains` names, or None for a built-in name."""
    return Path(name).expanduser() if name.lower().endswith(".py") else None


def rubric_folders(name: str) -> list[Path]:
    """Returns the folder that `score.rubric` names, and then the shipped rubric that is its `base`, if any."""
    known = {path.parent.name: path.parent for path in sorted(shipped("rubric").glob("*/items.yaml"))}
    folder = Path(name) if (Path(name) / "items.yaml").is_file() else known.get(name)
    if folder is None:
        raise MulliganError(f"score.rubric: '{name}' is not {', '.join(known)} or a folder that holds items.yaml")
    values = parse_yaml(read_text(folder / "items.yaml"), folder / "items.yaml")
    base = values.get("base") if isinstance(values, dict) else None
    if base not in (None, "sde"):
        raise MulliganError(
            f"{folder / 'items.yaml'}: base can only be sde, the shipped rubric; write base: sde, or leave base out"
        )
    return [folder, known[base]] if base else [folder]


class WorldSettings(Section):
    """These keys choose the tasks, and the faults that are injected into them.

    They apply to training and evaluation.
    """

    domains: tuple[str, ...] | None = None
    """The sources of tasks.

    Each is a built-in domain, `bfcl`, `tau_bench`, or the `.py` file of your own environment or domain. `null` means
    the eight built-in domains. See docs/environments.md.
    """
    levels: tuple[Literal[1, 2], ...] = Field((1, 2), min_length=1)
    """The levels of the faulted episodes.

    Level 1 has one fault. Level 2 has two or three, or a planted mistake that goes unnoticed for one or two rounds.
    Each fault type is drawn at the levels that the tasks allow, and a note names the types that lack a level.
    """
    faults: tuple[FaultType, ...] | None = Field(None, min_length=1)
    """The fault types to inject, from docs/reference/faults.md.

    `null` means every type that the tasks can show, with a note on the others. It is an error to name a type that no
    task can show at any of `world.levels`. A type that leaves no way on in any task, such as a lost reply that no read
    can check, gives only episodes whose right ending is to stop.
    """
    modes: tuple[Mode, ...] = Field(get_args(Mode), min_length=1)
    """The modes of the faults to inject.

    P0 is a planted mistake. P1 is a visible tool fault that passes, and P2 one that lasts. P3 is a silent fault that
    passes, and P4 one that lasts. Fault-free episodes are made whatever the modes are.
    """
    topologies: tuple[Topology, ...] = Field(get_args(Topology), min_length=1)
    """The topologies of the tasks to use.

    A C1 task has one path, C2 has a step with a substitute tool, C3 has a step with a longer way round, and C4 has
    several steps with a choice. An environment's tasks are C1 unless they have `alternatives`.
    """
    max_steps: PositiveInt | None = None
    """The largest number of known-good calls that an episode may need.

    Longer tasks are left out, and `null` keeps all.
    """
    composed: NonNegativeInt = 20
    """The largest number of composed workflows that each domain adds to training.

    Mulligan composes each from one to three of the domain's writes, and the reads that supply their arguments. Composed
    workflows are valid, but less natural than the written ones.
    """
    distractors: NonNegativeInt = 2
    """The largest number of unneeded tools that a task offers.

    `Tool_select_Error` needs at least one. In an environment, the key applies only under `world.tools=needed`.
    """
    vary_names: bool = True
    """Whether a domain's tools get other names from task to task, so that the model cannot rely on a name."""
    tier: Literal["realistic", "hard"] = "realistic"
    """How the built-in domains describe their tools.

    Under `realistic`, a description says how to repeat a write safely. Under `hard`, it says only what the tool does.
    """
    wording: Wording = {}
    """Your own templates for injected errors, under `rejected`, `timeout` and `limited`.

    An example is `{rejected: ["Error: {message}"]}`.
    """
    episode: Literal["task", "turn"] = "task"
    """How much of an environment's task makes one episode.

    `task` is the whole conversation, and `turn` is one user turn.
    """
    tools: Literal["all", "needed"] = "all"
    """The tools that an environment's task offers.

    `all` keeps them all, and `needed` keeps those that make or check its known-good calls.
    """
    user: Source | None = None
    """A model that plays the user. With `null`, the user follows the task's script."""

    def __hash__(self) -> int:
        return hash((self.domains, self.topologies, self.max_steps))

    @field_validator("wording")
    @classmethod
    def _has_a_place_for_the_message(cls, wording: Wording) -> Wording:
        for text in (text for texts in wording.values() for text in texts):
            if text.count("{message}") != 1:
                raise ValueError(f"'{text}' must hold {{message}} once, in the place where the error's own text goes")
            if DELAY.search(text):
                raise ValueError(
                    f"'{text}' names a number of seconds, which would be taken for a rate limit's waiting time; leave "
                    "the number out"
                )
        return wording

    @property
    def domain_files(self) -> list[Path]:
        return [path for name in self.domains or () if (path := domain_file(name))]


class AgentSettings(Section):
    """These keys say how an agent takes its turns, and set its limits."""

    protocol: ProtocolName = "tools"
    """The form of a turn. `tools` is ordinary function calling, and `plan` is ParaRecover's JSON graph of calls.

    A `tools` turn has text and parallel `tool_calls`, as in an OpenAI-style agent loop. A `plan` turn has a thought and
    the whole graph, or a `give_up` field. A turn that is cut off or cannot be parsed gets an error, and never counts as
    an answer.
    """
    max_rounds: PositiveInt = 20
    """The number of rounds that an episode may take for each of its user turns. Planted rounds count too."""
    max_malformed: PositiveInt = 3
    """The number of unreadable turns after which an episode ends."""
    max_tokens: PositiveInt = 1024
    """The largest number of tokens in one turn. A turn that is cut off at this limit counts as unreadable."""
    system_prompt: str | None = None
    """Your agent's system prompt. It comes before the protocol's instructions in generated episodes and in trials."""


class LogSettings(Section):
    """These keys say how imported logs are split and used. See docs/logs.md."""

    folder: str | None = None
    """The folder that the logs were imported into. With `null`, the run folder's own logs are used, if it has any."""
    validation: float = Field(0.15, ge=0, le=1)
    """The share of the groups of logs that is held out as the validation split."""
    test: float = Field(0.15, ge=0, le=1)
    """The share of the groups of logs that is held out as the test split."""
    planted: NonNegativeInt = 500
    """The largest number of error-free logged turns that get a planted mistake for training."""
    clean: NonNegativeInt = 500
    """The largest number of error-free logged turns that are trained on as they are."""
    borrow: tuple[Literal["system_prompt", "weights", "wording"], ...] = ("system_prompt",)
    """What generated episodes take from the logs, where the recipe does not set it.

    `system_prompt` fills in `agent.system_prompt`, `weights` fills in `generate.weights`, and `wording` fills in
    `world.wording`.
    """

    @model_validator(mode="after")
    def _shares_fit(self) -> "LogSettings":
        if self.validation + self.test > 1:
            raise ValueError(
                "validation and test are shares of the logs, and together they are more than 1; lower one of them"
            )
        return self


class RaySettings(Section):
    """These keys spread the work over a Ray cluster that is already running. See docs/scale.md."""

    address: str | None = None
    """The cluster's address, as `HOST:PORT` or `auto`. With `null`, Ray is not used."""
    workers: PositiveInt = 2
    """The number of worker processes to start on the cluster."""
    cpus: NonNegativeFloat = 1
    """The number of CPUs for each worker."""
    gpus: NonNegativeFloat = 0
    """The number of GPUs for each worker."""

    @field_validator("address")
    @classmethod
    def _names_a_cluster(cls, address: str | None) -> str | None:
        if address not in (None, "auto") and not re.fullmatch(r"[^/\s]+:\d+", address or ""):
            raise ValueError(
                "Mulligan only joins a running cluster; run it on one of the nodes, and give HOST:PORT or auto"
            )
        return address


class RuntimeSettings(Section):
    """These keys say how models are run. See docs/models.md."""

    backend: Literal["transformers", "vllm"] = "transformers"
    """The library that runs local models: `transformers` or `vllm`."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of the weights: `float32`, `bfloat16` or `auto`.

    `auto` chooses `bfloat16` where the GPU or CPU supports it natively.
    """
    vllm: Json = {}
    """More arguments for vLLM's engine.

    Of these, only a change to `quantization`, `kv_cache_dtype` or `max_model_len` makes a finished stage run again.
    """
    concurrency: PositiveInt = 32
    """The number of requests that each model gets at once, which is also the batch size under `transformers`.

    Lower it to save memory, and raise it to some hundreds for vLLM.
    """
    timeout: PositiveFloat = 600
    """The number of seconds to wait for a server's reply, or for your own agent's next move."""
    retries: NonNegativeInt = 8
    """The number of times that a failed request to a server is retried. Each further URL adds one more."""
    max_cost: NonNegativeFloat | None = None
    """The most that the run folder may spend on models, in the currency of their prices. `null` sets no cap."""
    port: int = Field(8750, ge=0, lt=2**16)
    """The port on which `mulligan serve` listens."""
    ray: RaySettings = RaySettings()


class GenerateSettings(Section):
    """These keys say how many training episodes are played, and which models propose candidate turns.

    The student is the model that is trained, and `reference` is the built-in solution. See docs/data.md.
    """

    episodes: NonNegativeInt = 1000
    """The number of faulted episodes in which the task can still be finished."""
    stop_episodes: NonNegativeInt = 100
    """The number of faulted episodes whose right ending is to stop.

    There are none if no type in `world.faults` can give such a case.
    """
    clean_episodes: NonNegativeInt = 600
    """The number of episodes without a fault. With too few, the model learns to look for a fault everywhere."""
    natural_episodes: NonNegativeInt = 0
    """The number of fault-free episodes that the student plays itself, so that its own mistakes become data."""
    faults_per_task: PositiveInt = 1
    """The number of faulted episodes that share one task, where that many faults fit the task.

    They share its prompt too, so a higher number gives more rows for the same tokens, from fewer tasks.
    """
    voice: Literal["student", "none"] = "student"
    """Whether the data has words beside its calls.

    `student` keeps a model's own words, and `none` keeps words only in answers. With `none` and `student_samples: 0`,
    the student gives no candidates.
    """
    student: Source | None = BASE
    """The model that gives the student's turns.

    `base` is the recipe's `model`, `NAME@URL` is a served copy of it, and `null` is nobody.
    """
    rollout: Source = Source(name="reference")
    """The policy that plays the episodes.

    With `base`, the student plays, and it is guided after its first wrong turn.
    """
    teacher: Source | None = Source(name="reference")
    """The policy that is asked for one greedy turn wherever the student has no right turn. `null` means no teacher."""
    finisher: Source = Source(name="reference")
    """The policy that plays an episode to its end after each candidate, to show what the candidate leads to.

    Where a task has no known-good calls, the student takes the place of `reference`.
    """
    playouts: PositiveInt = 4
    """The number of times that a model as `finisher` plays to the end, in each hidden state."""
    student_samples: NonNegativeInt = 2
    """The number of turns that are sampled from the student after a fault, and wherever its greedy turn is wrong.

    Half as many are drawn if all are right, and twice as many if they disagree.
    """
    degradations: NonNegativeInt = 4
    """The largest number of candidates that are made worse on purpose, at a decision after a fault or a mistake."""
    temperature: PositiveFloat = 0.8
    """The temperature at which models are sampled in `generate` and in `mulligan tasks`."""
    weights: dict[FaultType, PositiveFloat] = {}
    """The weight of each fault type in the training episodes, such as `{Rate_Limit: 3}`.

    A type that is not named has the weight 1.
    """
    fill_from_built_in: bool = True
    """Whether the built-in domains supply writes that must be checked after a timeout, if your tasks have too few."""

    @field_validator("student")
    @classmethod
    def _stands_in_for_the_model(cls, student: Source | None) -> Source | None:
        if student and student != BASE and not student.url:
            raise ValueError("give base, null, NAME@URL or NAME@batch; a student that Mulligan loads is the `model`")
        return student

    @property
    def wants_student(self) -> bool:
        """True if these settings call for the student's candidates.

        `Recipe.asks_student` also checks that a student exists.
        """
        return self.voice != "none" or self.student_samples > 0


class ScoreSettings(Section):
    """These keys choose the judge and its rubric. See docs/rubric.md."""

    judge: Source = Source(name="rules")
    """The judge of the candidates. It is a model, or `rules` for the built-in checks that need no model."""
    rubric: str = "sde"
    """The rubric to score on: `sde`, `actions`, or a folder of your own."""
    attempts: PositiveInt = 3
    """The number of times that the judge is asked before a turn is left unscored."""
    max_tokens: PositiveInt = 1024
    """The largest number of tokens in one verdict."""
    max_reason: PositiveInt | None = None
    """The largest number of characters in each reason of a verdict.

    It is sent as `maxLength` in the verdict's schema, and keeps a small judge from running on.
    """


class AuditSettings(Section):
    """These keys say how many cases of each kind `mulligan audit` tests a judge on. See docs/rubric.md."""

    pairs: NonNegativeInt = 20
    """The number of pairs of a sound turn and a degraded turn, for each item of the rubric."""
    probes: NonNegativeInt = 10
    """The number of those pairs that are also padded, stuffed with keywords and paraphrased."""
    vetoed: NonNegativeInt = 40
    """The total number of pairs of a sound turn and a turn that execution vetoes."""
    claims: NonNegativeInt | None = None
    """The number of false claims of each kind, each with a true counterpart. `null` means as many as `audit.pairs`."""
    calibration: NonNegativeInt | None = None
    """The number of turns to take from the shipped, model-labelled calibration set. `null` takes all."""
    second_judge: Source | None = None
    """Another judge, whose agreement with `score.judge` is reported."""
    sheet_rows: PositiveInt = 60
    """The number of turns on the blank label sheet that `--write-sheet` writes."""


class BuildSettings(Section):
    """These keys decide which candidates become SFT rows and DPO pairs. See docs/data.md."""

    use_rubric: bool = True
    """Whether the rubric's scores count. With `false`, candidates are chosen by execution alone."""
    use_veto: bool = True
    """Whether the results of execution count. With `false`, candidates are chosen by the rubric alone."""
    min_score: float = Field(0.8, ge=0, le=1)
    """The lowest total score that an SFT target may have."""
    min_margin: float = Field(0.05, gt=0, le=1)
    """The least by which `chosen` must outscore a `rejected` turn that did as well in execution.

    One whole item of 15 is 0.067.
    """
    pairs_per_decision: PositiveInt = 2
    """The largest number of DPO pairs from one decision."""
    max_pairs: PositiveInt | None = None
    """The largest number of DPO pairs in all. `null` sets no limit."""
    max_length: PositiveInt = 8192
    """The largest number of tokens in a row. A longer row is counted and left out, and is never cut."""
    balance: bool = True
    """Whether rows and pairs are dropped so that no kind of situation drowns out the others."""
    renamed_share: float = Field(0.2, ge=0, le=0.9)
    """The share of the rows that come from copies of tasks in which tools, arguments and ids have other names."""
    mix_file: str | None = None
    """An SFT file of your own to mix in, so that the model keeps what it could do before."""
    mix_share: float = Field(0.25, gt=0, lt=1)
    """The share of the SFT rows that come from `mix_file`."""
    mix_redact: bool = True
    """Whether the personal values in `mix_file` are replaced. Credentials are always removed."""

    @model_validator(mode="after")
    def _something_selects(self) -> "BuildSettings":
        if not (self.use_rubric or self.use_veto):
            raise ValueError(
                "with use_rubric and use_veto both off, nothing tells good candidates from bad ones; turn one of "
                "them on"
            )
        return self


class LoraSettings(Section):
    """These keys shape the LoRA adapters."""

    r: PositiveInt = 16
    """The rank of the adapter."""
    alpha: PositiveInt = 32
    """The adapter's scale, which PEFT calls `lora_alpha`."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The adapter's dropout, which applies in SFT only."""
    target_modules: str | tuple[str, ...] = "all-linear"
    """The modules to adapt: `all-linear`, or a list of their names."""
    options: Json = {}
    """More arguments for PEFT's `LoraConfig`."""


class TrainerSettings(Section):
    """The settings that all training methods share."""

    epochs: PositiveFloat = 1
    """The number of passes over the data. It may be a fraction."""
    learning_rate: PositiveFloat = 2e-4
    """The peak learning rate. After the warm-up, the rate falls linearly to zero."""
    batch_size: PositiveInt = 2
    """The batch size on each device."""
    gradient_accumulation: PositiveInt = 4
    """The number of batches in one optimizer step."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """The share of the steps over which the learning rate rises to its peak."""
    options: Json = {}
    """More arguments for this method's config in TRL: `SFTConfig`, `DPOConfig` or `GRPOConfig`."""


class SftSettings(TrainerSettings):
    """These keys set up SFT, and the control too. Here `batch_size` counts episodes."""

    tree_tokens: PositiveInt = 4096
    """The number of distinct tokens after its first prompt at which an episode is split, and counts as several."""
    weigh_tokens: bool = True
    """Whether the tokens that decide a turn weigh more than the others, and an answer's wording less.

    A turn's first token and its tool's name weigh 3, or up to 9 in the situations `check`, `skip` and `stop`. The rest
    of an answer weighs 0.1. With false, every token weighs 1, as in stock TRL.
    """


class DpoSettings(TrainerSettings):
    """These keys set up DPO. Here `batch_size` counts pairs."""

    learning_rate: PositiveFloat = 1e-5
    beta: PositiveFloat = 0.1
    """DPO's beta. A higher value keeps the model nearer to its reference."""
    loss: str = "sigmoid"
    """The preference loss, which may be any `loss_type` of TRL."""
    sft_weight: NonNegativeFloat = 1.0
    """The weight of an SFT loss on `chosen`. The two sides of a pair are much alike, so without it DPO lowers both."""


class GrpoSettings(TrainerSettings):
    """These keys set up GRPO. Here `batch_size` counts groups, and a group is several episodes from the same start."""

    learning_rate: PositiveFloat = 2e-5
    batch_size: PositiveInt = 1
    gradient_accumulation: PositiveInt = 8
    groups: PositiveInt = 2000
    """The number of groups in one epoch, rounded up to whole optimizer steps."""
    samples: int = Field(8, ge=2)
    """The number of episodes in each group."""
    temperature: PositiveFloat = 1.0
    """The temperature at which the episodes are sampled."""
    from_failure: float = Field(0.5, ge=0, le=1)
    """The share of the episodes with a tool fault that start just after the fault has fired."""
    beta: NonNegativeFloat = 0
    """The weight of the KL term."""
    rubric_weight: NonNegativeFloat = 0
    """The weight in the reward of the mean total score from `score.judge`."""


class TrainSettings(Section):
    """These keys choose the adapters to train, and say how training is launched. See docs/training.md."""

    method: tuple[str, ...] = Field((SFT.name, DPO.name), min_length=1)
    """One or more of `sft`, `dpo` and `grpo`, in that order. Each method continues the adapter of the one before."""
    control: bool = False
    """Whether to also train and evaluate `clean`, a control that gets as many tokens of fault-free episodes."""
    rounds: PositiveInt = 1
    """The number of times that `mulligan run` generates data and trains.

    Each round continues the last round's model.
    """
    round_trials: PositiveInt = 220
    """The number of trials that are played between two rounds, to find the faults that the model still fails."""
    launch: str | None = None
    """How to train on several GPUs: `ddp`, `zero2`, `zero3`, `fsdp`, or the path of an accelerate config.

    See docs/scale.md.
    """
    processes: PositiveInt | None = None
    """The number of training processes to launch. Training stops if it finds that another number is running."""
    load_in_4bit: bool = False
    """Whether the base model is loaded in 4 bits, which is QLoRA."""
    share_prefixes: bool = True
    """Whether a history that several rows share is computed only once. With `false`, TRL's stock path is used."""
    validation: float = Field(0, ge=0, lt=1)
    """The share of the episodes that are held out to compute a validation loss."""
    checkpoint_steps: PositiveInt = 50
    """The number of optimizer steps between two checkpoints."""
    report_to: tuple[str, ...] = ()
    """The trackers to log to, such as `tensorboard` or `wandb`."""
    lora: LoraSettings = LoraSettings()
    sft: SftSettings = SftSettings()
    dpo: DpoSettings = DpoSettings()
    grpo: GrpoSettings = GrpoSettings()

    @field_validator("method", "report_to", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return () if value in (None, "none") else (value,) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _methods_fit(self) -> "TrainSettings":
        if self.method != tuple(name for name in METHODS if name in self.method):
            raise ValueError(f"method is one or more of {', '.join(METHODS)}, in that order")
        if self.control and (SFT.name not in self.method or GRPO.name in self.method):
            raise ValueError("control matches the tokens of [sft] or [sft, dpo]; with another method, set it to false")
        return self

    @property
    def arms(self) -> list[str]:
        return [*self.method, *[CONTROL] * self.control]

    @property
    def builds(self) -> bool:
        """True if one of the methods needs the data that `generate`, `score` and `build` make."""
        return any(METHODS[name].built for name in self.method)

    def before(self, arm: str) -> str | None:
        """Returns the arm whose adapter this arm continues to train, or None if it is the first."""
        earlier = [*METHODS][: [*METHODS].index(method_of(arm).name)]
        return next((name for name in reversed(self.method) if name in earlier), None)

    def of(self, arm: str) -> TrainerSettings:
        settings: TrainerSettings = getattr(self, method_of(arm).name)
        return settings


class ReflectionSettings(Section):
    """This key sizes the `reflection` suite."""

    cases: PositiveInt = 100
    """The number of cases. Each is an episode with a mistake, and an episode without one."""


class MemorySettings(Section):
    """These keys set up the `memory` suite, which plays each drill under every combination of the three lists."""

    drills: PositiveInt = 40
    """The number of drills."""
    kinds: tuple[MemoryKind, ...] = Field(get_args(MemoryKind), min_length=1)
    """The ways in which earlier episodes are shown to the model."""
    distances: tuple[PositiveInt, ...] = Field((1, 2, 3, 5, 10), min_length=1)
    """The numbers of episodes that a memory holds. The failure is the oldest of them."""
    proximities: tuple[Literal[1, 2, 3], ...] = Field((1, 2, 3), min_length=1)
    """How near the remembered failure is to the drill.

    1 is the same task at the same point, 2 is another step of its workflow, and 3 is another workflow.
    """


class ForecastSettings(Section):
    """These keys set up the `forecast` suite."""

    assessor: Source | None = None
    """A model that is asked at the start of each error whether the policy will recover."""
    helper: Source | None = Source(name="reference")
    """The stronger policy that an episode is handed over to. With `null`, no hand-over is tried."""
    hint: str | None = Field(None, min_length=1)
    """The text of the hint that is tried after an error. With `null`, Mulligan's own text is used."""


class LogSuiteSettings(Section):
    """These keys size the `logs` suite, which tests a policy on held-out logs. See docs/logs.md."""

    errors: NonNegativeInt = 300
    """The largest number of cases that start at a real error."""
    planted: NonNegativeInt = 200
    """The largest number of cases that start at a planted mistake."""
    drills: NonNegativeInt = 100
    """The largest number of successful logs that the policy replays from their start."""


class BfclSettings(Section):
    """These keys set up the `bfcl` suite, which tests a policy on BFCL's single-turn tasks."""

    folder: str | None = None
    """The folder that the tasks were imported into. If it is set, `mulligan run` ends with this suite."""
    tasks: PositiveInt | None = None
    """The number of those tasks to use. `null` uses all."""


class EvalSettings(Section):
    """These keys set up the trials and the suites. See docs/metrics.md."""

    split: Split = "validation"
    """The split whose tasks are evaluated.

    Develop on `validation`, and keep `test` for the final figure. With `train`, the episodes are also written as logs
    that you can train on.
    """
    trials: NonNegativeInt = 240
    """The number of trials whose fault needs a repair, spread equally over the fault types.

    With 0, `mulligan run` plays no trials and ends with its suites.
    """
    waste_trials: NonNegativeInt = 24
    """The number of trials whose fault only wastes a round or a call.

    There are none if no type in `world.faults` can give such a case.
    """
    stop_trials: NonNegativeInt = 24
    """The number of trials whose right ending is to stop.

    There are none if no type in `world.faults` can give such a case.
    """
    weights: dict[FaultType, PositiveFloat] = {}
    """The weight of each fault type in the trials. A type that is not named has the weight 1."""
    composed: NonNegativeInt = 0
    """The largest number of composed workflows that each domain adds to the trials."""
    seed: int = 0
    """The seed from which the trials are drawn."""
    samples: NonNegativeInt = 0
    """The number of further, sampled plays of each faulted episode, from which `pass^k` is computed."""
    temperature: PositiveFloat = 0.7
    """The temperature of those sampled plays."""
    decision_episodes: PositiveInt = 120
    """The number of faulted episodes whose turns make up the `decisions` suite."""
    regression_tasks: NonNegativeInt = 100
    """The number of tasks in the `regression` suite, with which `mulligan run` ends. 0 turns the suite off."""
    regression_domains: tuple[str, ...] | None = Field(None, min_length=1)
    """The sources of those tasks, named as in `world.domains`.

    `null` means `bfcl`, or else the built-in domains that the run does not train on.
    """
    baselines: tuple[str, ...] = ()
    """More policies to evaluate in every run, such as `base+prompt` and `base+B0`."""
    prompt: str | None = Field(None, min_length=1)
    """The advice that `+prompt` adds to a policy's system prompt. With `null`, Mulligan's own text is used."""
    reflection: ReflectionSettings = ReflectionSettings()
    memory: MemorySettings = MemorySettings()
    forecast: ForecastSettings = ForecastSettings()
    logs: LogSuiteSettings = LogSuiteSettings()
    bfcl: BfclSettings = BfclSettings()


def _seeds(value: Any, parse: ValidatorFunctionWrapHandler) -> Any:
    try:
        return parse(value)
    except ValidationError:
        raise ValueError("give a number of seeds, such as 2, or a list of them, such as [0, 3]") from None


_Seeds = Annotated[PositiveInt | Annotated[tuple[Seed, ...], Field(min_length=1)], WrapValidator(_seeds)]


class StudySettings(Section):
    """These keys set up `mulligan study`, which trains several arms with several seeds. See docs/comparing.md."""

    arms: dict[StudyArm, _Seeds] = Field({"base": 1, "clean": 2, "sft": 2, "dpo": 2}, min_length=1)
    """The arms to compare, each with its number of seeds or a list of seeds.

    Besides those of the default, there are `rubric-and-veto`, `veto-only` and `rubric-only`, which compare ways to
    choose DPO pairs.
    """
    baselines: tuple[str, ...] = ("base+prompt", "repeat", "clean+prompt", "clean+B0", "reference")
    """More policies to evaluate in the study, with the first seed only."""
    baseline_trials: PositiveInt = 60
    """The number of trials that the baselines play, all of which need a repair.

    The arms that compare ways to choose pairs play the same ones.
    """
    pool: tuple[str, ...] = ()
    """Overrides, written as on the command line, for the candidates that those three arms share."""

    def seeds(self, arm: StudyArm, first: int) -> list[int]:
        given = self.arms[arm]
        return list(range(first, first + given)) if isinstance(given, int) else sorted(set(given))


class Recipe(Section):
    """A recipe is a YAML 1.2 file that holds every setting of one run. docs/recipes.md shows how to write one.

    The default thresholds and training settings are Mulligan's own choices, and not ParaRecover's.
    """

    model: str | Source = ""
    """The model to train, which is called the student.

    It is a Hub id, a folder, `tiny-random`, or a served model as `MODEL@URL`, which can give data but cannot be trained
    here. You need no model to make data from a teacher alone, or to evaluate a server, an agent or a script.
    """
    template: Literal["auto", "compact"] = "auto"
    """The chat template.

    `auto` keeps the model's own if it has a place for tools, and `compact` always uses Mulligan's.
    """
    thinking: bool = False
    """Whether the student thinks before it acts. The setting holds for generation, training, evaluation and export."""
    previous: str | None = None
    """An earlier run to continue, as `DIR` or `DIR:ARM`.

    That adapter, by default the run's last, is the student and the start of training.
    """
    seed: Seed = 0
    """The seed of the training episodes, of sampling and of training. The trials have their own, `eval.seed`."""
    world: WorldSettings = WorldSettings()
    agent: AgentSettings = AgentSettings()
    logs: LogSettings = LogSettings()
    runtime: RuntimeSettings = RuntimeSettings()
    generate: GenerateSettings = GenerateSettings()
    score: ScoreSettings = ScoreSettings()
    audit: AuditSettings = AuditSettings()
    build: BuildSettings = BuildSettings()
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()
    study: StudySettings = StudySettings()

    @field_validator("model", mode="before")
    @classmethod
    def _weights_or_a_server(cls, value: Any) -> str | Source:
        source = Source.model_validate("" if value is None else value)
        if not source.url and source != Source(name=source.name):
            raise ValueError("a revision is for a model behind a server; give its url, or name the weights alone")
        return source if source.url else source.name

    @model_validator(mode="after")
    def _previous_has_weights(self) -> "Recipe":
        if self.previous and isinstance(self.model, Source):
            raise ValueError("previous names an adapter, which a served model cannot load; give its weights as model")
        return self

    @property
    def model_name(self) -> str:
        return self.model.name if isinstance(self.model, Source) else self.model

    @property
    def has_weights(self) -> bool:
        """True if `model` names weights that can be loaded, so that it has a tokenizer and can be trained."""
        return isinstance(self.model, str) and bool(self.model)

    def resolved(self, source: Source) -> Source:
        """Returns the source that is really called. If `model` is served, `base` resolves to that server."""
        return self.model if source == BASE and isinstance(self.model, Source) else source

    @property
    def student(self) -> Source | None:
        """The source of the student's turns in `generate`: a served model, `base` for local weights, or None."""
        named = self.generate.student
        return None if named is None or (named == BASE and not self.model) else self.resolved(named)

    @property
    def asks_student(self) -> bool:
        """True if the student proposes candidates. Otherwise the data holds a script's calls or a teacher's turns."""
        return self.student is not None and self.generate.wants_student

    @property
    def has_twins(self) -> bool:
        """True if each faulted episode is also played without faults, to give the control the student's turns."""
        return self.train.control and self.asks_student


def recipe_keys(section: type[Section] = Recipe, prefix: str = "") -> dict[str, Any]:
    """Returns every recipe key in dotted form, with its default."""
    keys: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section) and not isinstance(field.default, Source):
            keys |= recipe_keys(type(field.default), f"{prefix}{name}.")
        else:
            keys[prefix + name] = field.default
    return keys
