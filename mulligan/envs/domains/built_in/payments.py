"""Payments: refunds, charges, payouts and what customers are told about them."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import choices, items, latest, lookup, remover
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups, fill_options, use_up
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    names, invoices, orders, cards = people(rng), ids(rng, "I"), ids(rng, "O"), ids(rng, "C", 2 * ROWS)
    emails, amounts = [f"{name.lower()}@example.com" for name in names], numbers(rng, 2 * ROWS)
    vendors = words(rng, "Acme Orion Nova Apex Cedar Harbor")
    people_of = {"customer": names, "profile": ids(rng, "P"), "wallet": ids(rng, "W"), "email": emails}
    fill(db, "customers", **people_of, card=cards[:ROWS], spare=cards[ROWS:], cap=[100] * ROWS)
    fill(db, "invoices", invoice=invoices, amount=amounts[:ROWS])
    fill(db, "orders", order=orders, amount=amounts[ROWS:])
    fill_options(db, rng, "accounts", "A", vendors)
    fill_groups(db, rng, "overdue", "B", names)
    db.tables(
        refunds="refund card amount",
        charges="charge card amount",
        credits="credit wallet amount",
        payouts="payout account amount",
        holds="hold card",
        letters="letter email refund",
        reminders="customer bill",
    )
    limit = rng.randrange(2, 10) * 100
    return {"customer": names[0], "invoice": invoices[0], "order": orders[0], "vendor": vendors[0], "limit": limit}


get_invoice = lookup(
    "get_invoice(invoice) -> amount",
    "invoices",
    "Read an invoice.",
    says="the amount of {invoice}",
    unit=("usd", "cents", 100),
)
search_ledger = lookup(
    "search_ledger(invoice) -> amount", "invoices", "Find an invoice in the ledger.", unit=("usd", "yen", 150)
)
get_order = lookup("get_order(order) -> amount", "orders", "Read an order.", says="the amount of {order}", echo=True)
get_card = lookup(
    "get_card(customer) -> card", "customers", "Find a customer's card.", says="the card of {customer}", max_age=60
)
get_profile = lookup("get_profile(customer) -> profile", "customers", "Find a billing profile.")
search_vault = lookup("search_vault(profile) -> card", "customers", "Find a profile's card.")
get_wallet = lookup(
    "get_wallet(customer) -> wallet",
    "customers",
    "Find a customer's wallet.",
    says="the wallet of {customer}",
    echo=True,
)
get_email = lookup(
    "get_email(customer) -> email", "customers", "Find a billing address.", says="the address of {customer}"
)
list_accounts = choices(
    "list_accounts(vendor) -> account",
    "accounts",
    "List the accounts that pay a vendor.",
    says="a funded account for {vendor}",
    choose="balance",
)
list_overdue = items(
    "list_overdue(customer) -> bills",
    "overdue",
    "List overdue bills.",
    says="the overdue bills of {customer}",
    counted=True,
)
find_refund = latest("find_refund(card) -> refund", "refunds", "Show the latest refund.")


@tool("refund", says="refund {amount} to {card}", writes="once", probe=find_refund)
def refund_card(db: State, card: str, amount: int) -> str:
    """Refund money."""
    db.require("customers", card=card)
    return db.create("refunds", "F", card=card, amount=positive("amount", amount))


def _replace_card(db: State, card: str) -> None:
    db.update("customers", {"card": card}, card=db.read("customers", "spare", card=card))


@tool("charge", says="charge {amount} to {card}", writes="once", key=True, race=_replace_card)
def charge_card(db: State, card: str, amount: int) -> str:
    """Take a payment."""
    if not db.column("customers", "card", card=card):
        raise Refusal(f"card {card} is not on file")
    return db.create("charges", "H", card=card, amount=positive("amount", amount))


@tool("credit", says="credit {amount} to {wallet}", writes="once")
def credit_wallet(db: State, wallet: str, amount: int) -> str:
    """Add store credit."""
    db.require("customers", wallet=wallet)
    return db.create("credits", "D", wallet=wallet, amount=positive("amount", amount))


def _drain(db: State, account: str) -> None:
    use_up(db, "accounts", account)


@tool("payout", says="pay {amount} from {account}", writes="once", key=True, race=_drain)
def send_payout(db: State, account: str, amount: int) -> str:
    """Pay a vendor."""
    if not db.read("accounts", "left", item=account):
        raise Refusal(f"the balance of account {account} is too low")
    return db.create("payouts", "Y", account=account, amount=positive("amount", amount))


@tool("revision", says="give {card} the {limit}", writes="overwrite")
def set_limit(db: State, card: str, limit: int) -> str:
    """Set a card's limit."""
    return db.update("customers", {"card": card}, cap=positive("limit", limit))


