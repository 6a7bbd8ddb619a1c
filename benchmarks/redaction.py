"""Measures what redaction finds and what it replaces wrongly in tau-bench's airline logs, and what it costs.

The true values are those that the logs' tool results, calls and tasks hold under a field's name. Tasks below
`--from-task` were used to develop the redaction, so recall and false replacements are measured on the others:

- `as_logged` imports those logs as they are.
- `words_alone` keeps only what the user and the agent said, and imports each log alone, so no field gives a name away.
- `in_sentences` puts each true name and street address into a sentence, since the logs say no address in words.

`cost` imports all the logs in a new process, with the loading of the model. `growth` imports them once and four times
over, each copy with other names and ids. `ratio` is the CPU time of the second over four times that of the first.

Each mention of a value counts, and a first and a last name are two values.

Usage: python benchmarks/redaction.py gpt-4o-airline.json [--from-task N] [--to-task N] [--only PART] [--json]
"""

import argparse
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from datetime import date
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mulligan import import_episodes

Log = dict[str, Any]
KINDS = {"first_name": "name", "last_name": "name", "address1": "address", "address2": "address"}
KINDS |= {"dob": "birth_date", "zip": "postcode", "email": "email"}
WORD = re.compile(r"[^\W_]+")
CALL = [
    {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "wait", "arguments": "{}"}}]},
    {"role": "tool", "content": "ok"},
]
"""A file without any call would be refused."""
SENTENCES = {
    "name": ["The booking is for {}.", "{} phoned about it this morning.", "Could you put {} on the same flight?"],
    "address": [
        "Post the voucher to {} instead.",
        "We have been at {} since spring.",
        "{} is where the bag should go.",
    ],
}


def records_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, str) and value[:1] in ("{", "["):
        with suppress(ValueError):
            yield from records_in(json.loads(value))
    elif isinstance(value, dict | list):
        yield from [value] if isinstance(value, dict) else []
        for item in value.values() if isinstance(value, dict) else value:
            yield from records_in(item)


def true_values(logs: list[Log]) -> dict[str, str]:
    """Each spelling of a value, with its kind."""
    found = {}
    for record in records_in(logs):
        found |= {record[key]: kind for key, kind in KINDS.items() if isinstance(record.get(key), str) and record[key]}
        found |= dict.fromkeys(record.get("user_id", "").title().split("_")[:2], "name") if "user_id" in record else {}
    for text in [text for text, kind in found.items() if kind == "birth_date"]:
        with suppress(ValueError):
            day = date.fromisoformat(text)
            days = (f"{day.day}{suffix}" for suffix in ("", "st", "nd", "rd", "th"))
            found |= dict.fromkeys([*(f"{day:%B} {one}, {day.year}" for one in days), f"{day:%m/%d/%Y}"], "birth_date")
    return found


def texts_of(messages: list[Log]) -> Iterator[tuple[str, str]]:
    for message in messages:
        yield "results" if message["role"] == "tool" else "words", message["content"] or ""
        for call in message.get("tool_calls") or ():
            yield "calls", json.dumps([call["function"]["name"], json.loads(call["function"]["arguments"])])


def imported(logs: list[Log]) -> list[list[Log]]:
    with TemporaryDirectory() as scratch:
        (path := Path(scratch) / "logs.json").write_text(json.dumps(logs))
        import_episodes([path], Path(scratch) / "run")
        return [json.loads(line)["messages"] for line in (Path(scratch) / "run/episodes.jsonl").open()]


