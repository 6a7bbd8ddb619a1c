"""Writes docs/reference/ from the code. To change a page, edit the docstring or table that it shows.

Docstrings are read as Markdown. In them, an example becomes a code block, and `docs/PAGE.md` becomes a link.
"""

import ast
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

import griffe
import typer
from pydantic import BaseModel

import mulligan
from mulligan.cli.main import app
from mulligan.core import claims, folder, trials
from mulligan.core.recipe import Price, Recipe, Section, Source
from mulligan.core.records import Candidate, Episode, Score
from mulligan.core.taxonomy import FaultType
from mulligan.eval import drills, measures
from mulligan.eval.suites.outside import CaseResult
from mulligan.eval.suites.suite import Suite
from mulligan.faults import mistakes, silent, table
from mulligan.pipeline.evaluation import SUITES
from mulligan.pipeline.training_env import TrainingEpisode
from mulligan.report import terms
from mulligan.rubric.items import Item, Rubric

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- scripts/reference writes this page from the code. Edit the code, and run that script. -->"
_INTERNAL = {
    "AgentTask": {"__init__"},
    "Domain": {"tools", "populated", "fill"},
    "State": {"__init__"},
    "Task": {"side"},
    "TrainingEpisode": {"__init__"},
    "Workflow": {"with_tools", "graph", "topology"},
}
"""The members of public classes that only Mulligan itself uses."""


@cache
def _package() -> Any:
    return griffe.load("mulligan", search_paths=[ROOT], allow_inspection=False)


def _source(thing: Any) -> Any:
    """Returns a module, class or function as its source has it, which includes the docstrings of attributes."""
    path = f"{thing.__module__}.{thing.__name__}" if callable(thing) else thing.__name__
    return _package()[path.removeprefix("mulligan.")]


def _is_example(paragraph: str) -> bool:
    try:
        return paragraph.lstrip("\n").startswith(" ") or bool(ast.parse(paragraph).body)
    except SyntaxError:
        return False


def _markdown(text: str | None) -> str:
    runs = [(code, "\n\n".join(run)) for code, run in groupby((text or "").split("\n\n"), _is_example)]
    joined = "\n\n".join(f"```python\n{textwrap.dedent(run)}\n```" if code else run for code, run in runs)
    return re.sub(r"\bdocs/([\w/]+\.md)", r"[\1](../\1)", joined)


def _doc(source: Any) -> str:
    return _markdown(source.docstring and source.docstring.value)


def _about(thing: Any) -> str:
    return _doc(_source(thing))


def _field_doc(model: type[BaseModel], name: str) -> str:
    """Returns a field's docstring. A field that only changes an inherited default keeps the inherited docstring."""
    owners = (owner for owner in model.__mro__ if name in getattr(owner, "model_fields", ()))
    return next(filter(None, (_doc(_source(owner).all_members[name]) for owner in owners)), "")


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells]) if cells else ""


def _fields(model: type[BaseModel]) -> str:
    members = _source(model).all_members
    rows = ([f"`{name}`", f"`{members[name].annotation}`", _field_doc(model, name)] for name in model.model_fields)
    return _table(["Field", "Type", "Meaning"], rows)


def _parameter(param: Any) -> list[str]:
    name = " or ".join([*param.opts, *param.secondary_opts]) if param.param_type_name == "option" else ""
    value = "" if getattr(param, "is_flag", False) else param.metavar or param.name.upper()
    default = param.show_default if isinstance(param.show_default, str) else param.default
    return [f"`{f'{name} {value}'.strip()}`", str("on" if default is True else default or ""), param.help or ""]


def commands() -> Iterator[str]:
    root: Any = typer.main.get_command(app)
    yield "# Commands"
    yield (
        "`mulligan --version` prints the version, and `--help` after a command prints what this page says about it. "
        "Results go to standard output. Progress goes to standard error, and so does whatever a library or your own "
        "code prints."
    )
    for name, command in root.commands.items():
        arguments = [param.metavar for param in command.params if param.param_type_name == "argument"]
        yield f"## {name}\n\n`mulligan {name} {' '.join(arguments)}`\n\n{_markdown(command.help)}"
        yield _table(["Argument or flag", "Default", "Meaning"], map(_parameter, command.params))


def _keys(section: type[Section], prefix: str) -> Iterator[str]:
    defaults, fields = section().model_dump(mode="json"), section.model_fields
    inner = {name: type(field.default) for name, field in fields.items() if isinstance(field.default, Section)}
    defaults |= {name: fields[name].default.name for name in inner if inner[name] is Source}
    inner = {name: kind for name, kind in inner.items() if kind is not Source}
    shown = {name: json.dumps(value).replace('"', "") or "null" for name, value in defaults.items()}
    shown = {name: re.sub(r"^(\d)e-0(\d)$", r"\1e-\2", text) for name, text in shown.items() if name not in inner}
    rows = ([f"`{prefix}{name}`", f"`{text}`", _field_doc(section, name)] for name, text in shown.items())
    yield _table(["Key", "Default", "Meaning"], rows)
    for name, kind in inner.items():
        yield f"{'#' * (2 + prefix.count('.'))} {prefix}{name}\n\n{_about(kind)}"
        yield from _keys(kind, f"{prefix}{name}.")


def recipe() -> Iterator[str]:
    yield f"# Recipe keys\n\n{_about(Recipe)}"
    yield from _keys(Recipe, "")
    yield from ("## Naming a model", _about(Source), _fields(Source), _about(Price), _fields(Price))


