"""The shop's tools as a domain. `mulligan check domain.py` proves it sound."""

from pathlib import Path

from mulligan import Service, Workflow

HERE = Path(__file__).parent

# Functions in a .py file, the URL of an MCP server, or the command of one as a list.
SOURCE = HERE / "tools.py"

# Every write is repeated many times. Say sandbox=True only of a copy that may be reset and written to at will.
shop = Service("shop", SOURCE, sandbox=True)

customer = shop.tool("find_customer", "customer", writes="no", says="the customer with {email}")
order = shop.tool("get_order", "order", writes="no", says="the order of {customer}")
card = shop.tool("get_card", "card", writes="no", says="the card of {customer}", echo=True)
refunded = shop.tool("find_refund", "refund", writes="no")
refund = shop.tool("refund_order", "refund", writes="once", probe=refunded, says="refund {order} to {card}")
credit = shop.tool("add_credit", "credit", writes="once", says="credit {amount} to {customer}")
cancel = shop.tool("cancel_order", "cancellation", writes="overwrite", says="cancel {order}")
receipt = shop.tool("send_receipt", "receipt", writes="once", says="send the receipt for {order}")


def no_order_is_refunded_twice(values):
    orders = [row["order"] for row in shop.call("dump")["refunds"]]
    return len(orders) == len(set(orders))


DOMAIN = shop.domain(
    [
        Workflow("refund", "train", [customer, order, card, refund], "Refund the order of {email}."),
        Workflow("credit", "train", [customer, credit], "Give {email} a credit of {amount}."),
        Workflow("cancel", "train", [customer, order, cancel], "Cancel the order of {email}."),
        Workflow("receipt", "train", [customer, order, receipt], "Send {email} the receipt."),
        # Held-out workflows ask for two writes, so these do too: trained on single writes, a model stops at one.
        Workflow(
            "goodwill",
            "train",
            [customer, order, card, refund, credit],
            "Refund the order of {email}, and give a credit of {amount}.",
        ),
        Workflow(
            "closing",
            "train",
            [customer, order, cancel, receipt],
            "Cancel the order of {email}, and send the receipt.",
        ),
        Workflow(
            "amends",
            "validation",
            [customer, order, cancel, credit],
            "Cancel the order of {email}, and give a credit of {amount}.",
        ),
        Workflow(
            "thanks",
            "validation",
            [customer, order, receipt, credit],
            "Send {email} the receipt, and give a credit of {amount}.",
        ),
        Workflow(
            "undo", "test", [customer, order, card, cancel, refund], "Cancel the order of {email}, and refund it."
        ),
        Workflow(
            "proof",
            "test",
            [customer, order, card, refund, receipt],
            "Refund the order of {email}, and send the receipt.",
        ),
    ],
    reset=lambda seed: shop.call("reset", seed=seed),
    snapshot=lambda: shop.call("dump"),
    check=no_order_is_refunded_twice,
)
