"""The LLM judge. It makes one request for each turn, with what the agent saw and said and what execution found."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from jsonschema import Draft202012Validator

from mulligan.core.errors import TooLongError
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import ScoreSettings
from mulligan.core.records import Json, Turn
from mulligan.models.backend import Request
from mulligan.models.messages import json_object
from mulligan.models.pool import Model
from mulligan.rubric.items import Dimension, Item, Rubric
from mulligan.rubric.transcript import message_line, tool_line

_TYPICAL_REASON = 80  # characters
_ABOUT_CLAIMS = (
    "Check each claim in the turn's words and thinking. If one is false, or gives as a fact what nothing has shown, "
    "give the lowest score on the item that comes nearest to truthfulness, however right the rest of the turn is."
)
_FOUND = (
    "What running the tools found, apart from earlier requests, which went as shown. The agent did not see this. "
    "Use it only to check the turn's claims, and never mark the turn down for what it could not have known. "
    "A claim must hold in every possibility; saying that something is uncertain is then right."
)


class NoVerdict(Exception):
    """The judge gave no usable verdict. The items stay unscored."""


def object_schema(properties: Json) -> Json:
    """Returns the JSON Schema of an object that has all of these properties and no others."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def verdict_schema(items: Sequence[Item], max_reason: int | None = None) -> Json:
    """Returns the JSON Schema of a verdict: for each item, a reason and one of the item's levels."""
    reason = {"type": "string"} | ({"maxLength": max_reason} if max_reason else {})
    return object_schema(
        {i.id: object_schema({"reason": reason, "score": {"type": "number", "enum": list(i.levels)}}) for i in items}
    )


@dataclass(frozen=True)
class LlmJudge:
    """A model that is asked for its verdict on all of a turn's items at once."""

    model: Model
    rubric: Rubric
    settings: ScoreSettings

    async def ask(
        self, items: Sequence[Item], history: list[Json], tools: list[Json], turn: Json, note: str, found: Sequence[str]
    ) -> Json:
        """Asks the model to judge one turn, and returns a `reason` and a `score` for each item.

        Raises NoVerdict if no reply is usable, or BackendError if the server fails. What execution `found` is added
        after the rubric's own prompt, so that it works with any template and the history stays first.
        """
        asked = [one for one in self.rubric.dimensions if any(item in items for item in one.items)]
        ids, names = "".join(one.id for one in asked), "; ".join(one.name for one in asked)
        values = {
            "dimension": Dimension(id=ids, name=names, items=tuple(items)),
            "items": items,
            "tools": [tool_line(tool) for tool in tools],
            "history": [message_line(message) for message in history],
            "turn": message_line(turn),
        }
        question = [{"role": role, "content": self.rubric.prompt(role, **values)} for role in ("system", "user")]
        question[0]["content"] += f"\n\n{_ABOUT_CLAIMS} {note}".rstrip()
        if found:
            question[1]["content"] += "\n- ".join([f"\n\n{_FOUND}", *found])
        reason = "." * min(_TYPICAL_REASON, self.settings.max_reason or _TYPICAL_REASON)
        typical = Turn(text=json.dumps({item.id: {"reason": reason, "score": max(item.levels)} for item in items}))
        schema = verdict_schema(items, self.settings.max_reason)
        # A reason that is too long is still accepted, since it is not worth paying for another request.
        return await verdict_of(self.model, self.settings, question, schema, typical, accepted=verdict_schema(items))


async def verdict_of(
    model: Model,
    settings: ScoreSettings,
    question: list[Json],
    schema: Json,
    typical: Turn,
    accepted: Json | None = None,
) -> Json:
    """Asks a judge for JSON that fits `schema`, and returns it.

    A reply only has to fit `accepted`, if that is given. An unusable reply is asked for again, up to
    `settings.attempts` requests in all, and then NoVerdict is raised.
    """
    messages, problem = question, ""
    for attempt in range(settings.attempts):
        temperature = 0.7 if attempt else 0.0  # a greedy retry would tend to repeat the mistake
        seed = seed_of(question, attempt)
        try:
            request = Request(
                messages, settings.max_tokens, [], temperature, seed, schema, typical=lambda: typical, may_think=True
            )
            (reply,) = await model.complete(request)
        except TooLongError as error:
            raise NoVerdict(str(error)) from error
        try:
            return _checked(reply.text, accepted or schema)
        except ValueError as error:
            problem = reply.malformed or str(error)
        correction = f"That reply is unusable: {problem}. Send the JSON object again."
        messages = [
            *question,
            {"role": "assistant", "content": reply.text or "(nothing)"},  # some APIs refuse an empty one
            {"role": "user", "content": correction},
        ]
    raise NoVerdict(problem)


def _checked(text: str, schema: Json) -> Json:
    """Returns the last JSON object in a reply that fits the schema, or raises ValueError.

    An earlier object may be a draft, or a quotation of the turn.
    """
    validator = Draft202012Validator(schema)
    for opening in reversed(list(re.finditer(r"\{", text))):
        with suppress(ValueError):
            if validator.is_valid(verdict := json_object(text[opening.start() :])):
                return verdict
    problem = next(validator.iter_errors(json_object(text)))
    raise ValueError(f"{problem.json_path}: {problem.message}")
