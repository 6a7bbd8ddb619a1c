"""What a task file may hold, and that its text stays as it was found."""

import random

import pytest
from shop import write_shop

from mulligan import MulliganError, Task
from mulligan.core.user_files import task_file_of
from mulligan.envs.catalog import load_domains
from mulligan.envs.services.environment import read_tasks
from mulligan.envs.task_file import MadeTask, TaskFile, add_tasks, confirm_tasks

PIECES = [
    *"#:-[]{},&*!|>'\"%@`\\? \n\t\r\x00\x85\u2028\xa0\ufeffé中😀",
    "no",
    "null",
    "1e3",
    "0x1F",
    "2026-05-01",
    "<<",
    "=",
]
REFUND = "{id: refund-10, calls: [[], [{name: refund, arguments: {order: O101}}]]"


def test_any_text_comes_back_as_it_was_after_later_edits(tmp_path):
    rng, code, written = random.Random(0), tmp_path / "shop.py", []

    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 4)))

    for number in range(4):
        tasks = []
        for more in range(15):
            arguments = {text(): text(), "n": [1e-7, 10**20, 0.1 + 0.2, 1e22, None, True, {}, ""]}
            fields = {"id": f"{text()}{number}{more}", "user": text(), "calls": [{"name": "f", "arguments": arguments}]}
            tasks.append(MadeTask.of(Task(**fields, tools=[{"name": "f"}], confirmed=False), [text(), text()]))
            written.append(fields)
        add_tasks(code, tasks)
    confirm_tasks(code, [written[0]["id"]])
    file = TaskFile.read(task_file_of(code))
    assert [{name: task[name] for name in ("id", "user", "calls")} for task in file.tasks] == written
    assert [task["confirmed"] for task in file.tasks] == [True] + [False] * 59 and [*file.made] == [*file.by_id]


@pytest.fixture
def loaded(tmp_path):
    """The tasks of the page's shop without their calls, and with this task file."""

    def load(text, changes=(("calls=[look, act], ", ""),)):
        write_shop(tmp_path, *changes)
        (tmp_path / "shop.tasks.yaml").write_text(text)
        return load_domains([str(tmp_path / "shop.py")])[0].tasks

    return load


def test_a_task_takes_the_users_fields_and_leaves_the_rest_to_its_request(loaded):
    tasks = loaded(f"tasks:\n- {REFUND}, user: [Refund O101., Yes.], answer_contains: 2026-05-01, split: test}}")
    own = tasks["refund-10"]
    assert (own.user, own.answer_contains, own.side) == (("Refund O101.", "Yes."), ("2026-05-01",), "test")
    assert own.system == "Ask before you refund anything." and own.confirmed and tasks["refund-11"].calls is None


def test_calls_are_not_used_for_a_request_that_has_changed_or_is_gone(loaded, capsys):
    tasks = loaded(f"tasks: [{REFUND}}}, {{id: gone, calls: [[]]}}]\nmade: {{refund-10: another}}")
    assert tasks["refund-10"].calls is None and "gone" not in tasks
    said = capsys.readouterr().err
    assert "the request refund-10 has changed" in said and "shop has no request gone" in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"tasks: [{REFUND}, confirmd: true}}]", "task 1: unknown field 'confirmd'; the nearest is 'confirmed'"),
        (f"tasks: [{REFUND}, confirmed: 'yes'}}]", "task 1: confirmed is true or false"),
        ("tasks: [{id: refund-10}]", "task 1: it has no calls"),
        (f"tasks: [{REFUND}}}, {REFUND}}}]", "two tasks have the id refund-10"),
        ("format_version: 2", "upgrade Mulligan"),
        ("tasks:\n- id: a\n calls", "line 3: not valid YAML"),
        ("tasks: [{id: refund-10, calls: [[]]}]", "task refund-10: user has 2 lines and calls has 1 lists"),
    ],
)
def test_a_slip_names_the_file_and_the_task(loaded, text, cause):
    with pytest.raises(MulliganError, match=rf"shop\.tasks\.yaml.*{cause}"):
        loaded(text)


def test_calls_in_two_places_are_refused(loaded):
    with pytest.raises(MulliganError, match="refund-10 has calls of its own"):
        loaded(f"tasks: [{REFUND}}}]", changes=())


def test_a_line_of_a_text_file_keeps_its_id_when_others_are_added(tmp_path):
    def read(text):
        (path := tmp_path / "requests.txt").write_text(text, encoding="utf-8")
        return {one.user: one.id for one in read_tasks(path, lambda name: {"name": name}, {"tools": ["f"]})}

    assert read("Refund it.\n").items() < read("\ufeff退款。\r\n\r\n  Refund it. \r\n???").items()
    with pytest.raises(MulliganError, match="line 3: it repeats line 1"):
        read("Refund it.\nCancel it.\nRefund it.")