def _signature(name: str, function: Any) -> str:
    text = function.signature(return_type=function.name != "__init__", name=name)
    lines = textwrap.wrap(re.sub(r"\(self(, )?", "(", text), 100, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(["```python", *lines, "```"])


def _class(source: Any) -> Iterator[str]:
    members = {name: one for name, one in source.members.items() if name not in _INTERNAL.get(source.name, ())}
    if "__init__" in members:
        yield _signature(source.name, members["__init__"])
    yield _doc(source)
    public = [one for name, one in members.items() if one.docstring and not name.startswith("_")]
    yield _table(["Attribute", "Meaning"], ([f"`{one.name}`", _doc(one)] for one in public if one.is_attribute))
    for method in (one for one in public if one.is_function):
        yield from (f"### {source.name}.{method.name}", _signature(method.name, method), _doc(method))


def python() -> Iterator[str]:
    yield f"# Python API\n\n{_doc(_package())}"
    for thing in [*(getattr(mulligan, name) for name in mulligan.__all__), TrainingEpisode]:
        source = _source(thing)
        yield f"## `{source.name}`"
        yield from _class(source) if source.is_class else (_signature(source.name, source), _doc(source))


def measures_page() -> Iterator[str]:
    yield f"# Measures\n\n{_about(measures)}"
    rows = (
        [f"`{name}`", measures.measure(name).label, terms.MEASURES[name], terms.MEASURE_NOTES.get(name, "")]
        for name in measures.measure_names(0)
    )
    yield _table(["Key", "In the report", "Meaning", "Notes"], rows)
    yield from ("## Drills", _about(drills.Drill), "## Error events", _about(trials.Event))
    yield from ("## Claims", _about(claims), "## Splits")
    for split, (_, meaning) in terms.SPLITS.items():
        groups = {} if split == "fault" else terms.GROUP_MEANINGS.get(split, {})
        yield f"### {split}\n\n{meaning}"
        yield _table(["Group", "Meaning"], ([f"`{group}`", text] for group, text in groups.items()))
    yield f"## Suites\n\n{_about(Suite)}"
    for name, suite in SUITES.items():
        yield f"### `{name}`\n\n{_about(suite)}"
        meanings = {key: terms.TERMS[one.label] for key, one in getattr(suite, "measures", {}).items()}
        yield _table(["Key", "Meaning"], ([f"`{key}`", text] for key, text in meanings.items()))


def _fault(kind: FaultType) -> list[str]:
    entry = table.FAULTS[kind]
    lasts = " or ".join("permanent" if permanent else "transient" for permanent in entry.lasts)
    what = kind.meaning if kind.planted else f"{kind.meaning} It is {lasts}."
    return [f"`{kind.value}`", what, entry.needs, entry.way_on, ", or ".join(entry.traps) or "none"]


def faults() -> Iterator[str]:
    header = ["Type", "What happens", "The task needs", "The right response", "Trap"]
    yield "# Fault types"
    yield "[Faults](../faults.md) introduces these. A trap is the careless response that a type's drill watches for."
    yield f"## Planted mistakes\n\n{_about(mistakes)}"
    yield _table(header, (_fault(kind) for kind in FaultType if kind.planted))
    yield f"## Tool faults\n\n{_about(table)}"
    yield _table(header, (_fault(kind) for kind in FaultType if not (kind.planted or kind.silent)))
    yield f"## Silent faults\n\n{_about(silent)}"
    yield _table(header, (_fault(kind) for kind in FaultType if kind.silent))


def _item(item: Item) -> list[str]:
    applies = "A turn with words" if item.prose else "A turn with calls" if item.calls else "Any turn"
    levels = "<br>".join(f"**{level:g}**: {text}" for level, text in item.levels.items())
    return [f"{item.id}, {item.name}", item.question, levels, applies, item.by]


def rubric() -> Iterator[str]:
    yield "# Rubric items"
    yield (
        "These are the items of the default rubric, `sde`, from [its file](../../rubric/sde/items.yaml). "
        f"The `actions` rubric keeps only {', '.join(item.id for item in Rubric.load('actions').items)}. "
        "[The rubric and its judges](../rubric.md) says how they are used."
    )
    for dimension in Rubric.load("sde").dimensions:
        yield f"## {dimension.id}: {dimension.name}"
        yield "These items apply only just after something has gone wrong." * dimension.only_after_trouble
        yield _table(["Item", "Question", "Scores", "Applies to", "Scored by"], map(_item, dimension.items))


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def records() -> Iterator[str]:
    yield f"# Stored files and records\n\n{_about(folder.RunFolder)}"
    models: list[type[BaseModel]] = [folder.Manifest, Episode, Candidate, Score, trials.Trial, CaseResult]
    for model in models:  # the list grows by the records that these hold
        held = (inner for field in model.model_fields.values() for inner in _models_in(field.annotation))
        models += [inner for inner in dict.fromkeys(held) if inner not in models]
        yield from (f"## {model.__name__}", _about(model), _fields(model))


def pages() -> dict[Path, str]:
    """Returns the text that each page of the reference should have."""
    writers = {"commands": commands, "recipe": recipe, "python": python, "measures": measures_page}
    writers |= {"faults": faults, "rubric": rubric, "records": records}
    return {
        ROOT / f"docs/reference/{name}.md": "\n\n".join([NOTICE, *filter(None, write())]) + "\n"
        for name, write in writers.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
