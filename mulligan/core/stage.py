"""`Stage` decides whether a step of a run has to run again, and records it in the manifest once it has."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from os.path import relpath
from pathlib import Path

from pydantic_core import to_jsonable_python

from mulligan.core.dependencies import Dependencies
from mulligan.core.errors import MulliganError
from mulligan.core.files import as_yaml, read_json, replacing, shipped, write_json, write_text
from mulligan.core.folder import RunFolder, StageEntry, content_hash
from mulligan.core.hashing import digest
from mulligan.core.migrations import ANY_VALUE, EARLIER_RUBRICS, EARLIER_VALUES, current_value, made_without_twins
from mulligan.core.progress import say
from mulligan.core.recipe import BATCH, Recipe, Section, Source
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Json
from mulligan.core.replaced import keeping
from mulligan.core.user_files import code_loaded_by

_LONGEST_VALUE = 200
LOGS_CUT_AT = "logs_cut_at"
"""The key in a stage's counts for the length beyond which turns of the logs were left out.

It is absent if none were.
"""
CODE = "the code in "
"""The prefix of the manifest's name for a file that a domain's file imports."""
_LOADED = "the loaded code in "
"""The prefix of the manifest's name for a file of code that was found only by running a domain or an agent."""
POLICY = Dependencies(keys=frozenset({"policy"}))
"""A dependency on the stage's `source`, which the manifest lists as if it were a recipe key."""


