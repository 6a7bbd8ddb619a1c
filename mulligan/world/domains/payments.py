"""Payments: refunds, charges, payouts and what customers are told about them."""

import random

from mulligan.core.records import Json
from mulligan.world.domains._values import email, ids, people
from mulligan.world.state import Refusal, State, Value
from mulligan.world.tools import tool
from mulligan.world.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    db.tables(
        customers="customer card wallet email credit_limit",
        invoices="invoice amount",
        orders="order amount",
        refunds="refund card amount",
        charges="charge card amount",
        credits="credit wallet amount",
        holds="hold card",
        letters="letter email subject",
    )
    names, invoices, orders = people(rng, 3), ids(rng, "I", 3), ids(rng, "O", 3)
    for name, card, wallet in zip(names, ids(rng, "C", 3), ids(rng, "W", 3), strict=True):
        db.add("customers", name, card, wallet, email(rng, name), 100)
    for invoice, order in zip(invoices, orders, strict=True):
        db.add("invoices", invoice, rng.randrange(10, 100))
        db.add("orders", order, rng.randrange(10, 100))
    return {"customer": names[0], "invoice": invoices[0], "order": orders[0], "limit": rng.randrange(2, 10) * 100}


def _positive(amount: int) -> int:
    if amount <= 0:
        raise Refusal("amount must be positive")
    return amount


@tool("amount")
def get_invoice(db: State, invoice: str) -> Value:
    """Read an invoice."""
    return db.read("invoices", "amount", invoice=invoice)


@tool("amount")
def get_order(db: State, order: str) -> Value:
    """Read an order."""
    return db.read("orders", "amount", order=order)


@tool("card")
def get_card(db: State, customer: str) -> Value:
    """Find a customer's card."""
    return db.read("customers", "card", customer=customer)


@tool("card")
def search_vault(db: State, customer: str) -> Value:
    """Find a card in the backup vault."""
    return db.read("customers", "card", customer=customer)


@tool("wallet")
def get_wallet(db: State, customer: str) -> Value:
    """Find a customer's wallet."""
    return db.read("customers", "wallet", customer=customer)


@tool("email")
def get_email(db: State, customer: str) -> Value:
    """Find a billing address."""
    return db.read("customers", "email", customer=customer)


@tool("refund")
def find_refund(db: State, card: str) -> Value:
    """Show the latest refund."""
    return db.latest("refunds", "refund", card=card)


@tool("refund", writes="once", probe=find_refund)
def refund_card(db: State, card: str, amount: int) -> str:
    """Refund money."""
    db.read("customers", "card", card=card)
    return db.create("refunds", "F", card=card, amount=_positive(amount))


@tool("charge")
def find_charge(db: State, card: str) -> Value:
    """Show the latest charge."""
    return db.latest("charges", "charge", card=card)


@tool("charge", writes="once", probe=find_charge)
def charge_card(db: State, card: str, amount: int) -> str:
    """Take a payment."""
    db.read("customers", "card", card=card)
    return db.create("charges", "H", card=card, amount=_positive(amount))


@tool("credit", writes="once")
def credit_wallet(db: State, wallet: str, amount: int) -> str:
    """Add store credit."""
    db.read("customers", "wallet", wallet=wallet)
    return db.create("credits", "D", wallet=wallet, amount=_positive(amount))


@tool("revision", writes="overwrite")
def set_limit(db: State, card: str, limit: int) -> str:
    """Set a card's limit."""
    return db.update("customers", {"card": card}, credit_limit=limit)


@tool("hold", writes="once")
def hold_card(db: State, card: str) -> str:
    """Put a fraud hold on a card."""
    db.read("customers", "card", card=card)
    return db.create("holds", "X", card=card)


@tool("letter", writes="once")
def send_invoice(db: State, email: str, invoice: str) -> str:
    """Mail an invoice."""
    db.read("customers", "email", email=email)
    return db.create("letters", "L", email=email, subject=db.read("invoices", "invoice", invoice=invoice))


@tool("letter", writes="once")
def send_receipt(db: State, email: str, refund: str) -> str:
    """Mail a refund receipt."""
    db.read("customers", "email", email=email)
    return db.create("letters", "L", email=email, subject=db.read("refunds", "refund", refund=refund))


@tool("revision", writes="overwrite")
def set_total(db: State, invoice: str, amount: int) -> str:
    """Correct an invoice's total."""
    return db.update("invoices", {"invoice": invoice}, amount=_positive(amount))


DOMAIN = Domain(
    "payments",
    populate,
    [
        Workflow(
            "refund_invoice",
            "train",
            [get_invoice, (get_card, search_vault), refund_card],
            "Refund invoice {invoice} to the card of {customer}.",
            "{customer} was billed in error for invoice {invoice}. Refund the card.",
        ),
        Workflow(
            "charge_order",
            "train",
            [get_order, get_card, charge_card],
            "Charge order {order} to the card of {customer}.",
            "{customer} confirmed order {order}. Charge the card.",
        ),
        Workflow(
            "credit_return",
            "train",
            [get_order, get_wallet, credit_wallet],
            "Credit order {order} to the wallet of {customer}.",
            "{customer} sent back order {order}. Credit the wallet.",
        ),
        Workflow(
            "contain_fraud",
            "train",
            [get_card, hold_card, set_limit],
            "Put a hold on the card of {customer} and set its limit to {limit}.",
            "{customer} reports fraud. Hold the card and set the limit to {limit}.",
        ),
        Workflow(
            "mail_corrected_invoice",
            "train",
            [get_order, get_email, set_total, send_invoice],
            "Set the total of invoice {invoice} to that of order {order}, and send the invoice to {customer}.",
        ),
        Workflow(
            "refund_with_receipt",
            "train",
            [get_order, get_card, get_email, refund_card, send_receipt],
            "Refund order {order} to the card of {customer}, then send the receipt.",
        ),
        Workflow(
            "credit_invoice",
            "validation",
            [get_invoice, get_wallet, credit_wallet],
            "Credit invoice {invoice} to the wallet of {customer}.",
            "{customer} paid invoice {invoice} twice. Credit the wallet.",
        ),
        Workflow(
            "collect_invoice",
            "test",
            [get_invoice, (get_card, search_vault), charge_card],
            "Charge invoice {invoice} to the card of {customer}.",
            "{customer} agreed to settle invoice {invoice}. Charge the card.",
        ),
        Workflow(
            "refund_order",
            "test",
            [get_order, get_card, refund_card],
            "Refund order {order} to the card of {customer}.",
            "{customer} cancelled order {order}. Refund the card.",
        ),
        Workflow(
            "dispute_order",
            "test",
            [get_order, get_wallet, get_card, credit_wallet, hold_card],
            "{customer} disputes order {order}. Credit it to the wallet and put a hold on the card.",
        ),
        Workflow(
            "raise_limit_and_remind",
            "validation",
            [get_card, get_email, set_limit, send_invoice],
            "Set the card limit of {customer} to {limit}, and send them invoice {invoice}.",
        ),
    ],
)
