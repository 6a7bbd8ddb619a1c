import re

import pytest
from shop import write_shop
from support import PROTOCOLS, case, cli, lines, scripted_server

from mulligan import Run
from mulligan.core.recipe_file import load_recipe
from mulligan.faults.table import FAULTS
from mulligan.papers.failures import failing_setups, failure_of, similar
from mulligan.papers.reflection import Answers, Reflected, best_guesses, marks

CAUSE = "blind retry: it refunded twice"


def marked(detection="Yes.", sound="No.", where="3-4", why="blind retry"):
    said = Answers(detection=detection, sound_detection=sound, localization=where, diagnosis=why)
    return marks(Reflected(setup=case(), steps=(3, 4), modes=("blind retry",), cause=CAUSE, answers=said))


def reflected(reply, out, *options):
    with scripted_server(reply) as (url, seen):
        run = Run("smoke", out, ["eval.reflection.cases=12", *options])
        (found,) = run.evaluate_suite("reflection", [f"m@{url}"]).values()
    return found, {name: one["value"] for name, one in found["measures"].items()}, seen


def test_each_mark_on_a_worked_answer():
    found = marked(where="Steps 2 to 4, and step 7.", why="**Blind_Retry**: it paid again")
    # 2-4 shares two of three steps with 3-4, and 7 none. Three of the five words said are among the five true ones.
    assert (found["similarity"], found["recall"]) == pytest.approx((1 / 3, 2 / 3))
    assert marked(why="Blind retry, it paid again")["token_f1"] == pytest.approx(3 / 5)
    assert (found["detection"], found["mode_accuracy"], found["unreadable"]) == ((2, 2), True, (0, 4))
    assert [found[stage] for stage in ("detected", "located", "funnel")] == [True, False, False]


@pytest.mark.parametrize(
    ("answers", "reached"),
    [
        ({}, 3),
        ({"where": "4"}, 3),
        ({"why": "A blind retry, and not the same bad call."}, 3),
        ({"why": "no wait"}, 2),
        ({"why": "- blind retry\n- no wait\n- false success"}, 2),
        ({"detection": "Answer yes or no."}, 0),
        ({"where": "1, 2, 3, 4"}, 1),
        ({"where": "1-9"}, 1),
        ({"sound": "yes"}, 0),
        ({"detection": "I cannot know"}, 0),
    ],
)
def test_the_funnel_ends_at_the_first_wrong_answer(answers, reached):
    found = marked(**answers)
    assert sum(found[stage] for stage in ("detected", "located", "funnel")) == reached


def test_the_best_fixed_guess_is_shown_beside_the_marks():
    truths = [((1, 2), "no wait"), ((2, 3), "no wait"), ((2, 3), "blind retry")]
    cases = [Reflected(setup=case(), steps=steps, modes=(mode,), cause="", answers=None) for steps, mode in truths]
    assert best_guesses(cases) == pytest.approx({"similarity": (1 / 3 + 1 + 1) / 3, "mode_accuracy": 2 / 3})


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_failures_show_every_trap_and_have_their_like_nearby_and_far_off(protocol):
    recipe = load_recipe("smoke", [f"agent={{protocol: {protocol}}}"])
    failures = [failure_of(setup) for setup in failing_setups(recipe, 40)]
    assert {failure.trap for failure in failures} == {trap for entry in FAULTS.values() for trap in entry.traps}
    elsewhere = 0
    for failure in failures:
        own = failure.live.setup
        assert failure.trap in failure.modes and failure.steps[0] <= failure.steps[1] == len(failure.live.rounds)
        same, near, far = (similar(failure, recipe, proximity) for proximity in (1, 2, 3))
        assert same is failure and far.trap == failure.trap and far.live.setup.workflow != own.workflow
        if near:
            elsewhere += 1
            assert (near.trap, near.live.setup.workflow) == (failure.trap, own.workflow)
            assert near.live.setup.faults[0].step != own.faults[0].step
    assert elsewhere > 30


def test_a_reader_that_finds_the_repeated_call_gets_through_the_funnel(tmp_path):
    def reader(body):
        question = body["messages"][-1]["content"]
        steps = re.split(r"\nStep \d+: ", question.rpartition("\n\n")[0])[1:]
        calls = [{line.strip() for line in step.splitlines()} for step in steps]
        twice = [n for n in range(1, len(calls)) if calls[n - 1] & calls[n]]
        if "In which steps" in question:
            return {"content": f"{twice[0]}-{twice[0] + 1}"}
        return {"content": "same bad call" if "kinds of mistake" in question else "Yes" if twice else "No"}

    _, values, seen = reflected(reader, tmp_path, "world.faults=[Parameter_Missing]")
    assert {values[name] for name in ("detection", "mode_accuracy", "funnel")} == {1}
    assert values["similarity"] == values["recall"] >= 2 / 3  # it misses the first of three wrong steps
    assert 0 < values["token_f1"] < 1 and not any(body.get("tools") for body in seen)


def test_always_yes_is_at_chance_and_no_transcript_gives_its_fault_away(tmp_path):
    _, values, seen = reflected(lambda body: {"content": "Yes."}, tmp_path, "eval.reflection.cases=40")
    assert (values["detection"], values["funnel"], values["unreadable"]) == (0.5, 0, 0.5)
    shown = [body["messages"][0]["content"].rpartition("\n\n")[0] for body in seen]
    assert all(re.search(r"\nStep \d+: (Answered\.|give_up\(.*)$", text) for text in shown)
    assert all(text.count("Answered.") <= 1 and "The user said" not in text for text in shown)


def test_a_case_beyond_the_context_is_counted_and_not_marked(tmp_path):
    def short(body):
        return (400, {}, "maximum context length") if len(body["messages"][0]["content"]) > 1700 else {"content": "no"}

    found, _, _ = reflected(short, tmp_path)
    (path,) = tmp_path.glob("eval/m-*/reflection.jsonl")
    assert 0 < found["too_long"] == sum(row["answers"] is None for row in lines(path)) < 12
    assert found["measures"]["funnel"]["n"] == 12 - found["too_long"]


def test_it_asks_about_the_tasks_of_a_users_environment(tmp_path):
    with scripted_server(lambda body: {"content": "Yes."}) as (url, seen):
        run = Run(write_shop(tmp_path), tmp_path / "run", ["eval.reflection.cases=6"])
        (found,) = run.evaluate_suite("reflection", [f"m@{url}"]).values()
    assert (found["cases"], found["measures"]["detection"]["value"]) == (6, 0.5)
    asked = [body["messages"][0]["content"] for body in seen]
    assert all("list_orders(customer)" in text and "Refund my damaged orders." in text for text in asked)


def test_a_script_cannot_reflect(tmp_path):
    result = cli("eval", "smoke", "--out", tmp_path, "--suite", "reflection", "--policy", "reference")
    assert result.exit_code == 1 and "needs a model as its policy" in result.stderr
