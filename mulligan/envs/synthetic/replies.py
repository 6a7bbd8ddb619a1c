"""The good replies of the synthetic world's tools, and those with a silent fault."""

import json

from mulligan.core.hashing import rng_of
from mulligan.core.records import Json, Result
from mulligan.core.taxonomy import FaultType
from mulligan.envs.synthetic.realism import enveloped
from mulligan.envs.synthetic.signs import Decoy, Reading
from mulligan.envs.synthetic.tools import Tool
from mulligan.faults.replies import Replies


class SignedReplies(Replies):
    """What one call is told, with the signs that its tool declares."""

    def ok(self, tool: Tool, output: Json, changed: Json | None = None) -> Result:
        reading, rng = Reading(self._call.arguments, output), rng_of(self._seed, tool.name) if tool.signs else None
        signs = {name: value for sign in tool.signs if rng for name, value in sign.fields(reading, rng).items()}
        fields = output | signs | (changed or {})
        whole = fields if tool.tier == "plain" else enveloped(fields, self._call, self._seed)
        return Result(status="ok", text=json.dumps(whole, ensure_ascii=False))

    def spoilt(self, kind: FaultType, tool: Tool, output: Json, decoy: Decoy) -> Result | None:
        """A reply with a silent fault, or None if the tool has no sign that would show it or no wrong value to give."""
        reading, rng = Reading(self._call.arguments, output), rng_of(self._seed, tool.name, kind)
        changed = next((sign.spoilt(reading, decoy, rng) for sign in tool.signs if sign.fault == kind), None)
        if changed is None:
            return None
        if kind != FaultType.TRUNCATED_RESULT:  # the other signs must agree with the wrong values
            output = {name: changed.get(name, value) for name, value in output.items()}
        return self.ok(tool, output, changed)
