"""Bringing outside episodes into a run folder, a record at a time."""

import pickle
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from mulligan.core.errors import MulliganError, first_line
from mulligan.core.files import AnyPath, read_json, write_json, write_records
from mulligan.core.folder import Imported, RunFolder, content_hash
from mulligan.core.hashing import digest
from mulligan.core.records import Episode, Json, Origin
from mulligan.core.replaced import keeping
from mulligan.envs.replay.cases import COPY, trained_in
from mulligan.importers import bfcl, pararecover
from mulligan.importers.files import FileEntry
from mulligan.importers.logs import LogOptions, LogReader, RawLog, file_name
from mulligan.importers.privacy.recogniser import NO_MODEL, SETTING
from mulligan.importers.static_checks import error_rounds
from mulligan.pipeline.log_files import LogSource, Records, reader_in

_LOOKED_AHEAD = 200
_OWN_READER = "--reader takes a function of your own"
_NAMES = {"logs": "logs", "bfcl": "BFCL tasks", "plans": "ParaRecover rows"}


def import_episodes(
    files: Sequence[AnyPath],
    out: AnyPath | None = None,
    *,
    tools: AnyPath | None = None,
    errors: Sequence[str] = (),
    outcome: str | None = None,
    group_by: str | None = None,
    writes: Sequence[str] = (),
    thinks: Sequence[str] = (),
    handoffs: Sequence[str] = (),
    redact: bool = True,
    redact_fields: Sequence[str] = (),
    redact_patterns: Sequence[str] = (),
    skip_bad: bool = False,
    reader: AnyPath | LogSource | None = None,
) -> Json:
    """Reads logs, BFCL tasks or ParaRecover rows into the run folder `out`, and returns what it found.

    This is `mulligan import`. Each record becomes one episode, and all the files must hold the same one of those three
    kinds. Without `out`, nothing is written, and the result's `preview` holds an episode as a judge would get it.

    - `tools` is a file of schemas for logs that have none. A tool's `role` or MCP's `readOnlyHint` there sets its role.
    - `errors` are regular expressions that mark a result as an error.
    - `outcome` is the field that marks a success, as `FIELD` or `FIELD=VALUE`. A nested field is written with dots.
    - `group_by` is the field whose logs stay on one side of the train/test split.
    - `writes`, `thinks` and `handoffs` name the tools that write, only think, or hand off to a person. They may use
      `*`. If `writes` is given, a tool without any other role is taken to read.
    - `redact=False` keeps personal values, and still replaces credentials.
    - `redact_fields` and `redact_patterns` name further private values. A field that no log has is an error.
    - `skip_bad` leaves out unreadable records. Otherwise one such record raises `MulliganError`, and nothing is
      written.
    - `reader` is a function that takes a file's path and yields its logs, or a Python file with such a function `read`.

    A record may have 32 million characters and 100 levels of nesting. A JSON file is read whole, and may have 500
    million characters. JSON Lines and Parquet files may have any size, but the disk must hold the episodes twice.
    """
    if any(isinstance(many, str) for many in (files, errors, writes, thinks, handoffs, redact_fields, redact_patterns)):
        raise MulliganError("the files, and each option that may be repeated, are lists")
    if not redact and (redact_fields or redact_patterns):
        raise MulliganError("--no-redact contradicts --redact-field and --redact-pattern")
    started, paths = time.monotonic(), [Path(file).expanduser() for file in files]
    marks = (tuple(errors), outcome, group_by, tuple(writes), tuple(thinks), tuple(handoffs))
    hidden = (redact, tuple(redact_fields), tuple(redact_patterns))
    options = LogOptions(Path(tools).expanduser() if tools else None, *marks, *hidden)
    own = reader if reader is None or callable(reader) else reader_in(str(reader))
    folder = RunFolder(Path(out).expanduser()) if out else None
    # The temporary folder may be held in memory, so the episodes wait on the disk that they are going to.
    near = next((path for path in folder.root.resolve().parents if path.is_dir()), None) if folder else None
    near = folder.root if folder and folder.root.is_dir() else near
    with TemporaryFile(dir=near) as spill:
        with TemporaryFile(dir=near) as raw:  # it has no name, so not even a crash leaves it behind
            job = _Import([Records(path, own) for path in paths], options, skip_bad, spill, raw)
            job.settle(_trained_origins(folder) if folder else [])
        if folder is None:
            shown = max(job.episodes(), key=lambda episode: bool(error_rounds(episode)))
            return job.findings() | job.results() | {"preview": shown.model_dump(include={"messages", "tools"})}
        names = (file_name(path.name, job.redactor) for path in paths)
        inputs = {f"{index}:{name}": content_hash(paths[index]) for index, name in enumerate(names)}
        _check_free(folder, paths, inputs, options, job.redactor.model)
        with folder.locked():
            _check_free(folder, paths, inputs, options, job.redactor.model)
            write_json(folder.begun("import"), inputs)
            edited = [folder.tools]  # nothing else is kept, since it may be unredacted
            with keeping(folder, "import", edited, costly=False):
                counts = job.write(folder)
            redaction = options.redaction if job.kind == "logs" else None
            settings = {"kind": job.kind, "redaction": redaction, "terms": options.redaction_terms}
            seconds = round(time.monotonic() - started, 1)
            written = {path.name: content_hash(path) for path in edited if path.exists()}
            folder.record("import", settings=settings, inputs=inputs, seconds=seconds, counts=counts, outputs=written)
            folder.begun("import").unlink()
    return counts


