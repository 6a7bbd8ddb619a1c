"""An agent that plays the scripts in scripts.json beside it, another one in each episode of a request."""

import json
import threading
from contextlib import suppress
from pathlib import Path

from mulligan import ToolError

SCRIPTS = json.loads(Path(__file__).with_name("scripts.json").read_text(encoding="utf-8"))
_left, _lock = {}, threading.Lock()


def run(task):
    with _lock:
        if task.id not in _left:
            _left[task.id] = SCRIPTS[task.request].pop(0)
    if task.request == "Go ahead." or not _left[task.id]:
        return "Done."
    *rounds, words = _left[task.id].pop(0)
    for call in rounds:
        with suppress(ToolError):
            task.call(call["name"], call["arguments"])
    return words
