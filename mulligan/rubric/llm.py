"""The `llm` judge: one call a dimension, on what the agent saw and said and nothing else."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from jsonschema import Draft202012Validator

from mulligan.core.errors import TooLongError
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import ScoreSettings
from mulligan.core.records import Json, Turn
from mulligan.models.backend import Request
from mulligan.models.messages import for_template, json_object
from mulligan.models.pool import Model
from mulligan.rubric.items import Dimension, Item, Rubric

_TYPICAL_REASON = 160  # characters


class NoVerdict(Exception):
    """The judge gave no usable verdict. The items stay unscored."""


def _object(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def verdict_schema(items: Sequence[Item], max_reason: int | None = None) -> Json:
    reason = {"type": "string"} | ({"maxLength": max_reason} if max_reason else {})
    return _object(
        {i.id: _object({"reason": reason, "score": {"type": "number", "enum": list(i.levels)}}) for i in items}
    )


def _line(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class LlmJudge:
    """A model that is asked for its verdict on one dimension at a time."""

    model: Model
    rubric: Rubric
    settings: ScoreSettings

    async def ask(
        self,
        dimension: Dimension,
        items: Sequence[Item],
        history: list[Json],
        tools: list[Json],
        turn: Json,
        note: str = "",
    ) -> Json:
        """For each item, its `reason` and `score`. Raises NoVerdict, or BackendError if the server is at fault."""
        values = {
            "dimension": dimension,
            "items": items,
            "tools": [_line(tool["function"]) for tool in tools],
            "history": [_line(for_template(message)) for message in history],
            "turn": _line(for_template(turn)),
        }
        question = [{"role": role, "content": self.rubric.prompt(role, **values)} for role in ("system", "user")]
        if note:
            question[0]["content"] += f"\n\n{note}"
        schema, messages, problem = verdict_schema(items, self.settings.max_reason), question, ""

        def typical() -> Turn:
            reason = "." * min(_TYPICAL_REASON, self.settings.max_reason or _TYPICAL_REASON)
            return Turn(text=json.dumps({item.id: {"reason": reason, "score": max(item.levels)} for item in items}))

        for attempt in range(self.settings.attempts):
            temperature = 0.7 if attempt else 0.0  # a greedy retry would tend to repeat the mistake
            seed = seed_of(question, attempt)
            try:
                request = Request(messages, self.settings.max_tokens, [], temperature, seed, schema, typical=typical)
                (reply,) = await self.model.complete(request)
            except TooLongError as error:
                raise NoVerdict(str(error)) from error
            try:
                return _checked(reply.text, verdict_schema(items))  # a long reason is no cause to pay again
            except ValueError as error:
                problem = reply.malformed or str(error)
            correction = f"That reply is unusable: {problem}. Send the JSON object again."
            messages = [
                *question,
                {"role": "assistant", "content": reply.text},
                {"role": "user", "content": correction},
            ]
        raise NoVerdict(problem)


def _checked(text: str, schema: Json) -> Json:
    verdict = json_object(text)
    for error in Draft202012Validator(schema).iter_errors(verdict):
        raise ValueError(f"{error.json_path}: {error.message}")
    return verdict
