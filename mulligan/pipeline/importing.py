"""Bringing outside episodes into a run folder, a record at a time."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import read_json, write_json, write_records
from mulligan.core.folder import Imported, RunFolder, content_hash
from mulligan.core.hashing import digest
from mulligan.core.records import Episode, Json
from mulligan.core.replaced import keeping
from mulligan.envs.replay.cases import COPY
from mulligan.importers import bfcl, pararecover
from mulligan.importers.files import Entry, entries
from mulligan.importers.logs import LogOptions, LogReader
from mulligan.importers.static_checks import error_rounds

_Path = str | PathLike[str]
_NAMES = {"logs": "logs", "bfcl": "BFCL tasks", "plans": "ParaRecover rows"}


def import_episodes(
    files: Sequence[_Path],
    out: _Path | None = None,
    *,
    tools: _Path | None = None,
    errors: Sequence[str] = (),
    outcome: str | None = None,
    group_by: str | None = None,
    writes: Sequence[str] = (),
    thinks: Sequence[str] = (),
    handoffs: Sequence[str] = (),
    redact: bool = False,
    redact_fields: Sequence[str] = (),
    redact_patterns: Sequence[str] = (),
    skip_bad: bool = False,
) -> Json:
    """Read logs, BFCL tasks or ParaRecover rows into `out`, one episode a record. Returns what was found.

    The options are those of `mulligan import`. One bad record raises `MulliganError` and nothing is written, unless
    `skip_bad` is set. Without `out` nothing is written either, and `preview` holds an episode as a judge would get it.
    """
    if any(isinstance(many, str) for many in (files, errors, writes, thinks, handoffs, redact_fields, redact_patterns)):
        raise MulliganError("the files, and each option that may be repeated, are lists")
    started, paths = time.monotonic(), [Path(file).expanduser() for file in files]
    marks = (tuple(errors), outcome, group_by, tuple(writes), tuple(thinks), tuple(handoffs))
    hidden = (redact, tuple(redact_fields), tuple(redact_patterns))
    options = LogOptions(Path(tools).expanduser() if tools else None, *marks, *hidden)
    folder = RunFolder(Path(out).expanduser()) if out else None
    # The temporary folder may be held in memory, so the episodes wait on the disk that they are going to.
    near = next((path for path in folder.root.resolve().parents if path.is_dir()), None) if folder else None
    with TemporaryFile(dir=folder.root if folder and folder.root.is_dir() else near) as spill:
        job = _Import(paths, options, skip_bad, spill)
        if folder is None:
            shown = max(job.episodes(), key=lambda episode: bool(error_rounds(episode)))
            return job.findings() | {"preview": shown.model_dump(include={"messages", "tools"})}
        inputs = {f"{index}:{path.name}": content_hash(path) for index, path in enumerate(paths)}
        _check_free(folder, paths, inputs, options.redaction)
        with folder.locked():
            _check_free(folder, paths, inputs, options.redaction)
            write_json(folder.begun("import"), inputs)
            edited = [folder.tools]  # nothing else is kept, since it may be unredacted
            with keeping(folder, "import", edited, costly=False):
                counts = job.write(folder)
            settings, seconds = {"kind": job.kind, "redaction": options.redaction}, round(time.monotonic() - started, 1)
            written = {path.name: content_hash(path) for path in edited if path.exists()}
            folder.record("import", settings, inputs, seconds, counts, outputs=written)
            folder.begun("import").unlink()
    return counts


def _check_free(folder: RunFolder, paths: list[Path], inputs: dict[str, str], redaction: str | None) -> None:
    """Fails if an import would replace other data. The same files may be imported again, under other options."""
    earlier, own = folder.manifest().stages.get("import"), [folder.tools, folder.profile, folder.skipped]
    for path in paths:
        if any(path.resolve().is_relative_to(place.resolve()) for place in (*folder.owned, *own, folder.cache())):
            raise MulliganError(f"a run in {folder.root} would replace {path}; move it, or choose another --out")
    begun = folder.begun("import")
    again = (earlier.inputs if earlier else read_json(begun) if begun.exists() else None) == inputs
    if folder.episodes.exists() and not again:
        raise MulliganError(f"{folder.root} already holds other episodes; choose another --out")
    worked_on = len(folder.manifest().stages) > 1 or any(folder.cache().rglob("*.sqlite"))
    if earlier and worked_on and redaction not in (None, earlier.settings["redaction"]):
        raise MulliganError(f"{folder.root} holds data made before this redaction; choose another --out")
    for path in () if again else (*own, folder.root / "generated.jsonl"):
        if path.exists():
            raise MulliganError(f"an import would replace {path}; choose another --out")


def _kind_of(record: Any) -> Imported:
    keys = record.keys() if isinstance(record, dict) and "messages" not in record else set()
    return "bfcl" if keys >= {"question", "function"} else "plans" if keys & {"tool_list", "fun_call"} else "logs"


class _Import:
    """One import, which reads every record before anything is written."""

    def __init__(self, paths: list[Path], options: LogOptions, skip_bad: bool, spill: IO[bytes]) -> None:
        self.kind: Imported | None = None
        self._logs, self._spill, self._answers = LogReader(options), spill, cache(bfcl.read_answers)
        self._skipped: list[Json] = []
        self._copies: Counter[str] = Counter()
        self._formats: Counter[str] = Counter()
        self._tags: Counter[str] = Counter()
        self._groups: set[str] = set()
        self._faulty: dict[str, str] = {}
        for entry in chain.from_iterable(map(entries, paths)):
            try:
                self._keep(self._read(entry))
            except ValueError as error:
                if not skip_bad:
                    raise MulliganError(f"{entry.where}: {first_line(error)}; --skip-bad leaves it out") from error
                self._skipped.append({"where": entry.where, "cause": first_line(error)})
            if self.kind not in ("logs", None) and options != LogOptions():
                raise MulliganError(f"the options are for logs, and {entry.path} holds {_NAMES[self.kind]}")
        if not self._copies:
            first = "{where}: {cause}".format(**self._skipped[0]) if self._skipped else "no file was given"
            raise MulliganError(f"there is nothing to import; {first}")
        if self.kind == "logs":
            self._logs.settle(self._spilled(), self._copies)

    def _read(self, entry: Entry) -> Episode:
        if entry.problem:
            raise ValueError(entry.problem)
        readers: dict[Imported, Callable[[Entry], Episode]] = {
            "logs": self._logs.read,
            "bfcl": lambda entry: bfcl.read_task(entry, self._answers(entry.path)),
            "plans": pararecover.read_row,
        }
        kind = self.kind or _kind_of(entry.value)
        episode = readers[kind](entry)
        self.kind = kind
        return episode

    def _keep(self, episode: Episode) -> None:
        assert episode.origin
        self._copies[episode.id] += 1
        self._formats[episode.origin.format] += 1
        self._tags.update(episode.origin.tags)
        self._groups.add(digest(episode.origin.group))
        if self.kind == "bfcl" and (fault := next(bfcl.faults(episode), None)):
            self._faulty[episode.origin.group] = fault
        if (copy := self._copies[episode.id]) > 1:
            episode = episode.but(id=f"{episode.id}{COPY}{copy}")
        self._spill.write(episode.model_dump_json().encode() + b"\n")

    def _spilled(self) -> Iterator[Episode]:
        self._spill.seek(0)
        return map(Episode.model_validate_json, self._spill)

    def episodes(self) -> Iterator[Episode]:
        return map(self._logs.complete, self._spilled()) if self.kind == "logs" else self._spilled()

    def findings(self) -> Json:
        """The import's counts, which are complete once `episodes` has been gone through."""
        counts = {
            "formats": dict(self._formats),
            "episodes": self._copies.total(),
            "tasks": len(self._groups),
            "repeated_rows": self._copies.total() - len(self._copies),
            "skipped": len(self._skipped),
        }
        if self.kind == "logs":
            return counts | self._logs.findings()
        return counts | ({"faulty": self._faulty} if self.kind == "bfcl" else {"tags": dict(self._tags.most_common())})

    def write(self, folder: RunFolder) -> Json:
        write_records(folder.episodes, self.episodes())
        if self.kind == "logs":
            write_json(folder.tools, self._logs.toolbox.as_file())
            write_json(folder.profile, self._logs.profile().model_dump())
        folder.skipped.unlink(missing_ok=True)
        if self._skipped:
            write_records(folder.skipped, self._skipped)
        return self.findings()
