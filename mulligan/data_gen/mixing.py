"""This module mixes the user's own SFT file into the rows, so that the model keeps the skills that it had."""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from pathlib import Path
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.hashing import digest
from mulligan.core.progress import say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode, Json
from mulligan.data_gen.control import episode_rows
from mulligan.data_gen.rows import SftRow, why_unfit
from mulligan.importers.files import entries, unpacked
from mulligan.importers.logs import RawLog, assistant_places, episodes_of, is_untrained, raw_log
from mulligan.importers.privacy.redaction import Redactor
from mulligan.models.row_format import RowFormat

MIXED_IN = "build.mix_file"
"""A mixed-in row has this value as the `workflow`, `after`, `situation` and source in its trace."""
_TRAINED = ("none", "1", "1.0", "true")


def _messages(record: Any) -> tuple[list[Any], int]:
    """Returns a record's messages, and how many of the first ones are its prompt and so are not trained on."""
    record = {"messages": record} if isinstance(record, list) else record
    if isinstance(record, dict) and isinstance(messages := unpacked(record.get("messages")), list):
        return messages, 0
    if not (isinstance(record, dict) and record.keys() >= {"prompt", "completion"}):
        raise ValueError("it has neither a list of 'messages', nor a 'prompt' and a 'completion'")
    prompt, completion = (
        record[key] if isinstance(record[key], list) else [{"role": role, "content": record[key]}]
        for key, role in (("prompt", "user"), ("completion", "assistant"))
    )
    return [*prompt, *completion], len(prompt)


@dataclass(frozen=True)
class _Record:
    """A record is one conversation of the user's file."""

    number: int
    log: RawLog
    targets: list[int]
    """These are the indices of the assistant turns to train on."""


def _read(number: int, record: Any) -> _Record:
    """Parses one record of the file, and raises ValueError if it cannot be used."""
    messages, first = _messages(record)
    log = raw_log((record if isinstance(record, dict) else {}) | {"messages": messages})
    places, turns = assistant_places(messages, log), [one for one in log.conversation.said if one.role == "assistant"]
    if odd := [one.weight for one in turns if not is_untrained(one) and str(one.weight).lower() not in _TRAINED]:
        raise ValueError(f"a turn has the weight {odd[0]!r}, which is neither 0 nor 1")
    if not places or places[0] == 0:
        raise ValueError("it has no assistant turn" if not places else "it starts with the assistant's turn")
    return _Record(
        number, log, [index for index, at in enumerate(places) if at >= first and not is_untrained(turns[index])]
    )


def _records(file: str, redactor: Redactor, only: Container[int] | None = None) -> Iterator[_Record]:
    """Yields the file's records, or `only` those with these numbers. Raises an error at the first unreadable one."""
    for number, entry in enumerate(entries(Path(file).expanduser())):
        try:
            if entry.problem:
                raise ValueError(entry.problem)
            yield from [_read(number, entry.value)] if only is None or number in only else ()
        except ValueError as error:
            redactor.learn_error(entry.value, str(error))
            raise MulliganError(f"build.mix_file: {entry.where}: {redactor.text(str(error))}") from None


def check_mix_file(recipe: Recipe) -> None:
    """Fails if the file has a record that cannot be read, or cannot be redacted on this machine."""
    if recipe.build.mix_file:
        redactor = Redactor(personal=recipe.build.mix_redact)
        deque(_records(recipe.build.mix_file, redactor), maxlen=0)
        redactor.check_model()


def _rows_of(episode: Episode, targets: list[int], thinking: bool) -> list[SftRow]:
    common: Json = dict.fromkeys(("workflow", "after", "completion_source"), MIXED_IN) | {"episode": episode.id}
    common |= dict.fromkeys(("faults", "natural", "judge"), "none")
    common |= {"tree": episode.id, "situation": MIXED_IN, "copy": 0}
    common |= {"log": "", "task": "", "schemas": "declared", "completion_total": 0.0}
    places = (dict.fromkeys(("decision", "completion"), digest(episode.id, index)) for index in targets)
    return [
        row.but(trace=common | place | {"recovery": False, "executed": False})
        for row, place in zip(episode_rows(episode, thinking, targets), places, strict=True)
    ]


def _draws(file: str, seed: int, redactor: Redactor) -> Iterator[tuple[str, int, int]]:
    """Yields a seeded sort key, the number and the count of targets for each record that has targets.

    The redactor also learns the values that any record labels, so that they are replaced in all records.
    """
    for record in _records(file, redactor):
        said = record.log.conversation.said
        redactor.learn(record.log.conversation, running_text=False)
        content = [[one.text, [exchange.call for exchange in one.exchanges]] for one in said]
        yield from [(digest(seed, content), record.number, len(record.targets))] if record.targets else ()


def mixed_in(recipe: Recipe, chat: RowFormat, made: int, overlong: Counter[str]) -> list[SftRow]:
    """Returns a seeded draw of the user's rows, which makes up `build.mix_share` once it joins the `made` rows.

    Whole conversations are drawn, since their turns share a history. Only the drawn ones are searched for names and
    addresses, because that is slow. Rows that cannot be trained on are counted in `overlong`, and others are drawn in
    their place. A file that is too small for the share is refused.
    """
    settings = recipe.build
    if not (file := settings.mix_file):
        return []
    wanted = ceil(round(made * settings.mix_share / (1 - settings.mix_share), 6))
    order = sorted(_draws(file, recipe.seed, redactor := Redactor(personal=settings.mix_redact)))
    totals, tried = list(accumulate(count for *_, count in order)), wanted
    while True:
        ranks = {number: rank for rank, (_, number, _) in enumerate(order[: bisect_left(totals, tried) + 1])}
        drawn = sorted(_records(file, redactor, ranks), key=lambda record: ranks[record.number])
        rows: list[SftRow] = []
        unfit: Counter[str] = Counter()
        for record, episode in zip(drawn, episodes_of([one.log for one in drawn], redactor), strict=True):
            for row in _rows_of(episode, record.targets, recipe.thinking) if len(rows) < wanted else ():
                if why := why_unfit(row, chat, settings.max_length):
                    unfit[f"of {MIXED_IN}, and {why}"] += 1
                else:
                    rows.append(row)
        if len(rows) >= wanted or len(ranks) == len(order):
            break
        tried *= 2
    if len(rows) < wanted:
        raise MulliganError(
            f"build.mix_share={settings.mix_share:g} needs {wanted:,} assistant turns beside the {made:,} rows, and "
            f"{file} has {len(rows):,} within build.max_length; lower it to "
            f"{1000 * len(rows) // (len(rows) + made) / 1000:g}, or add to the file"
        )
    overlong.update(unfit)
    if counts := ", ".join(f"{kind} {count:,}" for kind, count in redactor.values.items()):
        say(f"note: values of {MIXED_IN} that got a pseudonym: {counts}")
    return rows[:wanted]
