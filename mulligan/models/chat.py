"""The one place where messages become tokens and tokens become turns, for training and inference alike."""

import json
import re
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from mulligan.core.errors import MulliganError
from mulligan.core.records import Call, Json, Turn
from mulligan.models.loading import load_tokenizer
from mulligan.models.messages import assistant_message, call_id, for_template, parse_reply, read_call

_ASK = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Look both up."}]
_TURN = Turn(text="Said beside.", calls=tuple(Call(name="look_up", arguments={"key": k}) for k in ("kiwi", "plum")))
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look_up",
            "description": "Described here.",
            "parameters": {
                "type": "object",
                "properties": {"key": {"type": "string", "description": "A key."}},
                "required": ["key"],
            },
        },
    }
]


def template_options(thinking: bool) -> Json:
    return {"enable_thinking": thinking}


@cache
def _any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, tokens)))


def _compact_response(end_token: str) -> Json:
    """Tells `transformers serve` how to parse the compact template's replies.

    The arguments are passed on as text: asked for JSON, the server would answer a malformed call with an HTTP error.
    """
    calls = {
        "open_pattern": r'\s*<tool_call>\{"name": "(?P<name>[^"]+)", "arguments": ',
        "close": "}</tool_call>",
        "repeats": True,
        "content": "text",
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
    }
    fields = {"tool_calls": calls, "content": {"close": end_token, "content": "text"}}
    return {"defaults": {"role": "assistant"}, "start_anchor": "<|im_start|>assistant\n", "fields": fields}


