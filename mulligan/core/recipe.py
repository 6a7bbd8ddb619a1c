"""The recipe: every setting of a run, with its default and its bounds."""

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
    """A served model's price per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None


class Source(Section):
    """A policy or judge: a built-in name, a Hub id or folder, or a model behind a server (`MODEL@URL`)."""

    name: str
    url: str | tuple[str, ...] | None = None
    api_key_env: str | None = None
    revision: str | None = Field(None, coerce_numbers_to_str=True)
    price: Price | None = None
    options: Json | None = None
    """Fields to set in every request to the server. Null takes a field out."""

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
    """The settings that choose the tasks of episodes, and the faults that are injected into them."""

    domains: tuple[str, ...] | None = None
    levels: tuple[Literal[1, 2], ...] = Field((1, 2), min_length=1)
    faults: tuple[FaultType, ...] | None = Field(None, min_length=1)
    modes: tuple[Mode, ...] = Field(get_args(Mode), min_length=1)
    topologies: tuple[Topology, ...] = Field(get_args(Topology), min_length=1)
    max_steps: PositiveInt | None = None
    composed: NonNegativeInt = 20
    distractors: NonNegativeInt = 2
    vary_names: bool = True
    tier: Literal["realistic", "hard"] = "realistic"
    wording: Wording = {}
    episode: Literal["task", "turn"] = "task"
    tools: Literal["all", "needed"] = "all"
    user: Source | None = None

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
    """The settings of how an agent takes its turns, and its limits."""

    protocol: ProtocolName = "tools"
    max_rounds: PositiveInt = 20
    max_malformed: PositiveInt = 3
    max_tokens: PositiveInt = 1024
    system_prompt: str | None = None


class LogSettings(Section):
    """The settings of how imported logs are split and used."""

    folder: str | None = None
    validation: float = Field(0.15, ge=0, le=1)
    test: float = Field(0.15, ge=0, le=1)
    planted: NonNegativeInt = 500
    clean: NonNegativeInt = 500
    borrow: tuple[Literal["system_prompt", "weights", "wording"], ...] = ("system_prompt",)

    @model_validator(mode="after")
    def _shares_fit(self) -> "LogSettings":
        if self.validation + self.test > 1:
            raise ValueError(
                "validation and test are shares of the logs, and together they are more than 1; lower one of them"
            )
        return self


class RaySettings(Section):
    """The Ray cluster to join, if any."""

    address: str | None = None
    workers: PositiveInt = 2
    cpus: NonNegativeFloat = 1
    gpus: NonNegativeFloat = 0

    @field_validator("address")
    @classmethod
    def _names_a_cluster(cls, address: str | None) -> str | None:
        if address not in (None, "auto") and not re.fullmatch(r"[^/\s]+:\d+", address or ""):
            raise ValueError(
                "Mulligan only joins a running cluster; run it on one of the nodes, and give HOST:PORT or auto"
            )
        return address


class RuntimeSettings(Section):
    """The settings of how models are run. Few of them change what a model replies."""

    backend: Literal["transformers", "vllm"] = "transformers"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    vllm: Json = {}
    concurrency: PositiveInt = 32
    timeout: PositiveFloat = 600
    retries: NonNegativeInt = 8
    max_cost: NonNegativeFloat | None = None
    port: int = Field(8750, ge=0, lt=2**16)
    ray: RaySettings = RaySettings()


class GenerateSettings(Section):
    """The settings of `generate`: how many episodes are rolled out, and which models propose candidates."""

    episodes: NonNegativeInt = 1000
    stop_episodes: NonNegativeInt = 100
    clean_episodes: NonNegativeInt = 600
    natural_episodes: NonNegativeInt = 0
    faults_per_task: PositiveInt = 1
    voice: Literal["student", "none"] = "student"
    student: Source | None = BASE
    rollout: Source = Source(name="reference")
    teacher: Source | None = Source(name="reference")
    finisher: Source = Source(name="reference")
    playouts: PositiveInt = 4
    student_samples: NonNegativeInt = 2
    degradations: NonNegativeInt = 4
    temperature: PositiveFloat = 0.8
    weights: dict[FaultType, PositiveFloat] = {}
    fill_from_built_in: bool = True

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
    """The judge and its rubric."""

    judge: Source = Source(name="rules")
    rubric: str = "sde"
    attempts: PositiveInt = 3
    max_tokens: PositiveInt = 1024
    max_reason: PositiveInt | None = None


class AuditSettings(Section):
    """The settings of `audit`: how many cases of each kind the judge is tested on."""

    pairs: NonNegativeInt = 20
    probes: NonNegativeInt = 10
    vetoed: NonNegativeInt = 40
    claims: NonNegativeInt | None = None
    calibration: NonNegativeInt | None = None
    second_judge: Source | None = None
    sheet_rows: PositiveInt = 60


class BuildSettings(Section):
    """The settings of `build`, which decide the candidates that become SFT rows and DPO pairs."""

    use_rubric: bool = True
    use_veto: bool = True
    min_score: float = Field(0.8, ge=0, le=1)
    min_margin: float = Field(0.05, gt=0, le=1)
    pairs_per_decision: PositiveInt = 2
    max_pairs: PositiveInt | None = None
    max_length: PositiveInt = 8192
    balance: bool = True
    renamed_share: float = Field(0.2, ge=0, le=0.9)
    mix_file: str | None = None
    mix_share: float = Field(0.25, gt=0, lt=1)
    mix_redact: bool = True

    @model_validator(mode="after")
    def _something_selects(self) -> "BuildSettings":
        if not (self.use_rubric or self.use_veto):
            raise ValueError(
                "with use_rubric and use_veto both off, nothing tells good candidates from bad ones; turn one of "
                "them on"
            )
        return self


class LoraSettings(Section):
    """The settings of the LoRA adapters."""

    r: PositiveInt = 16
    alpha: PositiveInt = 32
    dropout: float = Field(0.0, ge=0, lt=1)
    target_modules: str | tuple[str, ...] = "all-linear"
    options: Json = {}


class TrainerSettings(Section):
    """The settings that all training methods share."""

    epochs: PositiveFloat = 1
    learning_rate: PositiveFloat = 2e-4
    batch_size: PositiveInt = 2
    gradient_accumulation: PositiveInt = 4
    warmup: float = Field(0.05, ge=0, lt=1)
    options: Json = {}


class SftSettings(TrainerSettings):
    """The settings of SFT, which the control shares."""

    tree_tokens: PositiveInt = 4096


class DpoSettings(TrainerSettings):
    """The settings of DPO."""

    learning_rate: PositiveFloat = 1e-5
    beta: PositiveFloat = 0.1
    loss: str = "sigmoid"
    sft_weight: NonNegativeFloat = 1.0
    """The weight of an SFT loss on `chosen`. The two sides of a pair are much alike, so without it DPO lowers both."""


class GrpoSettings(TrainerSettings):
    """The settings of GRPO. The batch size counts groups, and a group is several episodes from the same start."""

    learning_rate: PositiveFloat = 2e-5
    batch_size: PositiveInt = 1
    gradient_accumulation: PositiveInt = 8
    groups: PositiveInt = 2000
    samples: int = Field(8, ge=2)
    temperature: PositiveFloat = 1.0
    from_failure: float = Field(0.5, ge=0, le=1)
    beta: NonNegativeFloat = 0
    rubric_weight: NonNegativeFloat = 0


class TrainSettings(Section):
    """The settings of `train`: which arms are trained, and how training is launched."""

    method: tuple[str, ...] = Field((SFT.name, DPO.name), min_length=1)
    control: bool = False
    rounds: PositiveInt = 1
    round_trials: PositiveInt = 220
    launch: str | None = None
    processes: PositiveInt | None = None
    load_in_4bit: bool = False
    share_prefixes: bool = True
    validation: float = Field(0, ge=0, lt=1)
    checkpoint_steps: PositiveInt = 50
    report_to: tuple[str, ...] = ()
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
    """The settings of the reflection suite."""

    cases: PositiveInt = 100


class MemorySettings(Section):
    """The settings of the memory suite."""

    drills: PositiveInt = 40
    kinds: tuple[MemoryKind, ...] = Field(get_args(MemoryKind), min_length=1)
    distances: tuple[PositiveInt, ...] = Field((1, 2, 3, 5, 10), min_length=1)
    proximities: tuple[Literal[1, 2, 3], ...] = Field((1, 2, 3), min_length=1)


class ForecastSettings(Section):
    """The settings of the forecast suite."""

    assessor: Source | None = None
    helper: Source | None = Source(name="reference")
    hint: str | None = Field(None, min_length=1)


class LogSuiteSettings(Section):
    """The number of cases of each kind in the logs suite."""

    errors: NonNegativeInt = 300
    planted: NonNegativeInt = 200
    drills: NonNegativeInt = 100


class BfclSettings(Section):
    """The suite of single-turn BFCL tasks."""

    folder: str | None = None
    tasks: PositiveInt | None = None


class EvalSettings(Section):
    """The settings of `eval`: the trials and the suites."""

    split: Split = "validation"
    trials: NonNegativeInt = 240
    waste_trials: NonNegativeInt = 24
    stop_trials: NonNegativeInt = 24
    weights: dict[FaultType, PositiveFloat] = {}
    composed: NonNegativeInt = 0
    seed: int = 0
    samples: NonNegativeInt = 0
    temperature: PositiveFloat = 0.7
    decision_episodes: PositiveInt = 120
    regression_tasks: NonNegativeInt = 100
    regression_domains: tuple[str, ...] | None = Field(None, min_length=1)
    baselines: tuple[str, ...] = ()
    prompt: str | None = Field(None, min_length=1)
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
    """The arms and baselines of a study."""

    arms: dict[StudyArm, _Seeds] = Field({"base": 1, "clean": 2, "sft": 2, "dpo": 2}, min_length=1)
    baselines: tuple[str, ...] = ("base+prompt", "repeat", "clean+prompt", "clean+B0", "reference")
    baseline_trials: PositiveInt = 60
    pool: tuple[str, ...] = ()
    """The command-line overrides for the candidates shared by the arms that compare ways to choose pairs."""

    def seeds(self, arm: StudyArm, first: int) -> list[int]:
        given = self.arms[arm]
        return list(range(first, first + given)) if isinstance(given, int) else sorted(set(given))


class Recipe(Section):
    """Every setting of one run. docs/recipes.md explains each key."""

    model: str | Source = ""
    """A `Source` if the model is served, and otherwise the Hub id or folder of its weights."""
    template: Literal["auto", "compact"] = "auto"
    thinking: bool = False
    previous: str | None = None
    seed: Seed = 0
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