@dataclass(frozen=True)
class Stage:
    """One step of a run, such as `score` or `eval/dpo`. It is due when anything that it depends on has changed."""

    folder: RunFolder
    recipe: Recipe
    name: str
    command: str
    """The `mulligan` command that runs the stage."""
    depends_on: Dependencies
    outputs: tuple[Path, ...]
    needs: tuple["Stage", ...] = ()
    source: Source | None = None
    """The policy that the stage evaluates, if any."""
    definition: int = 1
    """The version of the evaluation rules, if the stage is an evaluation."""

    @property
    def entry(self) -> StageEntry | None:
        return self.folder.manifest().stages.get(self.name)

    @property
    def counts(self) -> Json:
        """The counts that the manifest has for the stage's output. They are empty if the stage has not run."""
        return entry.counts if (entry := self.entry) else {}

    @property
    def plays_policy(self) -> bool:
        """True if the stage runs its `source`, as opposed to having a judge read stored episodes."""
        return self._matters("policy")

    @property
    def plays_unnamed_model(self) -> bool:
        """True if the policy is an agent or a served model without a `revision`.

        Such a policy can change under the same name, so only playing it again shows how it behaves now.
        """
        source = self.source
        return bool(source and (source.url or source.own_loop) and not source.revision and self.plays_policy)

    @property
    def served(self) -> dict[str, Source]:
        """The served models that the stage's output depends on, by their keys in the recipe."""
        found = _sources(self._in_effect) | ({"policy": self.source} if self.source else {})
        return {key: source for key, source in found.items() if source.url and self._matters(key)}

    @property
    def batched(self) -> dict[str, Source]:
        """The stage's served models that answer only through batch files."""
        return {key: source for key, source in self.served.items() if source.url == BATCH}

    @property
    def _in_effect(self) -> Recipe:
        """The recipe with its student resolved.

        A served student then counts the same whether `model` or `generate.student` names it.
        """
        return self.recipe.but(generate=self.recipe.generate.but(student=self.recipe.student))

    def _matters(self, path: str) -> bool:
        under = [key for key in self.depends_on.keys | self.depends_on.ignored if f"{path}.".startswith(f"{key}.")]
        return bool(under) and self.depends_on.ignored.isdisjoint(under)

    def _settings(self) -> Json:
        flat = flat_settings(self._in_effect) | (flat_settings(self.source, "policy.") if self.source else {})
        return {path: value for path, value in flat.items() if self._matters(path)}

    def _hashes(self) -> dict[str, str]:
        return {name: content_hash(path) for name, path in self.depends_on.files.items()}

    def _loaded_code(self) -> dict[Path, str]:
        """Returns the hash of each undeclared file that the stage's domains and agents have loaded."""
        known = {path.resolve() for path in self.depends_on.files.values()}
        return {file: one for path in known for file, one in code_loaded_by(path).items() if file not in known}

    @property
    def fingerprint(self) -> str:
        """A hash of all that the stage depends on. Unfinished work is resumed only under the same fingerprint."""
        return digest(self.name, self._settings(), self._hashes(), version("mulligan"), self.definition)

    def _times(self) -> list[int | None]:
        """Returns each output's modification time. The folder's `begun` file holds these times from before the work."""
        return [path.stat().st_mtime_ns if path.exists() else None for path in self.outputs]

    def why_due(self) -> str | None:
        """Returns the reason why the stage has to run, or None if its output is up to date."""
        outdated = (entry := self.entry) and entry.definition != self.definition
        return self.why_changed() or ("was judged by the rules of an earlier version" if outdated else None)

    def why_changed(self) -> str | None:
        """Returns the reason why the stored output does not match the current settings and files, or None."""
        entries = self.folder.manifest().stages
        if (entry := entries.get(self.name)) is None:
            return "has not been run"
        no_twins = "generate" in entries and made_without_twins(entries["generate"].settings)
        unused = [self.folder.rows("twins")] * no_twins
        if gone := [path for path in self.outputs if not path.exists() and path not in unused]:
            return f"has lost {gone[0]}"
        if (begun := self.folder.begun(self.name)).exists() and read_json(begun) != self._times():
            return "was stopped while it replaced its output"
        if change := self.changed_since(entry.settings):
            return change
        if (cut := entry.counts.get(LOGS_CUT_AT)) and cut["build.max_length"] < self.recipe.build.max_length:
            return f"left out the logs' turns beyond build.max_length={cut['build.max_length']}"
        hashes, shipped_rubrics = self._hashes(), shipped("rubric")
        for name, path in self.depends_on.files.items():
            if entry.inputs.get(name) in EARLIER_RUBRICS and path.parent == shipped_rubrics:
                hashes[name] = entry.inputs[name]
        for name in (name for name in entry.inputs if name.startswith(_LOADED)):
            path = self.folder.root.resolve() / entry.paths[name]  # it is not there if the run folder was moved
            hashes[name] = content_hash(path) if path.exists() else entry.inputs[name]
        # 0.1.0 stored no hashes of imported code.
        known = [name for name in hashes | entry.inputs if entry.paths or not name.startswith(CODE)]
        idle = self.depends_on.ignored | {name for name, path in self.depends_on.files.items() if path in unused}
        if changed := [name for name in known if name not in idle and entry.inputs.get(name) != hashes.get(name)]:
            return f"was run before a change to {changed[0]}"
        return None

    def changed_since(self, earlier: Json) -> str | None:
        """Describes the first setting that differs from those of an earlier output, or returns None if none does."""
        settings = self._settings()
        keys = settings | {key: None for key in earlier if self._matters(key)}
        # These keys come first, as they change which other keys matter.
        for key in sorted(keys, key=lambda key: key not in EARLIER_VALUES):
            # A key that is newer than the stage's output leaves that output standing until a user sets the key.
            then, now = current_value(key, earlier.get(key, _defaults().get(key, "unset"))), settings.get(key, "unset")
            if then != now and (key in earlier or key not in ANY_VALUE):
                return f"was run with {key}={_brief(then)}, not {_brief(now)}"
        return None

    def pending(self) -> bool:
        """Returns whether this stage, or one before it, has to run."""
        return any(need.pending() for need in self.needs) or self.why_due() is not None

    def check_needs(self) -> None:
        for need in self.needs:
            need.require(self.name)

    def require(self, user: str) -> None:
        """Fails unless this stage and those before it are up to date."""
        self.check_needs()
        if reason := self.why_due():
            sharded = self.name in ("generate", "score") and bool(self.folder.shard_caches())
            made_otherwise = bool((entry := self.entry) and self.changed_since(entry.settings))
            kept = f"to use it as it is, give {self.folder.recipe} as the recipe; or else " * made_otherwise
            raise MulliganError(
                f"{user} needs {self.name}, which in {self.folder.root} {reason}; {kept}run `mulligan {self.command}`"
                f"{' or `mulligan merge`' * sharded} first, with the same recipe and overrides"
            )

    @property
    def unanswered(self) -> int:
        """The number of units in the stored output that a server left unanswered."""
        return int(self.counts.get("unanswered", 0))

    def run(self, work: Callable[[], Json], *, main: bool = True, again: bool = False) -> bool:
        """Runs `work` if the stage is due or `again` is set, and returns whether it ran.

        Only the main rank prints and writes the manifest.
        """
        self.check_needs()
        if self.why_due() is None and not again:
            if main:
                say(f"{self.name}: up to date")
            return False
        if not main:
            work()
            return True
        hashes, started = self._hashes(), time.monotonic()
        if not (begun := self.folder.begun(self.name)).exists():
            write_json(begun, self._times())
        try:
            with keeping(self.folder, self.name, self.outputs, costly=self.command in ("train", "eval")):
                counts = work()
            seconds = round(time.monotonic() - started, 1)
            self._save_recipe()
            root = self.folder.root.resolve()
            paths = {name: relpath(path.resolve(), root) for name, path in self.depends_on.files.items()}
            for file, loaded in self._loaded_code().items():
                paths[name := f"{_LOADED}{relpath(file, root)}"] = relpath(file, root)
                hashes[name] = loaded
            written = {path.name: content_hash(path) for path in self.outputs}
            more = {"paths": paths, "outputs": written, "definition": self.definition, "counts": counts}
            self.folder.record(self.name, settings=self._settings(), inputs=hashes, seconds=seconds, **more)
        except BaseException:
            if read_json(begun) == self._times():
                begun.unlink()
            raise
        begun.unlink()
        shown = {key.replace("_", " "): n for key, n in counts.items() if isinstance(n, int) or key == "cost"}
        say(f"{self.name}: {', '.join(f'{name} {n:,}' for name, n in shown.items())} ({seconds:.0f} s)")
        return True

    def adopt(self, other: "Stage") -> None:
        """Take over the output of a finished stage that has the same fingerprint, in another folder."""
        pairs = list(zip(other.outputs, self.outputs, strict=True))

        def copy() -> Json:
            for theirs, mine in pairs:
                with replacing(mine) as scratch:
                    (shutil.copytree if theirs.is_dir() else shutil.copyfile)(theirs, scratch)
            return other.counts

        self.run(copy, again=any(content_hash(theirs) != content_hash(mine) for theirs, mine in pairs))

    def _save_recipe(self) -> None:
        """Saves the recipe in the run folder.

        An evaluation or audit saves only its own section, to keep the data's settings.
        """
        recipe, path = self.recipe, self.folder.recipe
        if self.command in ("eval", "audit") and path.exists():
            recipe = load_recipe(path).but(**{self.command: getattr(recipe, self.command)})
        write_text(path, as_yaml(recipe.model_dump(mode="json")))


def _brief(value: object) -> str:
    """Shortens a value for a message, since a system prompt may run to pages."""
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _sources(section: Section, prefix: str = "") -> dict[str, Source]:
    found: dict[str, Source] = {}
    for key, value in section:
        if isinstance(value, Section):
            found |= {prefix + key: value} if isinstance(value, Source) else _sources(value, f"{prefix}{key}.")
    return found


def flat_settings(values: Section | Json, prefix: str = "") -> Json:
    """Returns each setting by its dotted key, as the manifest lists it."""
    if isinstance(values, Section):
        values = values.identity if isinstance(values, Source) else dict(values)
    flat: Json = {}
    for key, value in values.items():
        nested = isinstance(value, Section | dict)
        flat |= flat_settings(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": to_jsonable_python(value)}
    return flat


@cache
def _defaults() -> Json:
    return flat_settings(Recipe(model="")) | flat_settings(Source(name=""), "policy.") | EARLIER_VALUES
