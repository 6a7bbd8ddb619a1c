"""Changes to a conversation that let a model's own template carry it.

They are made by a prelude in front of the template. It is saved with the adapter, so a server makes them too.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

ONE_CALL, NO_WORDS, TEXT_ARGUMENTS = "one_call", "no_words", "text_arguments"
ADAPTATIONS = {
    ONE_CALL: "one call a turn",
    NO_WORDS: "no words beside calls",
    "tools_in_system": "tools listed in the system prompt",
    "system_in_request": "system prompt in the first request",
    "user_after_reply": "a user's words join the result before them",
    "no_empty_reply": "a space for an empty reply",
    TEXT_ARGUMENTS: "arguments as text",
}
_LISTED = re.compile(r"\{%- set adaptations = (\[.*?\]) %\}")


def adapted(template: str, adaptations: Sequence[str]) -> str:
    if not adaptations:
        return template
    prelude = (Path(__file__).parent / "prelude.jinja").read_text(encoding="utf-8")
    return f"{{%- set adaptations = {json.dumps(list(adaptations))} %}}\n{prelude}{template}"


def adaptations_in(template: str) -> tuple[str, ...]:
    return tuple(json.loads(found[1])) if (found := _LISTED.search(template)) else ()
