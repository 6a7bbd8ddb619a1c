"""Models' requests and replies as files, in the JSON Lines of OpenAI's Batch API.

A request's `custom_id` is its key for the reply cache, so a reply that is read back is found like any other. The key
is a hash of the model's name and the request, and so is the same in every folder.

Reply files therefore rebuild the episodes on any machine, if every model of `generate` answered through them. A student
that is loaded or served may word a turn differently there, and the later requests of that episode are then new ones.
"""

import gzip
import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mulligan.core.concurrency import wait_for
from mulligan.core.errors import MulliganError
from mulligan.core.files import json_lines, reading, write_text
from mulligan.core.progress import say, say_once
from mulligan.core.recipe import Source
from mulligan.core.records import Json
from mulligan.core.stage import Stage
from mulligan.core.store import Store
from mulligan.models.backend import Reply, Served
from mulligan.models.concessions import PLAIN_NAMES
from mulligan.models.exchange import Exchange
from mulligan.models.request_options import check_request_options
from mulligan.models.served_models import ANY_MODEL, is_watched, reply_key
from mulligan.models.stage_stores import REPLIES, served_models
from mulligan.pipeline.batch_round import FAILED, batch_round
from mulligan.pipeline.journal import absorb_shards, delete_work, recover_stores
from mulligan.pipeline.runner import PlannedJob

_MOST_REQUESTS, _MOST_BYTES = 50_000, 200_000_000
"""What OpenAI takes in one file."""
_LONGEST_REASON = 300


def _check(stage: Stage) -> None:
    recipe = stage.recipe
    if stage.command == "generate":
        if not stage.batched:
            raise MulliganError(
                "no model of generate answers through a batch; name generate.teacher, world.user or model as NAME@batch"
            )
    elif not recipe.resolved(recipe.score.judge).url:
        raise MulliganError("a batch is for a judge elsewhere: name it as score.judge=MODEL@batch, or as MODEL@URL")
    if stage.command == "audit" and (second := recipe.audit.second_judge) and second.name != "rules":
        raise MulliganError("a batch has one model; leave out audit.second_judge")
    stage.check_needs()
    check_request_options(stage)


def _exchange(jobs: Sequence[PlannedJob], offered: Mapping[str, Reply]) -> Exchange:
    """A round of all the jobs together. An unusable verdict leads to the request of its next attempt."""
    whole = Exchange(False, offered)
    for stage, make in jobs:
        _check(stage)
        absorb_shards(stage.folder)
        recover_stores(stage)
        part = wait_for(batch_round(stage, make, offered))
        whole.taken |= part.taken
        whole.open |= dict(sorted(part.open.items())) if stage.command == "generate" else part.open
        if stage.command == "generate" and not (part.open or stage.why_due() or stage.unanswered):
            delete_work(stage)
    return whole


