"""The page in Chromium: a link shows what its sender saw, and a list matches what is shown."""

import re
import shutil

import pytest
from playwright.sync_api import expect
from support import FP32, cli, lines

from mulligan import Run, compare, write_report

pytestmark = pytest.mark.slow


def trials_of(out, policy):
    return {f"trial-{trial['id']}": trial for trial in lines(out / "eval" / policy / "trials.jsonl")}


def listed(page):
    return dict(page.locator("#case option").evaluate_all("all => all.map(one => [one.value, one.text])"))


def test_a_link_to_the_first_case_outlives_a_new_default_pair_and_a_new_first_set(scripted, tmp_path, opened):
    out = shutil.copytree(scripted[0], tmp_path / "run")
    page = opened(write_report(out))
    page.click("nav a[href='#episodes']")
    expect(page).to_have_url(re.compile("case=trial-"))
    expect(page.locator("#sides h3")).to_have_count(2)
    address, seen = "#" + page.url.partition("#")[2], page.locator("#sides").inner_text()
    assert page.get_attribute("#case-link", "href") == address
    Run("smoke", out, ["eval={trials: 2, waste_trials: 0, stop_trials: 0}"]).evaluate(["idle", "give-up"])
    opened(write_report(out, baseline="idle", candidate="give-up"))
    expect(page.locator("#sides h3")).to_contain_text(["idle", "give-up"])
    opened(out / "report.html", address)
    expect(page.locator("#sides")).to_have_text(seen, use_inner_text=True)
    expect(page.locator("#episodes-lacking")).to_be_hidden()


def test_a_link_says_what_the_report_lacks_and_opens_no_other_case(scripted, opened):
    page = opened(scripted[1], "#at=episodes&case=trial-gone")
    expect(page.locator("#episodes-lacking")).to_contain_text('the trial "trial-gone", which this report does not')
    expect(page.locator("#sides article")).to_have_count(0)
    assert page.url.endswith("case=trial-gone")
    page.select_option("#case", index=1)
    expect(page.locator("#sides article")).to_have_count(2)
    expect(page.locator("#episodes-lacking")).to_be_hidden()
    opened(scripted[1], "#at=episodes&left=dpo&group=fault:Gone&sort=sft")
    expect(page.locator("#episodes-lacking")).to_contain_text('the policy "dpo" and the group "fault:Gone"')
    expect(page.locator("#heat-lacking")).to_contain_text('the policy "sft"')


def test_a_link_opens_its_case_even_if_the_filters_no_longer_list_it(scripted, opened):
    passed = next(name for name, trial in trials_of(scripted[0], "retry").items() if trial["outcome"]["passed"])
    page = opened(scripted[1], f"#at=episodes&outcome=00&case={passed}")
    expect(page.locator("#unlisted")).to_be_visible()
    expect(page.locator("#sides h3")).to_have_text(["retry passed", "reference passed"])
    page.click("#unfilter")
    expect(page.locator("#case")).to_have_value(passed)
    expect(page.locator("#unlisted")).to_be_hidden()


def test_a_policy_never_stands_beside_itself_and_an_outcome_keeps_its_meaning(scripted, opened):
    failed = {name for name, trial in trials_of(scripted[0], "retry").items() if not trial["outcome"]["passed"]}
    for view in ("right=retry&outcome=10", "left=retry&right=retry&outcome=10"):
        page = opened(scripted[1], f"#at=episodes&{view}")
        expect(page.locator("#sides h3")).to_have_text(["reference passed", "retry failed"])
        assert listed(page).keys() == failed
    page.select_option("#right", "reference")
    expect(page.locator("#sides h3")).to_have_text(["retry failed", "reference passed"])
    expect(page.locator("#outcome option:checked")).to_have_text(f"only reference passes ({len(failed)})")


def test_a_policy_that_is_alone_is_shown_once(tmp_path, opened):
    Run("smoke", tmp_path, ["eval={trials: 2, waste_trials: 0, stop_trials: 0}"]).evaluate(["idle"])
    page = opened(write_report(tmp_path))
    expect(page.locator("#sides h3")).to_have_text(["idle failed"])
    expect(page.locator("#left")).to_be_hidden()
    expect(page.locator("#outcome option")).to_have_text(["any (2)", "it fails (2)", "it passes (0)"])
    expect(page.locator("header")).to_contain_text("Run mulligan eval with a --policy for each")