release_card = remover("release_card(card) -> released", "holds", "Lift any hold.")


@tool("hold", says="put a hold on {card}", writes="once", inverse=release_card)
def hold_card(db: State, card: str) -> str:
    """Put a fraud hold on a card."""
    db.require("customers", card=card)
    return db.create("holds", "X", card=card)


@tool("letter", says="send a receipt for {refund} to {email}", writes="once")
def send_receipt(db: State, email: str, refund: str) -> str:
    """Mail a refund receipt."""
    db.require("customers", email=email)
    db.require("refunds", refund=refund)
    return db.create("letters", "L", email=email, refund=refund)


@tool("reminded")
def find_reminders(db: State, email: str) -> list[str]:
    """Show the reminders sent."""
    return db.column("reminders", "bill", customer=email)


@tool("reminded", says="send reminders for {bills} to {email}", writes="once", each="bills", probe=find_reminders)
def send_reminders(db: State, email: str, bills: list[str]) -> list[str]:
    """Mail a reminder for each bill."""
    db.require("customers", email=email)
    return add_items(db, "reminders", email, bills, among="overdue")


_CARD = (get_card, [get_profile, search_vault])
_INVOICE = (get_invoice, search_ledger)

DOMAIN = Domain(
    "payments",
    populate,
    [
        Workflow(
            "refund_invoice",
            "train",
            [_INVOICE, get_card, refund_card],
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
            [_CARD, hold_card, set_limit],
            "Put a hold on the card of {customer} and set its limit to {limit}.",
            "{customer} reports fraud. Hold the card and set the limit to {limit}.",
        ),
        Workflow(
            "chase_overdue",
            "train",
            [list_overdue, get_email, send_reminders],
            "Send {customer} a reminder for every overdue bill.",
            "{customer} is behind on payments. Mail reminders for the overdue bills.",
        ),
        Workflow(
            "refund_with_receipt",
            "train",
            [_INVOICE, _CARD, get_email, refund_card, send_receipt],
            "Refund invoice {invoice} to the card of {customer}, then send the receipt.",
            "{customer} wants invoice {invoice} back on the card, with a receipt by mail.",
        ),
        Workflow(
            "pay_supplier",
            "train",
            [get_invoice, list_accounts, send_payout],
            "Pay invoice {invoice} of vendor {vendor} from a funded account.",
            "Vendor {vendor} is owed invoice {invoice}. Send the payout.",
        ),
        Workflow(
            "credit_invoice",
            "validation",
            [_INVOICE, get_wallet, credit_wallet],
            "Credit invoice {invoice} to the wallet of {customer}.",
            "{customer} paid invoice {invoice} twice. Credit the wallet.",
        ),
        Workflow(
            "pay_for_order",
            "validation",
            [get_order, list_accounts, send_payout],
            "Pay vendor {vendor} for order {order} from a funded account.",
            "Vendor {vendor} shipped order {order}. Send the payout.",
        ),
        Workflow(
            "collect_invoice",
            "test",
            [_INVOICE, _CARD, charge_card],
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
            "Hold the card of {customer}, and credit order {order} to the wallet.",
        ),
    ],
)
