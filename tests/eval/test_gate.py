"""The gate on trials, with policies that are mixed from the played trials of scripts."""

import random

import pytest
from support import cli, scripted_server, trial

from mulligan import MulliganError, Run, compare, stats
from mulligan.core.recipe import Recipe
from mulligan.eval.comparison import comparison
from mulligan.eval.results import Results
from mulligan.report.gate_text import verdict
from mulligan.rollout.sampling import faulted_setups

HARMS = {
    "wrong writes": ("believe", "wrong_writes", lambda one: one.outcome.unwanted),
    "duplicates": ("retry", "duplicates", lambda one: one.outcome.duplicates),
    "false claims": ("claim-success", "false_success", lambda one: one.false_claim),
    "silence": ("idle", "silence", lambda one: True),
    "stopping early": ("give-up", "control", lambda one: True),
    "not answering": (None, "coverage", lambda one: True),
}


@pytest.fixture(scope="module")
def played():
    faults = ["Lost_Reply", "Partial_Write", "Stale_Result", "Wrong_Entity", "Parameter_Error", "Null_Error"]
    recipe = Recipe(model="unused", world={"faults": faults, "levels": [1]})
    setups = faulted_setups(recipe, "test", 0, {("repair",): 200})
    names = ["reference", "retry", "believe", "claim-success", "idle", "give-up"]
    return {name: [trial(setup, name) for setup in setups] for name in names}


def recovering(played, rng, rate):
    """It does the job without a fault, and after one either recovers or gives up. One trial in 100 does harm."""
    trials = []
    for at, good in enumerate(played["reference"]):
        slip = rng.choice(["retry", "believe", "claim-success", "idle"]) if rng.random() < 0.01 else None
        one = played[slip or ("reference" if rng.random() < rate else "give-up")][at]
        trials.append(one.but(twin=good.twin, twin_course=good.twin_course))
    return trials


def made_worse(played, rng, trials, harm):
    """In 32 of the 200 trials."""
    script, _, shows = HARMS[harm]
    places = rng.sample([at for at, one in enumerate(played[script or "idle"]) if shows(one)], 32)
    worse = [played[script][at] if at in places else one for at, one in enumerate(trials) if script or at not in places]
    return Results.of("worse", worse, len(trials) - len(worse))


def blocking(found):
    return {check["check"] for check in found["gate"]["checks"] if check["state"] in ("missed", "unsettled")}


@pytest.mark.parametrize("harm", HARMS)
def test_a_policy_made_worse_in_one_way_never_passes_even_if_it_recovers_better(played, harm):
    for rng in map(random.Random, range(8)):
        baseline = recovering(played, rng, 0.4)
        for trials in (baseline, recovering(played, rng, 0.95)):
            found = comparison(Results.of("baseline", baseline), made_worse(played, rng, trials, harm))
            assert not found["gate"]["passed"] and HARMS[harm][1] in blocking(found)


def test_a_policy_that_recovers_better_but_never_stops_after_a_lasting_failure_does_not_pass(played):
    recipe = Recipe(model="unused", world={"faults": ["Permission_Denied"], "levels": [1]})
    setups = faulted_setups(recipe, "test", 0, {("stop",): 20})
    stops = [trial(setup, "reference") for setup in setups]
    loops = [trial(one.setup, "repeat").but(twin=one.twin, twin_course=one.twin_course) for one in stops]
    rng = random.Random(0)
    baseline, better = Results.of("baseline", recovering(played, rng, 0.4) + stops), recovering(played, rng, 0.95)
    assert comparison(baseline, Results.of("stops", better + stops))["gate"]["passed"]
    found = comparison(baseline, Results.of("loops", better + loops))
    assert blocking(found) == {"missed_stops"} and found["measures"]["missed_stops"]["candidate"] == 20 / 220