@pytest.mark.parametrize(
    ("episode", "passed"),
    [
        ("With the fault", lambda trial: trial["outcome"]["passed"]),
        ("Without a fault", lambda trial: trial["twin"]["passed"]),
        ("Drill", lambda trial: trial["avoided"]),
    ],
)
def test_the_list_and_the_outcomes_are_of_the_episode_that_is_open(scripted, opened, episode, passed):
    wanted = {name: passed(trial) for name, trial in trials_of(scripted[0], "retry").items()}
    page = opened(scripted[1], f"#at=episodes&episode={episode}")
    expect(page.locator("#sides article")).to_have_count(2)
    assert {name: text.startswith("pass |") for name, text in listed(page).items()} == {
        name: well for name, well in wanted.items() if well is not None
    }
    expect(page.locator("#outcome")).to_contain_text(f"only reference passes ({[*wanted.values()].count(False)})")


def test_a_figure_where_both_pass_leads_to_just_the_episodes_that_it_counts(scripted, opened):
    out, report = scripted
    page, compared = opened(report), compare(f"{out}:retry", f"{out}:reference")
    n = {check["check"]: check["n"] for check in compared["gate"]["checks"]}
    page.locator("#table-gate tr", has_text="Tool calls per episode").locator("a").first.click()
    expect(page.locator("#behind")).to_contain_text(f"is taken over {n['calls']} episodes of")
    assert all(text.startswith("pass | pass") for text in listed(page).values())
    only_the_twin = next(name for name, one in trials_of(out, "retry").items() if not one["outcome"]["passed"])
    page.select_option("#case", only_the_twin)
    expect(page.locator("#sides h4")).to_have_text(["Without a fault"])
    page.locator("#table-gate tr", has_text="needs a repair").locator("a").first.click()
    expect(page.locator("#behind")).to_contain_text(f"is taken over {n['recovery']} trials")
    page.get_by_text("Paired differences").click()
    page.locator("#table-contrasts tr", has_text="Round efficiency where both pass").locator("a").first.click()
    expect(page.locator("#behind")).to_contain_text(f"is taken over {compared['both_pass']['e5']['n']} trials")


def test_a_later_evaluation_keeps_the_chosen_candidate(smoke_copy, opened):
    assert cli("report", smoke_copy, "--candidate", "sft", "--baseline", "base").exit_code == 0
    Run("smoke", smoke_copy, [FP32]).evaluate(["idle"])
    page = opened(smoke_copy / "report.html")
    expect(page.locator("h1")).to_have_text("sft fails the gate against base")
    expect(page.locator("#verdict")).to_contain_text("chosen with mulligan report --baseline base --candidate sft")
    expect(page.locator("#table-headline th")).to_contain_text(["idle"])


def test_a_second_round_has_its_own_policies_curves_and_decisions(smoke, smoke_copy, opened):
    shutil.copytree(smoke, smoke_copy / "rounds/2")  # a later round is a run folder of its own there
    page = opened(write_report(smoke_copy))
    expect(page.locator("h1")).to_have_text("dpo@2 fails the gate against clean@2")
    expect(page.locator("#sides h3")).to_contain_text(["clean@2", "dpo@2"])
    expect(page.locator("figcaption")).to_contain_text(["dpo: loss", "dpo@2: loss"])
    expect(page.locator("#data > h3")).to_have_text(["Training round 1", "Training round 2"])
    page.select_option("#decision", page.locator("#decision option", has_text="round 2").last.get_attribute("value"))
    opened(smoke_copy / "report.html", "#" + page.url.partition("#")[2])
    expect(page.locator("#decision option:checked")).to_contain_text("round 2")
    opened(smoke_copy / "report.html", "#at=decisions&decision=decision-gone")
    expect(page.locator("#decisions-lacking")).to_contain_text('"decision-gone"')
    expect(page.locator("#candidates article")).to_have_count(0)
