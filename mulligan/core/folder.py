"""The run folder: where each output lives, and the manifest that says what it was made from."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_json, validated, write_json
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
        """Keep a second job out while this one writes."""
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
            yield
        finally:
            lock.release()


def content_hash(path: Path) -> str:
    """A hash of a file, or of the files directly in a folder."""
    total = hashlib.sha256()
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as stream:
                total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]
