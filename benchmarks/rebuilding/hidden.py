"""BFCL's tasks as a user would have them: requests without their known-good calls."""

import copy

from mulligan.engine.values import canonical, comparable, in_any_order
from mulligan.envs.bfcl import Bfcl


class Requests(Bfcl):
    name = "requests"

    def __init__(self, ids):
        self.published = {task.id: task for task in Bfcl().tasks() if task.id in ids}

    def tasks(self):
        return [task.but(calls=None) for task in self.published.values()]


class Checked(Requests):
    """Its check knows the state in which each conversation should end, and nothing of the way there.

    Where that is the starting state, doing nothing would pass, so it also wants a reply of the last published tool.
    """

    def __init__(self, ids):
        super().__init__(ids)
        self.ends = {}

    def check(self, state, task, messages):
        if task.id not in self.ends:
            end = self.reset(task.but(data=copy.deepcopy(task.data)))
            start, calls = self._plain(end), self.published[task.id].all_calls
            for call in calls:
                self.call(end, call.name, copy.deepcopy(call.arguments))
            self.ends[task.id] = self._plain(end), calls[-1].name if self._plain(end) == start else None
        end, tool = self.ends[task.id]
        return self._plain(state) == end and (not tool or any(one.get("name") == tool for one in messages))

    def _plain(self, state):
        return canonical(in_any_order(comparable(self.snapshot(state), ())))
