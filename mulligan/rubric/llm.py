"""The `llm` judge: one call a dimension, on what the agent saw and said and nothing else."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from jsonschema import Draft202012Validator

from mulligan.core.errors import BackendError
from mulligan.core.hashing import seed_of
from mulligan.core.recipe import ScoreSettings
from mulligan.core.records import Json
from mulligan.models.backend import Backend, Request
from mulligan.models.messages import for_template, json_object
from mulligan.rubric.items import Dimension, Item, Rubric


class NoVerdict(Exception):
    """The judge gave no usable verdict. The items stay unscored."""


def _object(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def verdict_schema(items: Sequence[Item]) -> Json:
    reason = {"type": "string"}
    return _object(
        {i.id: _object({"reason": reason, "score": {"type": "number", "enum": list(i.levels)}}) for i in items}
    )


def _line(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class LlmJudge:
    backend: Backend
    rubric: Rubric
    settings: ScoreSettings

    async def ask(
        self, dimension: Dimension, items: Sequence[Item], history: list[Json], tools: list[Json], turn: Json
    ) -> Json:
        """For each item, its `reason` and `score`."""
        values = {
            "dimension": dimension,
            "items": items,
            "tools": [_line(tool["function"]) for tool in tools],
            "history": [_line(for_template(message)) for message in history],
            "turn": _line(for_template(turn)),
        }
        question = [{"role": role, "content": self.rubric.prompt(role, **values)} for role in ("system", "user")]
        schema, messages, problem = verdict_schema(items), question, ""
        for attempt in range(self.settings.attempts):
            temperature = 0.7 if attempt else 0.0  # a greedy retry would tend to repeat the mistake
            request = Request(messages, self.settings.max_tokens, [], temperature, seed_of(question, attempt), schema)
            try:
                reply = await self.backend.complete(request)
            except BackendError as error:
                raise NoVerdict(str(error)) from error
            try:
                return _checked(reply.text, schema)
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
