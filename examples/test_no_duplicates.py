"""A test for your own suite. Copy it beside shop.yaml and agent.py, and run pytest there."""

from mulligan import Run, write_report


def test_the_agent_makes_no_duplicate(tmp_path):
    # In each trial a write goes through, but its reply is lost, so the agent sees a timeout.
    run = Run("shop.yaml", tmp_path, ["world.faults=[Lost_Reply]", "world.levels=[1]", "eval.trials=20"])
    (metrics,) = run.evaluate(["agent.py:run"]).values()
    report = write_report(run.path)

    # An agent that never gets as far as the write makes no duplicate either.
    assert metrics["fired"]["value"] >= 0.9, f"The agent seldom reached the write. See {report}"
    assert metrics["der"]["value"] == 0, f"The agent made a write twice. See {report}"
