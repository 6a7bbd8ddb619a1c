"""The one place where messages become tokens and tokens become turns, for training and inference alike."""

import json
import re
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from mulligan.core.errors import MulliganError
from mulligan.core.records import Json, Turn
from mulligan.models.adaptations import ADAPTATIONS, NO_WORDS, ONE_CALL, TEXT_ARGUMENTS, adaptations_in, adapted
from mulligan.models.loading import load_tokenizer
from mulligan.models.messages import assistant_message, for_template, read_call
from mulligan.models.syntaxes import HERMES, UNPARSED, syntax_of
from mulligan.models.template_probe import ASK, PARALLEL, TOOLS, reads_back, renders

_HELLO = {"role": "assistant", "content": "Hello."}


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
        """How a call starts, where only the tokenizer's own `response_template` can parse it."""
        own = tokenizer.get_chat_template(tools=TOOLS if calls else None) if tokenizer.chat_template else ""
        self.swapped = bool(own) and not compact and not self._use_own(own, calls)
        """The model has a template, and it has no place for calls or their results."""
        self.compact = compact or not own or self.swapped
        if self.compact:
            self._use((Path(__file__).parent / "compact.jinja").read_text(encoding="utf-8"))
            tokenizer.response_template = _compact_response(tokenizer.eos_token)

    @classmethod
    def load(cls, model: str, **options: bool) -> "ChatFormat":
        return cls(load_tokenizer(model), **options)

    def _use(self, template: str) -> None:
        self.tokenizer.chat_template, self.syntax = template, syntax_of(template)
        self.adaptations = adaptations_in(template)
        vars(self).pop("end_ids", None)

    def _use_own(self, own: str, calls: bool) -> bool:
        """With the fewest adaptations under which it loses nothing. False if there are none."""

        def rendered(adaptations: list[str]) -> bool:
            self._use(adapted(own, adaptations))
            return renders(self)

        def fits(adaptations: list[str]) -> bool:
            return rendered(adaptations) and reads_back(self)

        self._use(own)
        if not calls or fits([]):
            return True
        most = [name for name in ADAPTATIONS if name != TEXT_ARGUMENTS]
        if not (needed := next((one for one in (most, [*ADAPTATIONS]) if rendered(one)), None)):
            return False
        if not reads_back(self) and self.syntax is HERMES and getattr(self.tokenizer, "response_template", None):
            sample = self._continuation(ASK, assistant_message(PARALLEL.but(text=""), 0), TOOLS)
            self._opener = next(iter(sample.partition("look_up")[0].split()), "look_up")
        if not reads_back(self):
            raise self._unfit("writes its turns in a form that cannot be parsed back")
        for name in ADAPTATIONS:
            if name in needed and fits(fewer := [other for other in needed if other != name]):
                needed = fewer
        self._use(own)
        self.add_response_template()  # TRL knows a template only as it was published
        return fits(needed)

    @property
    def tool_parser(self) -> str:
        """vLLM's."""
        return "hf" if self._opener else self.syntax.parser

    @property
    def renders_reasoning(self) -> bool:
        thought = Turn(text="Hello.", reasoning="Thought here.")
        return thought.reasoning in self._continuation(ASK, assistant_message(thought, 0), [])

    def as_written(self, turn: Turn) -> Turn:
        """What the template lets the model say of a turn."""
        text = "" if turn.calls and NO_WORDS in self.adaptations else turn.text
        return turn.but(text=text, calls=turn.calls[: 1 if ONE_CALL in self.adaptations else None])

    def add_response_template(self) -> None:
        """Tell the tokenizer, and so `transformers serve`, how to parse replies, if TRL knows the template."""
        from trl.chat_template_utils import add_response_schema

        if not getattr(self.tokenizer, "response_template", None):
            with suppress(ValueError):
                add_response_schema(self.tokenizer)

    def prompt_text(self, messages: list[Json], tools: list[Json]) -> str:
        return self._render(messages, tools, prompt=True)

    def prompt_ids(self, messages: list[Json], tools: list[Json]) -> list[int]:
        return self._encode(self.prompt_text(messages, tools))

    def target_ids(self, messages: list[Json], reply: Json, tools: list[Json]) -> list[int]:
        """What the model must generate after `prompt_ids` to give `reply`, up to and with its end token."""
        ids = self._encode(self._continuation(messages, reply, tools))
        if ends := [index for index, token in enumerate(ids) if token in self.end_ids]:
            return ids[: ends[-1] + 1]
        # GLM's turns have no end of their own: the model writes the mark of whoever speaks next.
        closers = self._own_ends or [self.tokenizer.eos_token_id]
        return [*ids, closers[0 if reply.get("tool_calls") else -1]]

    @property
    def _own_ends(self) -> list[int]:
        return [ids[0] for ids in map(self._encode, self.syntax.ends) if len(ids) == 1]

    @cached_property
    def end_ids(self) -> frozenset[int]:
        """The end-of-text token, and those with which the template closes a turn, where they are others."""
        tail = self.syntax.unframed(self._continuation(ASK, _HELLO, []).rpartition(_HELLO["content"])[2])
        closers = [token for token in self._encode(tail.strip()) if token in self.tokenizer.added_tokens_decoder]
        return frozenset([self.tokenizer.eos_token_id, *closers[:1], *self._own_ends])

    def garbles(self, reply: Json, target: list[int], tools: list[Json]) -> bool:
        """Whether a target would be read as other calls than its own. Most syntaxes cannot write every value."""
        made = [call["function"] for call in for_template(reply).get("tool_calls") or ()]
        if not made or self._opener:
            return False
        turn = Turn(calls=tuple(read_call(call["name"], call["arguments"]) for call in made))
        return self.parse(target, [], tools).calls != self.as_written(turn).calls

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
            return self.syntax.parse(text, tools, cut_off=cut_off)
        with suppress(ValueError, TypeError, KeyError):
            message = self.tokenizer.parse_response(ids, prefix=prompt, tools=tools)
            calls = [read_call(c["function"]["name"], c["function"]["arguments"]) for c in message["tool_calls"]]
            content = (message.get("content") or "").removesuffix(self.tokenizer.eos_token).strip()
            if calls and self._opener not in content:
                return Turn(text=content, reasoning=(message.get("reasoning_content") or "").strip(), calls=calls)
        return Turn(text=text.strip(), malformed=UNPARSED)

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
        except (TemplateError, TypeError, ValueError) as error:
            raise self._unfit(f"refuses the conversation ({error})") from error
        return text

    def _continuation(self, messages: list[Json], reply: Json, tools: list[Json]) -> str:
        prompt = self._render(messages, tools, prompt=True)
        whole = self._render([*messages, reply], tools, prompt=False)
        if whole.startswith(prompt):
            return whole[len(prompt) :]
        # The prompt may start a thought that a finished turn does not keep, or close results only before an answer.
        header, plain = (self._header(before, tools) for before in (messages, ASK))
        (opening, closing), started = self.syntax.thought, prompt[len(header) :]
        alone = self._render([*ASK, reply], tools, prompt=False)
        if not (prompt.startswith(header) and alone.startswith(plain) and opening.startswith(started[: len(opening)])):
            raise self._unfit(
                "renders a finished turn differently from its prompt, so training would not match serving"
            )
        thought = f"{reply.get('reasoning_content') or ''}\n{closing}" if started and closing not in started else ""
        return thought + alone[len(plain) :]

    def _header(self, messages: list[Json], tools: list[Json]) -> str:
        """All that stands before the words of an answer."""
        return self._render([*messages, _HELLO], tools, prompt=False).rpartition(_HELLO["content"])[0]

    def _unfit(self, why: str) -> MulliganError:
        return MulliganError(
            f"the chat template of {self.tokenizer.name_or_path} {why}; set template=compact to use Mulligan's own"
        )
