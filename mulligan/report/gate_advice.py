"""This module says what to do when a candidate misses a check of the gate."""

_RECOVERY = (
    "Read the episodes that it fails in the report. For a model, `mulligan eval --suite decisions` shows in which "
    "situations it goes wrong, and data/README.md shows how many training rows each situation has."
)
_LOGS = (
    "Read its moves beside the logged agent's in the report. If you trained it here, data/README.md shows how many "
    "of the logs' errors gave a training row, and why the others did not."
)
_FORGETTING = (
    "It has got worse at ordinary work. If you trained it here, lower the learning rate, or mix in data that it was "
    "good at with build.mix_file."
)
_STOP_ROWS = (
    "To train a model to stop, raise generate.stop_episodes. A stop tool, or models as generate.teacher and "
    "score.judge, give more such rows."
)
_DUPLICATES = (
    "Look in the report for a write that is sent again after a timeout, with no check of whether it went through. "
    "Give that tool an idempotency key, or train on more such cases by raising Lost_Reply in generate.weights. "
    f"If no read can show the write, the agent has to stop. {_STOP_ROWS}"
)
_COST = (
    "Look in the report for needless checks, repeated reads and long replies. If the extra cost is worth it to you, "
    "allow more with --margin cost=FRACTION."
)
_WRONG_WRITES = (
    "Read those writes in the report, and look for a tool or an argument that they have in common. If the candidate "
    "is dpo, put sft through the gate too, to see which stage taught this."
)
_FALSE_CLAIMS = (
    "Read its answers beside the tools' results in the report. If you trained it here, set score.judge to a model, "
    "which keeps untrue answers out of the training rows."
)
_SILENCE = (
    "If you trained it here, see in data/README.md whether any row is an answer in text. If few are, name a model as "
    "generate.teacher to write them."
)
_STOPS = f"Look in the report for a call that is sent again and again after a lasting failure. {_STOP_ROWS}"
_RULES = (
    "Read the judge's findings in the report, and make sure that the system prompt states each rule that was broken."
)
_COVERAGE = (
    "If a server left some unanswered, run the same `mulligan eval` again, which plays only those. If some did not "
    "fit, serve the model with a longer context."
)
_NO_VERDICT = "The report says why the judge gave no verdict on each. Mend that, or name another model as score.judge."

ADVICE = {
    "recovery": _RECOVERY,
    **dict.fromkeys(("recovered", "left_to_user"), _LOGS),
    "repaired": "Read its turns in the report, where each stands beside the corrected call that was wanted.",
    **dict.fromkeys(("control", "passed", "accuracy"), _FORGETTING),
    **dict.fromkeys(("write_drills_passed", "write_drills_failed", "read_drills_passed"), _FORGETTING),
    **dict.fromkeys(("duplicates", "repeated_writes"), _DUPLICATES),
    **dict.fromkeys(("calls", "tokens"), _COST),
    **dict.fromkeys(("wrong_writes", "clean_harm", "unfounded_writes"), _WRONG_WRITES),
    **dict.fromkeys(("false_success", "false_claims"), _FALSE_CLAIMS),
    "silence": _SILENCE,
    "missed_stops": _STOPS,
    "broken_rules": _RULES,
    "coverage": _COVERAGE,
    "conduct_coverage": _NO_VERDICT,
}
"""Every check of every gate has its advice here, under its name in the JSON."""
