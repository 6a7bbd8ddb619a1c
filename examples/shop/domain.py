"""The shop's tools and tasks as an environment. `mulligan check domain.py` runs every task under every tool fault."""

from pathlib import Path

from mulligan import Service

HERE = Path(__file__).parent

# Functions in a .py file, the URL of an MCP server, or the command of one as a list.
SOURCE = HERE / "tools.py"

# Every write is repeated many times. Say sandbox=True only of a copy that may be reset and written to at will.
shop = Service("shop", SOURCE, sandbox=True)

ENVIRONMENT = shop.environment(
    HERE / "tasks.jsonl",
    # The agent is offered these, unless a task lists its own. Mulligan finds out which of them write by running them.
    tools=[
        "find_customer",
        "get_order",
        "get_card",
        "find_refund",
        "refund_order",
        "add_credit",
        "cancel_order",
        "send_receipt",
        "reship_order",
    ],
    reset=lambda task: shop.call("reset", seed=task.data),
    # A task is passed when this equals what the task's known-good calls leave, so it holds all that a write can change.
    snapshot=lambda: shop.call("dump"),
)
