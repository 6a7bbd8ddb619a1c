import re
from collections import Counter
from itertools import islice

import pytest
from support import case, played, struck, until_fault, workflow_setup

from mulligan import check_domains
from mulligan.core.recipe import WorldSettings
from mulligan.core.taxonomy import FaultType
from mulligan.envs.catalog import scenarios_of, tasks_of
from mulligan.envs.domains.built_in import BUILT_IN
from mulligan.envs.domains.compiler import CompiledWorkflow
from mulligan.envs.domains.composer import compose
from mulligan.envs.domains.state import State, _connections, contents, forked
from mulligan.rollout.prefix import stage

SPLITS = ("train", "validation", "test")


def workflow_names(settings, split, composed=0):
    return [scenario.workflow for scenario in scenarios_of(settings, split, composed)]


def workflow_of(name):
    return tasks_of(name).workflow(name.partition("/")[2])


def compiled(setup):
    return CompiledWorkflow(tasks_of(setup.workflow).domain, workflow_of(setup.workflow), setup)


WRITTEN = {split: workflow_names(WorldSettings(), split) for split in SPLITS}


def test_eight_domains_of_which_two_are_test_only_and_every_topology_in_every_split():
    domains = {split: {name.split("/")[0] for name in names} for split, names in WRITTEN.items()}
    assert len(BUILT_IN) == len(domains["test"]) == 8
    assert domains["test"] - domains["train"] - domains["validation"] == {"database", "git"}
    assert sum(map(len, WRITTEN.values())) >= 48 and len(WRITTEN["test"]) >= 20
    for names in WRITTEN.values():
        assert {workflow_of(name).topology for name in names} == {"C1", "C2", "C3", "C4"}


def wave_of(step):
    return 1 + max(map(wave_of, step.producers.values()), default=0)


def test_each_written_workflow_writes_and_needs_facts_that_only_tools_supply():
    for name in (name for names in WRITTEN.values() for name in names):
        live = played(case(name), "reference")
        graph, workflow, end = live.view.reference_solver.graph, workflow_of(name), live.world.progress.node
        waves = max(map(wave_of, workflow.steps))
        assert live.outcome.passed and live.outcome.rounds == live.world.min_rounds == waves + 1, name
        assert graph.topology == workflow.topology, name
        assert contents(graph.sandbox._state(end).db) != contents(compiled(live.setup).start)
        assert graph.answers and not any(fact in live.view.solver.request for fact in graph.answers)


def test_the_written_workflows_of_a_domain_are_sound():
    report = check_domains(["payments"], seeds=1, composed=2)["payments"]
    assert (report["problems"], report["cannot_show"]) == ([], [])
    assert report["episodes"] > 500


@pytest.mark.slow
def test_every_built_in_domain_is_sound():
    report = check_domains(composed=6)
    assert len(report) == 8
    assert [problem for found in report.values() for problem in found["problems"]] == []


@pytest.mark.parametrize("domain", BUILT_IN.values(), ids=list(BUILT_IN))
def test_composed_workflows_are_new_valid_and_keep_the_splits_apart(domain):
    made = [workflow for split in SPLITS for workflow in compose(domain, split)]
    every = [*domain.workflows, *made]
    assert len(made) >= 15
    assert len({workflow.graph for workflow in every}) == len(every)
    trained = [workflow.graph for workflow in every if workflow.split == "train"]
    assert not any(held.graph <= graph for held in every if held.split != "train" for graph in trained)
    if domain.name in ("database", "git"):
        assert {workflow.split for workflow in made} == {"test"}
    for workflow in made:
        live = played(case(f"{domain.name}/{workflow.name}"), "reference")
        assert live.outcome.passed, workflow.name
        assert all(str(value) in live.view.solver.request for value in compiled(live.setup).given.values())


def test_a_composed_request_names_each_value_by_where_it_comes_from():
    name = "payments/composed:get_invoice+get_card+get_email+refund_card+send_receipt"
    assert workflow_of(name).requests[0] == (
        "Refund the amount of invoice {invoice} to the card of customer {customer}. "
        "Send a receipt for that refund to the address of customer {customer}."
    )


def test_the_recipe_picks_workflows_by_topology_and_adds_composed_ones():
    settings = WorldSettings(domains=["storage"], topologies=["C3"])
    names = workflow_names(settings, "train", composed=3)
    assert {workflow_of(name).topology for name in names} == {"C3"}
    assert sum("composed:" in name for name in names) == 3 < len(names)


def test_one_workflow_varies_its_request_values_tool_names_and_distractors():
    drawn = [workflow_setup("payments/refund_invoice", seed=n, vary_names=True, distractors=2) for n in range(60)]
    graphs = [stage(setup).view.reference_solver.graph for setup in drawn]
    assert len({graph.task.user for graph in graphs}) > 50
    assert len({graph.steps["get_card#1"].call.name for graph in graphs}) == 12
    assert len({frozenset(graph.context.names.values()) for graph in graphs}) > 10
    for graph in graphs:  # a description names its probe as this task does
        described = {tool["function"]["name"]: tool["function"]["description"] for tool in graph.task.tools}
        probe = re.search(r"Check with (\w+)", described[graph.steps["refund_card#1"].call.name])[1]
        assert graph.context.names[probe] == "find_refund"


@pytest.mark.parametrize("kind", ["Timeout_Error", "Lost_Reply", "Rate_Limit", "State_Refusal", "Parameter_Missing"])
def test_errors_come_in_every_dialect_so_no_prefix_marks_them(kind):
    texts = [r.text for s in struck(kind) for r in until_fault(s).rounds[-1].results if r.status != "ok"]
    dialects = Counter(re.match(r'Error: |HTTP \d+: |\{"status"|[A-Z]\w+: ', text)[0][:4] for text in texts)
    assert {"Erro", "HTTP", '{"st'} < dialects.keys()
    assert max(dialects.values()) < len(texts) / 2


@pytest.mark.parametrize("kind", [kind for kind in FaultType if kind.silent])
def test_a_silent_reply_has_the_fields_and_types_of_a_good_one(kind):
    for setup in islice(struck(kind), 20):
        wrong = until_fault(setup)
        good = played(setup.but(faults=()), "reference").rounds[len(wrong.rounds) - 1]
        assert wrong.rounds[-1].results != good.results
        shapes = [
            [re.sub(r'(": )(\[.*?\]|"[^"]*"|\d+)', r"\1", r.text) for r in round_.results]
            for round_ in (wrong.rounds[-1], good)
        ]
        assert shapes[0] == shapes[1]


def test_a_state_keeps_its_rows_while_few_connections_are_open():
    states = [State(seed) for seed in range(200)]
    for seed, state in enumerate(states[1:], 1):
        state.tables(rows="seed")
        state.add("rows", seed)
    assert len(_connections) <= 64 and contents(forked(states[0])) == {}
    assert [forked(state).read("rows", "seed") for state in states[1:]] == list(range(1, 200))