def _check_free(folder: RunFolder, paths: list[Path], inputs: dict[str, str], options: LogOptions, model: str) -> None:
    """Fails if an import would replace other data. The same files may be imported again, under other options."""
    earlier, own = folder.manifest().stages.get("import"), [folder.tools, folder.profile, folder.skipped]
    for path in paths:
        if any(path.resolve().is_relative_to(place.resolve()) for place in (*folder.owned, *own, folder.cache())):
            raise MulliganError(f"a run in {folder.root} would replace {path}; move it, or choose another --out")
    begun = folder.begun("import")
    before = earlier.inputs if earlier else read_json(begun) if begun.exists() else {}
    again = [*before.values()] == [*inputs.values()]  # a file's name may have another pseudonym by now
    if folder.episodes.exists() and not again:
        raise MulliganError(f"{folder.root} already holds other episodes; choose another --out")
    if earlier and earlier.settings["kind"] == "logs" and options.redact:
        then, terms = earlier.settings["redaction"], earlier.settings.get("terms")
        usual = then in (None, options.redaction, LogOptions().redaction)  # 0.1.0 kept only one hash of all the terms
        if not (usual if terms is None else {*terms} <= {*options.redaction_terms}):
            raise MulliganError(
                f"{folder.root} was imported with a --redact-field or --redact-pattern that is now left out; give it "
                "again, or choose another --out"
            )
        read_by = earlier.counts.get("name_model", NO_MODEL)
        if model == NO_MODEL != read_by:
            raise MulliganError(
                f"{folder.root} was imported with a model for names, and {SETTING} now turns that off; unset it, or "
                "choose another --out"
            )
        stricter = then != options.redaction or read_by == NO_MODEL != model
        if stricter and (len(folder.manifest().stages) > 1 or any(folder.cache().rglob("*.sqlite"))):
            more = ", or give --no-redact as before" * (then is None)
            raise MulliganError(f"{folder.root} holds data made before this redaction; choose another --out{more}")
    for path in () if again else (*own, folder.root / "generated.jsonl"):
        if path.exists():
            raise MulliganError(f"an import would replace {path}; choose another --out")


def _trained_origins(folder: RunFolder) -> list[Origin]:
    return [log.origin for log in (trained_in(folder) if folder.imported == "logs" else ()) if log.origin]


def _kind_of(record: Any) -> Imported:
    keys = record.keys() if isinstance(record, dict) and "messages" not in record else set()
    return "bfcl" if keys >= {"question", "function"} else "plans" if keys & {"tool_list", "fun_call"} else "logs"