def _parts(requests: dict[str, Json]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for key, body in requests.items():
        line = json.dumps({"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}) + "\n"
        if len(part) == _MOST_REQUESTS or (part and size + len(line) > _MOST_BYTES):
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    yield from [part] if part else []


def _require_free(files: Iterable[Path]) -> None:
    if taken := [file for file in files if file.exists()]:
        raise MulliganError(f"{taken[0]} exists; choose another name")


def write_batch(jobs: Sequence[PlannedJob], path: Path) -> dict[Path, int]:
    """Returns each file with its number of requests, which are all for one model.

    Files after the first are numbered, as NAME-2.jsonl.
    """
    from mulligan.models.server import request_body

    _require_free([path])
    if path.suffix == ".gz":
        raise MulliganError(f"requests are written uncompressed, as providers take them; name the file {path.stem}")
    by_model: dict[str, dict[str, Json]] = defaultdict(dict)
    for key, (source, request) in _exchange(jobs, {}).open.items():
        # A batch cannot learn from a refusal, so its tools have names that every provider takes.
        by_model[source.name][key] = PLAIN_NAMES.change(request_body(source, request))
    parts = [(model, part) for model in sorted(by_model) for part in _parts(by_model[model])]
    files = {path.with_stem(f"{path.stem}-{n + 1}") if n else path: part for n, part in enumerate(parts)}
    _require_free(files)
    for file, (model, part) in files.items():
        write_text(file, "".join(part))
        say(f"{file} has {len(part):,} requests for {model}.")
    return {file: len(part) for file, (_, part) in files.items()}


class _Line(NamedTuple):
    """A line of a file of replies: the reply to the request with this key, or else why there is none."""

    key: str
    reply: Reply | None
    failure: str


def _lines(path: Path) -> Iterator[_Line]:
    from openai.types.chat import ChatCompletion

    from mulligan.models.server import reply_in

    try:
        with reading(path), (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line, problem in json_lines(file):
                if not (isinstance(line, dict) and "custom_id" in line and line.keys() & {"response", "error"}):
                    why = problem or "a batch's reply has a custom_id and a response"
                    raise MulliganError(f"{path}, line {number}: {why}")
                response, error = line.get("response"), line.get("error")
                body = response.get("body") if isinstance(response, dict) and not error else None
                reply = reply_in(ChatCompletion.construct(**body)) if isinstance(body, dict) else None
                failure = "" if reply else json.dumps(error or body or response)[:_LONGEST_REASON]
                yield _Line(str(line["custom_id"]), reply, failure)
    except (EOFError, zlib.error) as error:
        raise MulliganError(f"{path} is cut short or damaged: {error}") from error


def _authors(stage: Stage, taken: Iterable[tuple[Source, Reply]]) -> dict[Source, Served]:
    """The one model behind each source's replies. If it is another than before, the earlier model's are open again."""
    names: dict[Source, set[str]] = defaultdict(set)
    for source, reply in taken:
        if is_watched(source):
            names[source] |= {reply.served.model} - {""}
    for source, named in names.items():
        if len(named) > 1:
            raise MulliganError(
                f"the replies for {source.name} are from {' and '.join(sorted(named))}, and two models' replies must "
                f"not be mixed; read those of one, or if several are meant to answer, write the batch with "
                f"revision: {ANY_MODEL} for {source.name}"
            )
    with served_models(stage.folder) as known:
        for source, named in names.items():
            known.note(source, Served(model="".join(named)))
        return {source: known.behind(source) for source in names}


def read_batch(jobs: Sequence[PlannedJob], paths: Sequence[Path]) -> Counter[str]:
    """Puts the replies into the cache. The files may be those of many rounds, in any order.

    Counts the replies that were `read`, were `known` already, `failed` or are for `other` requests, and the requests
    that are `open` afterwards.
    """
    lines = [line for path in paths for line in _lines(path)]
    if not lines:
        raise MulliganError(f"{', '.join(map(str, paths)) or 'the batch'} holds no reply")
    exchange = _exchange(jobs, {line.key: line.reply for line in reversed(lines) if line.reply})
    stage, counts = jobs[0][0], Counter(read=len(exchange.taken), known=-len(exchange.taken))
    authors = _authors(stage, exchange.taken.values())
    with Store(stage.folder.cache() / REPLIES) as cache:
        for key, (source, reply) in exchange.taken.items():
            stamped = reply.but(served=authors.get(source, Served()))
            cache.put(reply_key(key, stamped), stamped.model_dump_json())
        for key, _, failure in lines:
            if key in exchange.open:
                cache.put(FAILED + key, failure)
                if not counts["failed"]:
                    say_once(f"note: the first request that failed is {key}, with {failure}")
                counts["failed"] += 1
            else:
                counts["known" if cache.get(key) or cache.items(f"{key}/") else "other"] += 1
    if counts["other"] == len(lines):
        earlier = ", and the replies of all earlier rounds" * (stage.command == "generate")
        raise MulliganError(
            f"{paths[0]} answers none of this run's requests; give the recipe and models that wrote them{earlier}"
        )
    return counts + Counter(open=len(exchange.open))