def measured(before: list[list[Log]], after: list[list[Log]], truth: dict[str, str]) -> dict[str, Any]:
    """A true value that is still in a text was missed. Any other word that the text has lost was replaced wrongly."""
    spellings = truth | {text.lower(): kind for text, kind in truth.items() if kind == "name"}
    longest_first = map(re.escape, sorted(spellings, key=len, reverse=True))
    mention = re.compile(rf"(?<![^\W_])(?:{'|'.join(longest_first)})(?![^\W_])")
    tally: dict[str, Counter[str]] = defaultdict(Counter)
    missed, wrong = Counter[str](), Counter[str]()

    def mentions(text: str) -> Iterator[tuple[str, str]]:
        for found in mention.finditer(text):
            in_an_id = "_" in text[max(0, found.start() - 1) : found.end() + 1]
            yield spellings[found[0]] + "_in_an_id" * in_an_id, found[0]

    for old, new in zip(before, after, strict=True):
        for (part, text), (_, redacted) in zip(texts_of(old), texts_of(new), strict=True):
            left = Counter(mentions(redacted))
            for (kind, value), count in Counter(mentions(text)).items():
                tally[kind].update(mentions=count, replaced=max(0, count - left[kind, value]))
                missed.update([value] * min(count, left[kind, value]))
            others = Counter(WORD.findall(mention.sub(" ", text)))
            wrong += (lost := others - Counter(WORD.findall(redacted)))
            tally[f"other_words_in_{part}"].update(all=others.total(), replaced=lost.total())
    counts = {name: dict(own) for name, own in sorted(tally.items())}
    return counts | {"missed": dict(missed.most_common(20)), "replaced_wrongly": dict(wrong.most_common(20))}


def alone(messages: list[Log]) -> list[Log]:
    return imported([{"messages": messages}])[0]


def accuracy(logs: list[Log], truth: dict[str, str]) -> dict[str, Any]:
    spoken = [
        [
            {"role": one["role"], "content": one["content"]}
            for one in log["traj"]
            if one["role"] != "tool" and one["content"]
        ]
        + CALL
        for log in logs
    ]
    records = list(records_in(logs))
    values = {
        "name": sorted({f"{one['first_name']} {one['last_name']}" for one in records if one.get("first_name")}),
        "address": sorted({one["address1"] for one in records if "address1" in one}),
    }
    figures = {
        "as_logged": measured([log["traj"] for log in logs], imported(logs), truth),
        "words_alone": measured(spoken, list(map(alone, spoken)), truth),
    }
    for name, case in (("in_sentences", str), ("in_sentences_in_lower_case", str.lower)):
        texts = [case(form.format(value)) for kind, own in values.items() for value in own for form in SENTENCES[kind]]
        made = [[{"role": "user", "content": text}, *CALL] for text in texts]
        figures[name] = measured(made, list(map(alone, made)), {case(text): kind for text, kind in truth.items()})
    return figures


def copy_of(logs: list[Log], truth: dict[str, str], number: int) -> list[Log]:
    """With a syllable added to each name, and a digit to each id."""
    names = "|".join(re.escape(text) for text, kind in truth.items() if kind == "name")
    text = re.sub(rf"(?i)(?<![^\W_])({names})(?![^\W_])", rf"\1{['', 'no', 'ra', 'vi'][number]}", json.dumps(logs))
    return json.loads(re.sub(r"(_\d{4,}|HAT\d{3})", rf"\g<1>{number}", text))


def timed(logs: list[Log], warm: bool) -> dict[str, float]:
    if warm:
        alone([{"role": "user", "content": "Ask Ann Okafor."}, *CALL])
    wall, cpu = time.perf_counter(), time.process_time()
    imported(logs)
    seconds = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    return {"logs": len(logs)} | {name: round(value, 1) for name, value in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--from-task", type=int, default=20)
    parser.add_argument("--to-task", type=int, default=50)
    parser.add_argument("--only", choices=["accuracy", "cost"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    logs = json.loads(options.logs.read_text())
    truth, result = true_values(logs), {}
    if options.only != "cost":
        result |= accuracy([log for log in logs if options.from_task <= log["task_id"] < options.to_task], truth)
    if options.only != "accuracy":
        copies = [log for number in range(4) for log in copy_of(logs, truth, number)]
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            result["cost"] = pool.submit(timed, logs, False).result()
            once, often = (pool.submit(timed, some, True).result() for some in (copies[: len(logs)], copies))
        result |= {"growth": [once, often], "ratio": round(often["cpu_seconds"] / once["cpu_seconds"] / 4, 2)}
    print(json.dumps(result) if options.json else "\n".join(f"{name}: {value}" for name, value in result.items()))


if __name__ == "__main__":
    main()
