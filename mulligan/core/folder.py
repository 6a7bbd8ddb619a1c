"""The run folder: where each output lives, and the manifest that says what it was made from."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from mulligan.core.errors import MulliganError
from mulligan.core.files import AnyPath, parse_yaml, read_json, read_text, validated, write_json, writing
from mulligan.core.hashing import digest
from mulligan.core.methods import ARMS, CONTROL
from mulligan.core.recipe import TINY_MODEL, Recipe, Source, TrainSettings
from mulligan.core.records import Json, Record, optional

FORMAT_VERSION = 1
Imported = Literal["logs", "bfcl", "plans"]
_LIBRARIES = ("mulligan", "torch", "transformers", "trl", "peft", "datasets", "accelerate")


class StageEntry(Record):
    """The manifest's record of a finished stage."""

    settings: Json
    """The recipe keys that the stage depends on, with the values that it was made under."""
    inputs: dict[str, str]
    """The hash of each file that the stage was made from."""
    seconds: float
    """The time that the stage took."""
    counts: Json
    """The stage's counts, tokens and cost.

    Among them, `served` holds what the servers said about their models, and `task_hashes` holds the hashes of an
    environment's tasks. A stage of an earlier release has `task_versions` instead, and notices a change to the
    environment's code but not to its data.
    """
    libraries: dict[str, str]
    """The versions of Mulligan and of its main libraries."""
    paths: dict[str, str] = optional({})
    """The path of each of the `inputs`, relative to the run folder."""
    outputs: dict[str, str] = optional({})
    """The hash of each output file as the stage wrote it, by file name."""
    definition: int = optional(1)
    """The version of the evaluation rules, if the stage is an evaluation."""
    finished: str | None = optional()
    """The time at which the stage finished, in UTC."""


class Manifest(Record):
    """A run folder's manifest.json: its format version and its finished stages."""

    format_version: int = FORMAT_VERSION
    """The version of the folder's format, which is 1. A folder of another version is refused."""
    stages: dict[str, StageEntry] = {}
    """The finished stages, by name."""