class ChatFormat:
    """A model's way to render messages and parse replies: its tokenizer, with a template checked to lose nothing."""

    def __init__(self, tokenizer: Any, *, calls: bool = True, compact: bool = False, thinking: bool = False) -> None:
        """`calls` says whether tool calls will be rendered. A judge and the `plan` protocol make none."""
        self.tokenizer, self.thinking, self.options = tokenizer, thinking, template_options(thinking)
        self._opener: str | None = None
        """How a call starts, for a template whose calls are not Hermes blocks."""
        self.compact = compact or not tokenizer.chat_template or (calls and self._loses(Turn(calls=_TURN.calls[:1])))
        if self.compact:
            tokenizer.chat_template = (Path(__file__).parent / "compact.jinja").read_text(encoding="utf-8")
            tokenizer.response_template = _compact_response(tokenizer.eos_token)
        if calls:
            self._check_calls()

    @classmethod
    def load(cls, model: str, **options: bool) -> "ChatFormat":
        return cls(load_tokenizer(model), **options)

    @property
    def renders_reasoning(self) -> bool:
        thought = Turn(text="Hello.", reasoning="Thought here.")
        return thought.reasoning in self._continuation(_ASK, assistant_message(thought, 0), [])

    @property
    def sample_calls(self) -> str:
        """A turn of two calls and nothing else, as the model would write it."""
        return self._continuation(_ASK, assistant_message(_TURN.but(text=""), 0), _TOOLS)

    def add_response_template(self) -> None:
        """Tell the tokenizer, and so `transformers serve`, how to parse replies, if TRL knows the template."""
        from trl.chat_template_utils import add_response_schema

        if not getattr(self.tokenizer, "response_template", None):
            with suppress(ValueError):
                add_response_schema(self.tokenizer)

    def prompt_ids(self, messages: list[Json], tools: list[Json]) -> list[int]:
        return self._encode(self._render(messages, tools, prompt=True))

    def target_ids(self, messages: list[Json], reply: Json, tools: list[Json]) -> list[int]:
        """What the model must generate after `prompt_ids` to give `reply`, up to and with its end token."""
        ids = self._encode(self._continuation(messages, reply, tools))
        ends = [index for index, token in enumerate(ids) if token in self.end_ids]
        return ids[: ends[-1] + 1] if ends else [*ids, self.tokenizer.eos_token_id]

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """The end-of-text token, and the one with which the template closes a turn, where that is another."""
        tail = self._continuation(_ASK, {"role": "assistant", "content": "Hello."}, []).rpartition("Hello.")[2]
        closers = [token for token in self._encode(tail.strip()) if token in self.tokenizer.added_tokens_decoder]
        return frozenset([self.tokenizer.eos_token_id, *closers[:1]])

    @cached_property
    def _control_tokens(self) -> tuple[list[str], list[str]]:
        """The special tokens, and the other tags of the template that are one token, such as Qwen's `<tool_call>`."""
        added = [token for token in self.tokenizer.added_tokens_decoder.values() if token.content.strip()]
        tags = [
            t.content
            for t in added
            if not t.special and t.content[0] in "<[" and t.content in self.tokenizer.chat_template
        ]
        return [token.content for token in added if token.special], tags

    def has_control_token(self, messages: list[Json]) -> bool:
        """Whether a text in them would be read as the template's marks. A prompt or a turn may speak of its tags."""
        special, tags = self._control_tokens
        for message in messages:
            text = json.dumps(
                [message.get(key) for key in ("content", "tool_calls", "reasoning_content")], ensure_ascii=False
            )
            listed = [*special, *tags] if message["role"] in ("user", "tool") else special
            if listed and _any_of(tuple(listed)).search(text):
                return True
        return False

    def parse(self, ids: list[int], prompt: list[int], tools: list[Json], *, cut_off: bool = False) -> Turn:
        text = self.tokenizer.decode(ids[:-1] if ids and ids[-1] in self.end_ids else ids)
        if self._opener is None or cut_off or self._opener not in text:
            return parse_reply(text, cut_off=cut_off)
        with suppress(ValueError, TypeError, KeyError):
            message = self.tokenizer.parse_response(ids, prefix=prompt, tools=tools)
            calls = [read_call(c["function"]["name"], c["function"]["arguments"]) for c in message["tool_calls"]]
            content = (message.get("content") or "").removesuffix(self.tokenizer.eos_token).strip()
            if calls and self._opener not in content:
                return Turn(text=content, reasoning=(message.get("reasoning_content") or "").strip(), calls=calls)
        return Turn(text=text.strip(), malformed="a tool call could not be parsed")

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _render(self, messages: list[Json], tools: list[Json], *, prompt: bool) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                [for_template(message) for message in messages],
                tools=tools or None,
                tokenize=False,
                add_generation_prompt=prompt,
                **self.options,
            )
        except (TemplateError, TypeError) as error:
            raise self._unfit(f"refuses the conversation ({error})") from error
        return text

    def _continuation(self, messages: list[Json], reply: Json, tools: list[Json]) -> str:
        prompt = self._render(messages, tools, prompt=True)
        whole = self._render([*messages, reply], tools, prompt=False)
        if not whole.startswith(prompt):
            raise self._unfit(
                "renders a finished turn differently from its prompt, so training would not match serving"
            )
        return whole[len(prompt) :]

    def _loses(self, turn: Turn) -> bool:
        """Whether any part of an exchange with these calls fails to reach the rendered text."""
        results = [
            {"role": "tool", "tool_call_id": call_id(0, index), "name": call.name, "content": f"Result {index}."}
            for index, call in enumerate(turn.calls)
        ]
        wanted = ["Described here.", turn.text, *(c.arguments["key"] for c in turn.calls)]
        try:
            text = self._render([*_ASK, assistant_message(turn, 0), *results], _TOOLS, prompt=True)
        except MulliganError:
            return True
        return not all(part in text for part in [*wanted, *(result["content"] for result in results)])

    def _check_calls(self) -> None:
        if self._loses(_TURN):
            raise self._unfit("cannot render parallel tool calls with text beside them")
        if self._round_trips():
            return
        self._opener = next(iter(self.sample_calls.partition("look_up")[0].split()), "look_up")
        self.add_response_template()
        if not (getattr(self.tokenizer, "response_template", None) and self._round_trips()):
            raise self._unfit("writes tool calls in a form that cannot be parsed back")

    def _round_trips(self) -> bool:
        target = self.target_ids(_ASK, assistant_message(_TURN, 0), _TOOLS)
        return self.parse(target, self.prompt_ids(_ASK, _TOOLS), _TOOLS) == _TURN

    def _unfit(self, why: str) -> MulliganError:
        return MulliganError(
            f"the chat template of {self.tokenizer.name_or_path} {why}; set template=compact to use Mulligan's own"
        )
