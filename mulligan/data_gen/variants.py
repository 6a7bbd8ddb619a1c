"""This module makes training copies of a task with other names, ids and error wording, from its stored records."""

import json
from collections.abc import Sequence
from typing import Any

from mulligan.core.hashing import digest
from mulligan.core.history import seen_calls
from mulligan.core.records import Action, Call, Episode, Json, Node, Result, Round, Turn
from mulligan.core.schemas import violation
from mulligan.data_gen.other_errors import other_errors, quotes
from mulligan.data_gen.variant_choice import renaming_of, said_in
from mulligan.importers.files import unpacked
from mulligan.models.messages import require_storable
from mulligan.models.plans import decoded, plan_prompt


class Variant:
    """A variant is one copy of a task, in which the evidence is the same and the names are different.

    `episodes` are one tree: a task in its hidden states. They get one mapping, so their shared prefix stays shared.
    `turns` are the candidates' turns that will be renamed too, since an error that one of them quotes must be kept.

        variant = Variant(tree, seed=1, turns=[candidate.turn for candidate in candidates])
        copies = [variant.episode(episode) for episode in tree]
        target = variant.turn(candidates[0].turn)

    A copy is for making rows. It cannot be executed, since the environment knows only the old names.
    """

    def __init__(self, episodes: Sequence[Episode], seed: int, turns: Sequence[Turn] = ()) -> None:
        self._seed, self._new = seed, renaming_of(episodes, turns, seed)
        self._plans = any(episode.protocol == "plan" for episode in episodes)
        said = "\n".join(map(said_in, [*turns, *(round_.turn for one in episodes for round_ in one.rounds)]))
        drawn = other_errors(episodes, seed)
        self._reworded = {old: new for old, new in drawn.items() if not quotes(said, old, new)}
        self._errors = {old: text for one in episodes for old, text in self._refusals(one).items() if old not in drawn}
        self._errors |= {old: self._reworded.get(old, old) for old in drawn}

    def episode(self, episode: Episode) -> Episode:
        """Returns one of the tree's episodes as it is in this copy, under a new id."""
        new, tools = self._new, [self._new.schema(tool) for tool in episode.tools]
        listings = (plan_prompt(episode.tools), plan_prompt(tools)) if self._plans else None
        origin = episode.origin and episode.origin.but(
            roles={new.tool(name): role for name, role in episode.origin.roles.items()},
            inferred=tuple(map(new.tool, episode.origin.inferred)),
        )
        return episode.but(
            id=digest("variant", episode.id, self._seed),
            messages=[self._message(message, listings) for message in episode.messages],
            tools=tools,
            rounds=tuple(map(self._round, episode.rounds)),
            mistakes=tuple(mistake.but(tool=new.tool(mistake.tool)) for mistake in episode.mistakes),
            origin=origin,
        )

    def turn(self, turn: Turn) -> Turn:
        """Returns a turn as it is in this copy. Raises ValueError if the turn quotes an error that the copy rewords."""
        for old, new in self._reworded.items():
            if quotes(said_in(turn), old, new):
                raise ValueError(f"a turn quotes the error '{old}', which this copy rewords: give it among `turns`")
        return turn.but(
            text=self._text(turn.text),
            reasoning=self._new.words(turn.reasoning),
            calls=tuple(map(self._new.call, turn.calls)),
            malformed=self._new.data(turn.malformed),
        )

    def _refusals(self, episode: Episode) -> dict[str, str]:
        """Maps each refusal to its new text. A message about a schema violation is made again for the renamed call."""
        texts = {}
        for seen in seen_calls(episode.rounds):
            if seen.result.status == "rejected":
                text = seen.result.text
                texts[text] = self._new.words(text)
                tools = [tool for tool in episode.tools if tool["function"]["name"] == seen.call.name]
                old = violation(seen.call, tools)
                if old and (new := violation(self._new.call(seen.call), list(map(self._new.schema, tools)))):
                    for spelt in (str, lambda message: json.dumps(message)[1:-1]):
                        if spelt(old.message) in text:
                            around = map(self._new.data, text.split(spelt(old.message)))
                            texts[text] = spelt(new.message).join(around)
                            break
        return texts

    def _result(self, text: str) -> str:
        return self._errors[text] if text in self._errors else self._new.data(text)

    def _round(self, round_: Round) -> Round:
        user = round_.user and round_.user.but(messages=tuple(self._message(one) for one in round_.user.messages))
        results = tuple(Result(status=one.status, text=self._result(one.text)) for one in round_.results)
        return round_.but(turn=self.turn(round_.turn), action=self._action(round_.action), results=results, user=user)

    def _action(self, action: Action) -> Action:
        return action.but(
            prose=self._new.words(action.prose),
            calls=tuple(map(self._new.call, action.calls)),
            answer=self._new.words(action.answer),
            problem=self._new.data(action.problem),
            plan=tuple(Node(**self._node(dict(node))) for node in action.plan),
        )

    def _message(self, message: Json, listings: tuple[str, str] | None = None) -> Json:
        """Renames a message. `listings` are the old and the new list of tools at the end of a system prompt."""
        new, role, text = dict(message), message["role"], message["content"]
        if text and role == "system":
            own = text.split(listings[0]) if listings else [text]
            new["content"] = (listings[1] if listings else "").join(map(self._new.words, own))
        elif text:
            new["content"] = {"assistant": self._text, "tool": self._result}.get(role, self._from_user)(text)
        if role == "tool" and "name" in message:
            new["name"] = self._new.tool(message["name"])
        if message.get("reasoning_content"):
            new["reasoning_content"] = self._new.words(message["reasoning_content"])
        if message.get("tool_calls"):
            new["tool_calls"] = [one | {"function": self._call(one["function"])} for one in message["tool_calls"]]
        return new

    def _call(self, written: Json, key: str = "arguments") -> Json:
        """Renames a call that is written as an object, whose arguments under `key` are an object or JSON text."""
        name, given = str(written.get("name") or ""), written.get(key)
        arguments = decoded(given)
        call = self._new.call(Call(name=name, arguments=arguments if isinstance(arguments, dict) else {}))
        if not isinstance(arguments, dict):
            new = self._new.data(given)
        else:
            new = json.dumps(call.arguments, ensure_ascii=False) if isinstance(given, str) else call.arguments
        return written | ({"name": call.name} if name else {}) | ({key: new} if key in written else {})

    def _node(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return self._new.data(node)
        described = {"desc": self._new.words(node["desc"])} if isinstance(node.get("desc"), str) else {}
        return self._call(node, "para") | described

    def _text(self, text: str) -> str:
        """Renames a model's words, or its JSON plan and the text around that."""
        if not self._plans or "{" not in text:
            return self._new.words(text)
        try:
            reply, end = json.JSONDecoder().raw_decode(text, start := text.index("{"))
            require_storable(reply)
        except ValueError:
            return self._new.words(text)
        for key, held in reply.items():
            if key == "tasks" and isinstance(held, list):
                reply[key] = list(map(self._node, held))
            else:
                reply[key] = self._new.words(held) if isinstance(held, str) else self._new.data(held)
        return self._new.words(text[:start]) + json.dumps(reply, ensure_ascii=False) + self._new.words(text[end:])

    def _from_user(self, text: str) -> str:
        """Renames a user message, which holds the user's words or the results of a plan."""
        if not (self._plans and text.startswith('{"results": [') and isinstance(reply := unpacked(text), dict)):
            return str(self._new.data(text))
        rows = [self._call(row) | {"result": self._result(row["result"])} for row in reply["results"]]
        return json.dumps({"results": rows}, ensure_ascii=False)
