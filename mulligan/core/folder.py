"""The run folder: where each output lives, and the manifest that says what it was made from."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated, write_json
from mulligan.core.hashing import digest
from mulligan.core.recipe import TINY_MODEL, Recipe
from mulligan.core.records import Json, Record

FORMAT_VERSION = 1
_LIBRARIES = ("mulligan", "torch", "transformers", "trl", "peft", "datasets", "accelerate")


class StageEntry(Record):
    settings: Json
    inputs: dict[str, str]
    seconds: float
    counts: Json
    libraries: dict[str, str]


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    stages: dict[str, StageEntry] = {}


class RunFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.recipe = root / "recipe.yaml"
        self.episodes = root / "episodes.jsonl"
        self.candidates = root / "candidates.jsonl"
        self.scores = root / "scores.jsonl"
        self.card = root / "data" / "README.md"
        self._manifest = root / "manifest.json"

    @classmethod
    def of(cls, recipe: str | Path, out: str | Path | None) -> "RunFolder":
        return cls(Path(out).expanduser() if out else Path("runs") / Path(recipe).stem)

    def rows(self, name: str) -> Path:
        return self.root / "data" / f"{name}.jsonl"

    def adapter(self, name: str) -> Path:
        return self.root / "adapters" / name

    def evaluation(self, name: str) -> Path:
        return self.root / "eval" / name

    def base_model(self, recipe: Recipe) -> str:
        return str((self.root / TINY_MODEL).resolve()) if recipe.model == TINY_MODEL else recipe.model

    @property
    def imported(self) -> bool:
        return "import" in self.manifest().stages

    def manifest(self) -> Manifest:
        if not self._manifest.exists():
            return Manifest()
        values = read_json(self._manifest)
        if isinstance(values, dict) and values.get("format_version") != FORMAT_VERSION:
            raise MulliganError(
                f"{self.root} has format version {values.get('format_version')}, and this Mulligan reads "
                f"version {FORMAT_VERSION}; upgrade Mulligan or choose another --out"
            )
        return validated(Manifest, values, self._manifest)

    def record(self, stage: str, settings: Json, inputs: dict[str, str], seconds: float, counts: Json) -> None:
        libraries = {name: version(name) for name in _LIBRARIES}
        entry = StageEntry(settings=settings, inputs=inputs, seconds=seconds, counts=counts, libraries=libraries)
        manifest = Manifest(stages=self.manifest().stages | {stage: entry})
        write_json(self._manifest, manifest.model_dump(mode="json"))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second job out while this one writes, and keep this one out of files that no run made."""
        ours = (self.recipe, self.episodes, self.candidates, self.scores, self.card.parent)
        taken = [path for path in (*ours, self.adapter(""), self.evaluation("")) if path.exists()]
        if taken and not self._manifest.exists():
            raise MulliganError(
                f"{self.root} is no run folder, and a run would replace {taken[0]}; choose another --out"
            )
        lock = FileLock(self.root / ".lock", blocking=False)
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout as error:
            raise MulliganError(
                f"another job is writing to {self.root}; wait for it or choose another --out"
            ) from error
        except OSError as error:
            raise MulliganError(f"cannot write to {self.root}: {error.strerror}") from error
        try:
            if not self._manifest.exists():
                write_json(self._manifest, Manifest().model_dump())
            yield
        finally:
            lock.release()


def content_hash(path: Path) -> str:
    """A hash of a file, or of the files directly in a folder."""
    files = [file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
    return digest([_file_hash(file, (stat := file.stat()).st_ino, stat.st_size, stat.st_ctime_ns) for file in files])


@cache
def _file_hash(file: Path, *unchanged_while: int) -> str:
    """Cached, because every stage asks about a local model's gigabytes."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
