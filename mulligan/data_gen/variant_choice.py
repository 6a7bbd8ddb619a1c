"""This module chooses which of a task's names and ids a renamed copy changes, and what they become."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mulligan.core.hashing import rng_of
from mulligan.core.history import seen_calls
from mulligan.core.leaves import leaves, name_of
from mulligan.core.records import Call, Episode, Json, Node, Turn
from mulligan.core.schemas import violation
from mulligan.data_gen.other_ids import ids_among, other_ids
from mulligan.data_gen.other_names import is_compound, other_names
from mulligan.data_gen.renaming import Renaming, listed, subschemas, tokens_in, unmarked_words
from mulligan.importers.files import unpacked
from mulligan.models.messages import for_template
from mulligan.models.plans import plan_prompt

_CALL_FIELDS = frozenset({"name", "arguments", "parameters"})
_PLAN_FIELDS = frozenset({*Node.model_fields, "thought", "tasks", "answer", "give_up", "root", "response", "result"})
_BY_NAME = re.compile(
    r'"(?:patternProperties|propertyNames|dependentRequired|dependentSchemas|dependencies|discriminator|\$dynamicRef)":'
    r'|"\$ref": "[^"]*/properties/'
)
"""This matches the parts of a schema that depend on how its arguments are spelt."""


def said_in(turn: Turn) -> str:
    """Returns a turn's words, including the sentences inside its calls, such as the reason for a stop."""
    values = (value for call in turn.calls for _, value in leaves(call.arguments))
    return "\n".join([turn.text, turn.reasoning, *(one for one in values if isinstance(one, str) and " " in one)])


def _calls_in(message: Json) -> list[Call]:
    functions = (call["function"] for call in for_template(message).get("tool_calls") or ())
    return [Call(name=one["name"], arguments=one["arguments"]) for one in functions]


def _keys(value: Any) -> Iterator[str]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from [key] if isinstance(key, str) else ()
        yield from _keys(item)


class _Tree:
    """This class collects the schemas, calls, results and texts of one task's episodes and of its candidate turns."""

    def __init__(self, episodes: Sequence[Episode], turns: Sequence[Turn]) -> None:
        self.episodes = episodes
        schemas = {json.dumps(tool, ensure_ascii=False): tool for episode in episodes for tool in episode.tools}
        self.tools = [schemas[text] for text in sorted(schemas)]
        self.header = "\n".join(schemas)
        rounds = [round_ for episode in episodes for round_ in episode.rounds]
        self.turns = [*(round_.turn for round_ in rounds), *turns]
        messages = [message for episode in episodes for message in episode.messages]
        self.calls = [
            *(call for message in messages for call in _calls_in(message)),
            *(call for round_ in rounds for call in round_.action.calls),
            *(call for turn in turns for call in turn.calls),
        ]
        results = {result.text for round_ in rounds for result in round_.results}
        results |= {message["content"] or "" for message in messages if message["role"] == "tool"}
        self.results = list(map(unpacked, sorted(results)))
        self.sent = [(name_of(path), value) for call in self.calls for path, value in leaves(call.arguments)]
        self.shown = [(name_of(path), value) for path, value in leaves(self.results)]
        texts = {message["content"] or "" for message in messages} | set(map(said_in, self.turns))
        self.text = "\n".join([self.header, *texts, *set(map(str, self.calls))])
        self.tokens = tokens_in(self.text)

    def unsourced(self, ids: set[str]) -> set[str]:
        """Returns the ids that a model wrote before it was shown them, and so knew or worked out.

        An id that differs from a shown one only in its last character does not count.
        """
        found = set()
        for episode in self.episodes:
            shown = [self.header]
            for message in episode.messages:
                if message["role"] != "assistant":
                    shown.append(message["content"] or "")
                    continue
                written = ids & tokens_in(" ".join([message["content"] or "", *map(str, _calls_in(message))]))
                found |= {one for one in written if not any(one[:-1] in text for text in shown)}
        return found

    def fixed_names(self) -> set[str]:
        """Returns the names that must not change, because they also have a second meaning that cannot be told apart."""
        fixed = set(_CALL_FIELDS)
        if any(episode.protocol == "plan" for episode in self.episodes):
            fixed |= _PLAN_FIELDS
        values = [value for _, value in (*self.sent, *self.shown)]
        for tool in self.tools:
            inner = list(subschemas(parameters := tool["function"]["parameters"]))
            values += [value for schema in inner for value in schema.get("enum", [schema.get("const")])]
            fixed |= {token for schema in inner for token in tokens_in(schema.get("pattern", ""))}
            if _BY_NAME.search(json.dumps(parameters)):
                fixed |= {name for schema in inner for name in listed(schema)}
                fixed |= {key for c in self.calls if c.name == tool["function"]["name"] for key in _keys(c.arguments)}
        return fixed | {value for value in values if isinstance(value, str) and not is_compound(value)}

    def loose_words(self) -> set[str]:
        """Returns the words that may or may not mean a tool, as in "use wait when you are told to"."""
        texts = set(map(said_in, self.turns))
        for episode in self.episodes:
            prompts = (message["content"] for message in episode.messages if message["role"] == "system")
            texts |= {prompt.removesuffix(plan_prompt(episode.tools)) for prompt in prompts}
            texts |= {seen.result.text for seen in seen_calls(episode.rounds) if seen.result.status == "rejected"}
        return unmarked_words("\n".join(texts))


def renaming_of(episodes: Sequence[Episode], turns: Sequence[Turn], seed: int) -> Renaming:
    """Returns the renaming for a copy of these episodes.

    A wrong name is restyled like the right ones and never becomes one of them, so it stays a near miss.
    """
    tree = _Tree(episodes, turns)
    rng = rng_of("variant", seed, sorted(episode.id for episode in episodes))
    ids = ids_among(tree.sent, tree.shown, tree.tools)

    tools = sorted({tool["function"]["name"] for tool in tree.tools})
    inner = [schema for tool in tree.tools for schema in subschemas(tool["function"]["parameters"])]
    arguments = sorted({name for schema in inner for name in listed(schema)})
    tools += sorted({call.name for call in tree.calls}.difference(tools))
    broken = (violation(call, tree.tools) for call in tree.calls if not set(arguments) >= set(_keys(call.arguments)))
    arguments += sorted({one.subject for one in broken if one and one.kind == "unknown_argument"}.difference(arguments))

    fixed, loose = tree.fixed_names() | (set(tools) & set(arguments)), tree.loose_words()
    with_ids = {name for name, value in tree.sent if isinstance(value, str) and value.removeprefix("#") in ids}
    lists = {name for one in inner for name, own in one.get("properties", {}).items() if "items" in str(own)}
    keys = {key for call in tree.calls for key in _keys(call.arguments)}
    new_tools, new_arguments = other_names(
        [name for name in tools if name not in fixed and (is_compound(name) or name not in loose)],
        {name: name in with_ids - lists for name in arguments if name not in fixed},
        {*tools, *arguments, *keys, *fixed, *filter(is_compound, tree.tokens)},
        rng,
    )
    values = [value for _, value in (*tree.sent, *tree.shown)]
    new_ids = other_ids(ids - tree.unsourced(ids), values, tree.tools, tree.tokens, tree.text, rng)
    return Renaming(tree.tools, new_tools, new_arguments, new_ids, set(_keys(tree.results)))