@dataclass(frozen=True)
class Shard:
    """A share of a stage's work: every `count`-th unit, starting at `index`."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d+)/(\d+)", text.strip())
        if not match or int(match[1]) >= int(match[2]):
            raise MulliganError(f"'{text}' is not a valid shard; write i/n with i from 0 to n - 1, such as 0/8")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


class RunFolder:
    """A run folder holds all the outputs of one run. docs/formats.md says how to work with it.

    These files describe the run:

    - `recipe.yaml` is the recipe of the latest stage, with every key spelled out. An evaluation or an audit updates
      only its own section.
    - `manifest.json` is a `Manifest`, which says what each stage was made from.
    - `report.html` is the report, and `report-tables/` has its tables. Each report replaces the last one.

    `mulligan import` and `mulligan tasks` write these:

    - `episodes.jsonl` has an `Episode` for each imported record.
    - `tools.json` has each tool's schema, with its `role` and whether the schema was `inferred`.
    - `profile.json` has the kinds and the wording of the errors in the logs.
    - `skipped.jsonl` says `where` each skipped record is, and the `cause`.
    - `found-tasks/ENVIRONMENT.jsonl` has each `task` that the latest `mulligan tasks` made, and the `id`, `reason` and
      `detail` of all that it `left_out`. The task file itself is beside your environment.

    `generate`, `score` and `build` write these:

    - `episodes.jsonl` has an `Episode` on each line. In a folder of imported logs, these episodes go to
      `generated.jsonl` instead.
    - `candidates.jsonl` has a `Candidate` on each line, and `scores.jsonl` has a `Score`.
    - `data/sft.jsonl` has the SFT rows, with the columns `prompt`, `completion`, `tools` (as JSON text),
      `chat_template_kwargs`, and a `trace` that says where the row came from.
    - `data/dpo.jsonl` has the DPO pairs, with `chosen` and `rejected` in place of `completion`.
    - `data/twins.jsonl` has the targets of the faulted episodes when they are played without their faults, and
      `data/clean.jsonl` has the rows that the control is trained on.
    - `data/README.md` is the data card, and `data/sample.jsonl` has some decisions for the report.

    `train` and `export` write these, where `ARM` is `sft`, `dpo`, `grpo` or `clean`:

    - `adapters/ARM/` is a plain PEFT folder, with the tokenizer, its template, and the training log as `log.json`.
    - `checkpoints/ARM/` has an unfinished arm's checkpoints, in a folder for each set of rows and settings. Training
      resumes only from a checkpoint that has a file named `whole`.
    - `logs/ARM/` has TensorBoard's events.
    - `rounds/N/` is the run folder of a later training round. Its `failures.json` has each fault type's `trials`, and
      how many of them the model of the round before `failed`.
    - `export/FORMAT/` has an export of the model or the data. The name of an arm other than `dpo` is added, as in
      `merged-sft`.

    `eval` and `audit` write these. `NAME` is a built-in policy's name, or else the last part of the policy's name and a
    short hash. An ending such as `+prompt` or `+B6` is kept.

    - `eval/NAME/trials.jsonl` has a `Trial` on each line, and `eval/NAME/metrics.json` has the measures of
      docs/reference/measures.md.
    - `eval/NAME/conversations.jsonl` has each episode as a log, under `eval.split=train` only.
    - `eval/NAME/SUITE.json` has a suite's findings, and `SUITE.jsonl` has a line for each of its cases. In the suites
      `logs`, `bfcl`, `regression`, `conduct` and `decisions`, that line is a `CaseResult`. The `forecast` suite names
      these two files `onsets`.
    - `eval/forecast.json` has the `forecast` suite's findings by policy, and `eval/forecast.jsonl` has each onset's
      `score`.
    - `audit/JUDGE/audit.json` has an audit's findings, and `cases.jsonl` beside it has the cases with their scores.
      `audit/shown.jsonl` has the turns that were put on label sheets.

    Any stage may write these:

    - `unanswered/STAGE.jsonl` has the `id` of each episode or trial that a server left unanswered, and the `reason`.
    - `replaced/STAGE/HASH/` has output that a stage replaced, with its entry in the manifest as `stage.json`.
    - `cache/` has the models' replies, the spending so far and unfinished work, as SQLite files whose `user_version` is
      1.
    - `tiny-random/` has the model, if the recipe asks for that one.

    The sections below describe the records. A field that a file lacks has its default. Ids and sampling seeds are
    derived from content, so scripted policies and cached replies give the same bytes on every run. A model's fresh
    replies may differ with the batch, because of floating-point rounding.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.recipe = root / "recipe.yaml"
        self.episodes = root / "episodes.jsonl"
        self.profile = root / "profile.json"
        self.tools = root / "tools.json"
        self.skipped = root / "skipped.jsonl"
        self.candidates = root / "candidates.jsonl"
        self.scores = root / "scores.jsonl"
        self.failures = root / "failures.json"
        self.card = root / "data" / "README.md"
        self.sample = root / "data" / "sample.jsonl"
        self.report = root / "report.html"
        self.tables = root / "report-tables"
        self._manifest = root / "manifest.json"

    @classmethod
    def of(cls, recipe: AnyPath, out: AnyPath | None) -> "RunFolder":
        return cls(Path(out).expanduser() if out else Path("runs") / Path(recipe).stem)

    def rows(self, name: str) -> Path:
        return self.root / "data" / f"{name}.jsonl"

    def adapter(self, name: str) -> Path:
        return self.root / "adapters" / name

    def checkpoints(self, arm: str) -> Path:
        return self.root / "checkpoints" / arm

    def logs(self, arm: str) -> Path:
        return self.root / "logs" / arm

    def start(self, arm: str, recipe: Recipe) -> Path | None:
        """Returns the adapter that this arm continues to train, or None if the arm starts with a new adapter."""
        before = recipe.train.before(arm)
        return self.adapter(before) if before else previous_adapter(recipe, control=arm == CONTROL)

    @property
    def last_arm(self) -> str:
        """The last training method in the folder's stored recipe."""
        stored = parse_yaml(read_text(self.recipe), self.recipe) if self.recipe.exists() else {}
        return validated(TrainSettings, stored.get("train"), self.recipe).method[-1]

    @property
    def has_judge(self) -> bool:
        """True if the folder's stored recipe names a model as the judge."""
        stored = parse_yaml(read_text(self.recipe), self.recipe) if self.recipe.exists() else {}
        return Source.model_validate((stored.get("score") or {}).get("judge", "rules")) != Source(name="rules")

    def evaluation(self, name: str) -> Path:
        return self.root / "eval" / name

    def audit(self, name: str) -> Path:
        return self.root / "audit" / name

    def found_tasks(self, environment: str) -> Path:
        """Returns the file of the latest `mulligan tasks` results: for each request and log, a task or why not."""
        return self.root / "found-tasks" / f"{environment}.jsonl"

    def unanswered(self, stage: str) -> Path:
        return self.root / "unanswered" / f"{stage}.jsonl"

    def replaced(self, stage: str) -> Path:
        return self.root / "replaced" / stage

    def begun(self, stage: str) -> Path:
        """Returns the marker file that exists from the start of a stage until its entry is in the manifest."""
        return self.cache() / "begun" / f"{stage}.json"

    @property
    def owned(self) -> list[Path]:
        """Every file and folder in the run folder that some command replaces or writes into."""
        files = [self.recipe, self.episodes, self.root / "generated.jsonl", self.candidates, self.scores, self.failures]
        folders = [self.card.parent, self.adapter(""), self.checkpoints(""), self.evaluation(""), self.audit("")]
        inner = [*map(self.logs, ARMS), *self.root.glob("export/*/"), *self.root.glob("rounds/*/")]
        return [*files, self.report, self.tables, *folders, self.root / "unanswered", self.root / "found-tasks", *inner]

    def cache(self, shard: Shard | None = None) -> Path:
        cache = self.root / "cache"
        return cache / "shards" / f"{shard.index}-of-{shard.count}" if shard else cache

    def shard_caches(self) -> list[Path]:
        return sorted(self.cache().glob("shards/*-of-*"))

    def base_model(self, recipe: Recipe) -> str:
        """Returns the Hub id or folder of the model's weights and tokenizer.

        Raises if the model is served or not named.
        """
        if isinstance(served := recipe.model, Source):
            short = served == Source(name=served.name, url=served.url) and isinstance(served.url, str)
            named = f"{served.name}@{served.url}" if short else "what `model` is now"
            raise MulliganError(
                f"the model {served.name} is served, so Mulligan has no weights to train and no tokenizer. To make its "
                "data, run `mulligan generate`, `score`, `build` and `export --format openai`. To train here, set "
                f"model to its Hub id or folder and generate.student to {named}, which keeps the episodes and scores"
            )
        if not recipe.model:
            made = self.candidates.exists()
            raise MulliganError(
                "the recipe names no model; add one, as in model: ibm-granite/granite-4.0-350m"
                + ". With generate.student=null, episodes that were made without a model are kept" * made
                + ". For data alone, run `mulligan generate`, `score`, `build` and `export --format openai`"
            )
        return str((self.root / TINY_MODEL).resolve()) if recipe.model == TINY_MODEL else recipe.model_name

    @property
    def imported(self) -> Imported | None:
        """The kind of data that was imported into this folder, or None if nothing was."""
        entry = self.manifest().stages.get("import")
        return entry.settings["kind"] if entry else None

    @property
    def generated(self) -> Path:
        """The file of episodes that the candidates belong to.

        Imported logs are never overwritten, so a folder of logs uses a second file.
        """
        return self.root / "generated.jsonl" if self.imported == "logs" else self.episodes

    def source_of(self, kind: Imported, named: str | None) -> "RunFolder | None":
        """Returns the folder with imports of this kind: the `named` one, or else this one, or else None."""
        folder = RunFolder(Path(named).expanduser()) if named else self
        if named and folder.imported != kind:
            what = "logs" if kind == "logs" else "BFCL tasks"
            raise MulliganError(f"{named} holds no imported {what}; make it with `mulligan import FILE --out {named}`")
        return folder if folder.imported == kind else None

    def manifest(self) -> Manifest:
        if not self._manifest.exists():
            return Manifest()
        values = read_json(self._manifest)
        if isinstance(values, dict) and values.get("format_version") != FORMAT_VERSION:
            raise MulliganError(
                f"{self.root} has format version {values.get('format_version')!r}, and this Mulligan reads "
                f"version {FORMAT_VERSION}; upgrade Mulligan or choose another --out"
            )
        return validated(Manifest, values, self._manifest)

    def record(self, stage: str, **fields: Any) -> None:
        """Enters a stage that has just finished into the manifest, with these fields of its `StageEntry`."""
        libraries = {name: version(name) for name in _LIBRARIES}
        entry = StageEntry(**fields, libraries=libraries, finished=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"))
        manifest = Manifest(stages=self.manifest().stages | {stage: entry})
        write_json(self._manifest, manifest.model_dump(mode="json"))

    def startup_lock(self) -> FileLock:
        """A lock that a job holds for a moment as it starts, so that many shards can start at once."""
        return FileLock(self.cache() / ".lock")

    @contextmanager
    def locked(self, shard: Shard | None = None) -> Iterator[None]:
        """Locks the folder for one job, or for any number of different shards.

        It also refuses a folder in which a run would replace files that no run made.
        """
        taken = [path for path in self.owned if path.exists()]
        if taken and not self._manifest.exists():
            raise MulliganError(
                f"{self.root} is not a run folder, and a run would replace {taken[0]}; choose another --out"
            )
        own = self.cache(shard) if shard else self.root
        with ExitStack() as held:
            with writing(self.root), self.startup_lock():
                try:
                    for other in [self.root] if shard else self.shard_caches():
                        with FileLock(other / ".lock", blocking=False):
                            pass
                    held.enter_context(FileLock(own / ".lock", blocking=False))
                except Timeout as error:
                    raise MulliganError(
                        f"another job is writing to {self.root}; wait for it or choose another --out"
                    ) from error
                if not self._manifest.exists():
                    write_json(self._manifest, Manifest().model_dump())
            yield


def previous_arm(recipe: Recipe) -> tuple[RunFolder, str] | None:
    """Returns the folder and arm that this run continues from.

    The arm is that run's last one, unless `previous` names another, as in `runs/first:sft`.
    """
    if not recipe.previous:
        return None
    path, _, arm = recipe.previous.rpartition(":")
    earlier = RunFolder(Path(path if arm in ARMS else recipe.previous).expanduser())
    return earlier, arm if arm in ARMS else earlier.last_arm


def previous_adapter(recipe: Recipe, *, control: bool = False) -> Path | None:
    """Returns the adapter that this run continues from, or with `control`, the one that its control arm does."""
    earlier = previous_arm(recipe)
    return earlier[0].adapter(CONTROL if control else earlier[1]) if earlier else None


def content_hash(path: Path) -> str:
    """Returns a hash of a file, or of the files directly in a folder."""
    files = [file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
    return digest([_file_hash(file, (stat := file.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for file in files])


@cache
def _file_hash(file: Path, *unchanged_while: int) -> str:
    """Returns a file's SHA-256. It is cached because every stage hashes a local model, which may be gigabytes."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