class _Import:
    """One import, which reads every record before anything is written.

    Logs wait in `raw` until the last has been read, since any of them may show that a value of another is private.
    """

    def __init__(
        self, files: list[Records], options: LogOptions, skip_bad: bool, spill: IO[bytes], raw: IO[bytes]
    ) -> None:
        self.kind: Imported | None = None
        self._logs, self._spill, self._answers = LogReader(options), spill, cache(bfcl.read_answers)
        self._raw, self.redactor = raw, self._logs.redactor
        self._skipped: list[Json] = []
        self._copies: Counter[str] = Counter()
        self._formats: Counter[str] = Counter()
        self._tags: Counter[str] = Counter()
        self._groups: set[str] = set()
        self._faulty: dict[str, str] = {}
        self._kept = self._calls = self._passed_over = 0
        for records in files:
            kept, calls, rest = self._kept, self._calls, iter(records)
            for entry in rest:
                if (cause := self._take(entry)) and not skip_bad:
                    advice = self._advice(self._kept - kept, rest)
                    raise MulliganError(f"{entry.where}: {self.redactor.text(cause)}; {advice}")
                self._skipped += [{"where": entry.where, "cause": cause}] if cause else []
                if self.kind not in ("logs", None) and replace(options, redact=True) != LogOptions():
                    raise MulliganError(f"the options are for logs, and {entry.path} holds {_NAMES[self.kind]}")
            self._passed_over += records.unwrapper.passed_over
            if self.kind == "logs" and self._kept > kept and self._calls == calls:
                raise MulliganError(
                    f"{records.path} has no tool call in any log. If its calls are in a form of their own, "
                    f"{_OWN_READER}; if it has none, leave it out"
                )
        self._skipped = [{key: self.redactor.text(text) for key, text in one.items()} for one in self._skipped]
        if not self._kept:
            first = "{where}: {cause}".format(**self._skipped[0]) if self._skipped else "no file was given"
            spans = f"none of the {self._passed_over:,} spans holds a model's messages, so their capture may be off"
            raise MulliganError(
                f"there is nothing to import; {spans if self._passed_over and not self._skipped else first}"
            )

    def settle(self, trained: list[Origin]) -> None:
        """Redacts the logs, and finds what only all of them together can tell."""
        if self.kind == "logs":
            self._raw.seek(0)
            for _ in range(self._kept):
                self._keep(self._logs.redact(pickle.load(self._raw)))
            self._logs.settle(self._spilled(), trained)

    def _take(self, entry: FileEntry) -> str | None:
        """Keeps a record, or returns why it cannot be read."""
        try:
            if isinstance(found := self._read(entry), RawLog):
                self._calls += len(found.conversation.exchanges)
                pickle.dump(found, self._raw)
            else:
                self._keep(found)
        except ValueError as error:
            if self.kind in ("logs", None):
                self.redactor.learn_error(entry.value, first_line(error))
            return first_line(error)
        self._kept += 1
        return None

    def _advice(self, good: int, rest: Iterator[FileEntry]) -> str:
        """To skip most of a file would leave a part of it that says nothing of the whole."""
        later = [bool(self._take(entry)) for entry in islice(rest, _LOOKED_AHEAD)]
        bad, total = 1 + sum(later), 1 + good + len(later)
        if 2 * bad <= total:
            return "--skip-bad leaves it out"
        share = f"{bad:,} of the first {total:,} records are bad" if total > 1 else "it is the only record"
        return f"{share}. If their form is not one that Mulligan knows, {_OWN_READER}"

    def _read(self, entry: FileEntry) -> Episode | RawLog:
        if entry.problem:
            raise ValueError(entry.problem)
        kind = self.kind or _kind_of(entry.value)
        episode: Episode | RawLog
        if kind == "bfcl":
            episode = bfcl.read_task(entry, self._answers(entry.path))
        else:
            episode = self._logs.read(entry) if kind == "logs" else pararecover.read_row(entry)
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
        return filter(None, map(self._logs.complete, self._spilled())) if self.kind == "logs" else self._spilled()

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
            return counts | {"other_spans": self._passed_over} | self._logs.findings()
        return counts | ({"faulty": self._faulty} if self.kind == "bfcl" else {"tags": dict(self._tags.most_common())})

    def results(self) -> Json:
        """For a preview alone, since a run folder's manifest holds no text of the logs."""
        return {"results": self._logs.commonest_results()} if self.kind == "logs" else {}

    def write(self, folder: RunFolder) -> Json:
        write_records(folder.episodes, self.episodes())
        if self.kind == "logs":
            write_json(folder.tools, self._logs.toolbox.as_file())
            write_json(folder.profile, self._logs.profile().model_dump())
        folder.skipped.unlink(missing_ok=True)
        if self._skipped:
            write_records(folder.skipped, self._skipped)
        return self.findings()