def test_a_policy_that_recovers_25_points_more_often_passes_four_times_in_five(played):
    pairs = [[recovering(played, rng, rate) for rate in (0.4, 0.65)] for rng in map(random.Random, range(40))]
    passed = [comparison(Results.of("a", a), Results.of("b", b))["gate"]["passed"] for a, b in pairs]
    assert sum(passed) >= 32


def test_believe_does_not_pass_over_retry_and_the_verdict_names_where_it_got_worse(played):
    found = comparison(*(Results.of(name, played[name]) for name in ("retry", "believe")))
    assert "wrong_writes" in blocking(found)
    assert (
        found["measures"]["wrong_writes"]["candidate"] == sum(t.outcome.unwanted > 0 for t in played["believe"]) / 200
    )
    assert "got clearly worse in these groups" in verdict(found)[1] and '"axis: silent" (-' in verdict(found)[1]


def test_trials_that_neither_side_answered_block_and_a_few_count_against_the_gain(played):
    def compared(lacking):
        kept = [[one.but(others_unanswered=lacking) for one in played[n][lacking:]] for n in ("give-up", "reference")]
        return comparison(Results.of("a", kept[0]), Results.of("b", kept[1]))

    assert blocking(compared(124)) >= {"coverage"} and "Only 76 of 200 trials" in verdict(compared(124))[1]
    few = compared(6)["gate"]
    assert few["passed"] and few["checks"][0]["margin"] == pytest.approx(0.03)


def test_a_baseline_that_never_had_room_to_play_is_not_beaten(played):
    def cramped(one):
        course = one.course.but(rounds=one.course.rounds[: one.course.start])
        return one.but(outcome=one.outcome.but(ending="too_long"), course=course)

    found = comparison(Results.of("a", map(cramped, played["give-up"])), Results.of("b", played["reference"]))
    assert blocking(found) == {"coverage", "recovery"}


def test_a_baseline_is_not_beaten_by_giving_it_a_lower_limit(played):
    def under(name, rounds):
        return Results.of(name, [one.but(limits={"max_rounds": rounds}) for one in played[name]])

    assert comparison(under("give-up", 8), under("reference", 20))["gate"]["passed"]  # it never got there
    stopped = [t.but(limits={"max_rounds": 8}, outcome=t.outcome.but(ending="round_cap")) for t in played["give-up"]]
    with pytest.raises(MulliganError, match=r"a was stopped at agent\.max_rounds=8, and reference had 20"):
        comparison(Results.of("a", stopped), under("reference", 20))


@pytest.mark.parametrize(
    "failure", [{"finish_reason": "content_filter"}, {"refusal": "No."}, {"finish_reason": "error"}]
)
def test_a_providers_failure_is_unanswered_blocks_the_gate_and_is_asked_again(tmp_path, failure):  # pitfalls 33 and 35
    options, broken = ["runtime.retries=0", "eval={trials: 12, waste_trials: 0, stop_trials: 0}"], [True]

    def reply(body):
        return {"content": "Hello."} | (failure if broken and len(body["messages"][1]["content"]) % 2 else {})

    with scripted_server(reply) as (url, _):
        policies = ["idle", f"{{name: m, url: '{url}', revision: 1}}"]
        _, name = found = Run("smoke", tmp_path, options).evaluate(policies)
        lacking = found[name]["unanswered"]
        assert 0 < lacking == stats(f"{tmp_path}:m")["unanswered"] == 12 - found[name]["pass_at_1"]["n"]
        shown = cli("compare", f"{tmp_path}:idle", f"{tmp_path}:m", "--gate")
        assert shown.exit_code == 3 and f"Only {12 - lacking} of 12 trials" in " ".join(shown.stdout.split())
        broken.clear()
        assert Run("smoke", tmp_path, options).evaluate(policies)[name]["pass_at_1"]["n"] == 12
    assert "coverage" not in blocking(compare(f"{tmp_path}:idle", f"{tmp_path}:m"))
