"""CRM: accounts, deals and the people who own them."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import every, items, latest, lookup
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State, Value
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    companies = words(rng, "Acme Orion Delta Nova Apex Atlas Cedar Summit Harbor Vertex")
    names, regions = people(rng), words(rng, "north south east west central coastal")
    accounts, deals, reps = ids(rng, "A"), ids(rng, "D"), ids(rng, "S", 2 * ROWS)
    events = words(rng, "expo forum gala demo")
    fill(db, "accounts", company=companies, account=accounts, owner=reps[ROWS:], rep=[""] * ROWS, tier=["basic"] * ROWS)
    fill(db, "deals", company=companies, deal=deals, price=numbers(rng), stage=["new"] * ROWS, rep=[""] * ROWS)
    fill(db, "contacts", person=names, contact=ids(rng, "P"), account=accounts[::-1], domain=ids(rng, "web"))
    fill(db, "reps", region=regions * 2, rep=reps, free=[1] * 2 * ROWS)
    fill(db, "domains", company=companies, domain=[f"{name.lower()}.com" for name in companies], account=accounts)
    fill_groups(db, rng, "leads", "L", events)
    db.tables(notes="note account text", meetings="meeting contact rep", quotes="quote deal price", routed="rep lead")
    return {
        "company": companies[0],
        "person": names[0],
        "region": regions[0],
        "event": events[0],
        "tier": rng.choice(["gold", "silver", "premium", "partner"]),
        "stage": rng.choice(["won", "proposal", "review", "qualified"]),
        "text": rng.choice(["renewal", "upsell", "at risk", "call back"]),
    }


get_account = lookup(
    "get_account(company) -> account",
    "accounts",
    "Find a company's account.",
    says="the account of {company}",
    echo=True,
)
get_domain = lookup("get_domain(company) -> domain", "domains", "Find a company's web domain.")
search_registry = lookup("search_registry(domain) -> account", "domains", "Find a domain's account.")
get_deal = lookup("get_deal(company) -> deal", "deals", "Find a company's open deal.", says="the deal of {company}")
get_price = lookup(
    "get_price(company) -> price",
    "deals",
    "Find a company's agreed price.",
    says="the agreed price of {company}",
    unit=("usd", "pesos", 18),
)
get_contact = lookup(
    "get_contact(person) -> contact", "contacts", "Find a person.", says="the contact of {person}", echo=True
)
search_people = lookup("search_people(person) -> contact", "contacts", "Find a person in the index.", echo=True)


@tool("rep", says="a free rep of {region}", max_age=300)
def pick_rep(db: State, region: str) -> Value:
    """Find a region's free sales rep."""
    return db.read("reps", "rep", region=region, free=1)


get_owner = lookup(
    "get_owner(company) -> rep", "accounts.owner", "Find who owns a company's account.", says="the owner of {company}"
)
list_leads = items(
    "list_leads(event) -> leads", "leads", "List an event's leads.", says="the leads of {event}", counted=True
)


def _available(db: State, rep: str) -> str:
    if not db.read("reps", "free", rep=rep):
        raise Refusal(f"rep {rep} is fully booked")
    return rep


def _book_up(db: State, rep: str) -> None:
    db.update("reps", {"rep": rep}, free=0)
    db.sql("UPDATE accounts SET owner = (SELECT rep FROM reps WHERE free) WHERE owner = ?", rep)


@tool("revision", says="assign {account} to {rep}", writes="overwrite", race=_book_up)
def assign_account(db: State, account: str, rep: str) -> str:
    """Give an account to a rep."""
    return db.update("accounts", {"account": account}, rep=_available(db, rep))


@tool("revision", says="assign {deal} to {rep}", writes="overwrite")
def assign_deal(db: State, deal: str, rep: str) -> str:
    """Give a deal to a rep."""
    return db.update("deals", {"deal": deal}, rep=_available(db, rep))


@tool("revision", says="link {contact} to {account}", writes="overwrite")
def link_contact(db: State, contact: str, account: str) -> str:
    """Link a person to an account."""
    db.require("accounts", account=account)
    return db.update("contacts", {"contact": contact}, account=account)


@tool("change", says="move {account} to {tier}", writes="overwrite")
def set_tier(db: State, account: str, tier: str) -> str:
    """Set an account's tier."""
    return db.update("accounts", {"account": account}, tier=tier)


@tool("change", says="move {deal} to {stage}", writes="overwrite")
def set_stage(db: State, deal: str, stage: str) -> str:
    """Set a deal's stage."""
    return db.update("deals", {"deal": deal}, stage=stage)


@tool("note", says="add the note {text!r} to {account}", writes="once")
def add_note(db: State, account: str, text: str) -> str:
    """Add a note."""
    db.require("accounts", account=account)
    return db.create("notes", "N", account=account, text=text)


find_meeting = latest("find_meeting(contact) -> meeting", "meetings", "Show the latest meeting.")


@tool("meeting", says="book a meeting for {contact} with {rep}", writes="once", probe=find_meeting, race=_book_up)
def book_meeting(db: State, contact: str, rep: str) -> str:
    """Book a meeting."""
    db.require("contacts", contact=contact)
    return db.create("meetings", "M", contact=contact, rep=_available(db, rep))


@tool("quote", says="send a quote at {price} for {deal}", writes="once", key=True)
def send_quote(db: State, deal: str, price: int) -> str:
    """Send a quote."""
    db.require("deals", deal=deal)
    return db.create("quotes", "Q", deal=deal, price=positive("price", price))


find_routed = every("find_routed(rep) -> routed", "routed.lead", "Show a rep's leads.")


@tool("routed", says="route {leads} to {rep}", writes="once", each="leads", probe=find_routed)
def route_leads(db: State, rep: str, leads: list[str]) -> list[str]:
    """Queue each lead for a rep."""
    return add_items(db, "routed", _available(db, rep), leads, among="leads")


_ACCOUNT = (get_account, [get_domain, search_registry])
_CONTACT = (get_contact, search_people)

DOMAIN = Domain(
    "crm",
    populate,
    [
        Workflow(
            "route_account",
            "train",
            [_ACCOUNT, pick_rep, assign_account],
            "Assign the account of {company} to a free rep of region {region}.",
            "{company} moved to region {region}. Assign its account to a rep there.",
        ),
        Workflow(
            "book_intro",
            "train",
            [_CONTACT, pick_rep, book_meeting],
            "Book a meeting for {person} with a free rep of region {region}.",
            "{person} wants to meet a rep of region {region}. Book it.",
        ),
        Workflow(
            "attach_contact",
            "train",
            [_CONTACT, _ACCOUNT, link_contact],
            "Link {person} to the account of {company}.",
            "{person} now works at {company}. Link the contact to the account.",
        ),
        Workflow(
            "upgrade_account",
            "train",
            [get_account, set_tier, add_note],
            "Set the account of {company} to tier {tier} and add the note '{text}'.",
            "{company} is now on tier {tier}. Update the account and note '{text}'.",
        ),
        Workflow(
            "quote_deal",
            "train",
            [get_deal, get_price, send_quote],
            "Send a quote for the deal of {company} at its agreed price.",
            "{company} has agreed a price. Quote it for their open deal.",
        ),
        Workflow(
            "route_event_leads",
            "train",
            [list_leads, pick_rep, route_leads],
            "Route the leads of event {event} to a free rep of region {region}.",
            "Event {event} is over. A rep of region {region} should get its leads.",
        ),
        Workflow(
            "hand_deal_to_owner",
            "train",
            [get_deal, get_owner, assign_deal],
            "Assign the deal of {company} to its account owner.",
            "The deal of {company} has stalled. Give it to the account owner.",
        ),
        Workflow(
            "advance_deal",
            "train",
            [get_deal, get_price, send_quote, set_stage],
            "Send {company} a quote at the agreed price, and set its deal to stage {stage}.",
            "The deal of {company} has reached stage {stage}. Record that, and quote the agreed price.",
        ),
        Workflow(
            "meet_owner",
            "validation",
            [get_contact, get_owner, book_meeting],
            "Book a meeting for {person} with the owner of {company}.",
            "{person} wants to meet the owner of {company}. Book it.",
        ),
        Workflow(
            "leads_to_owner",
            "validation",
            [list_leads, get_owner, route_leads],
            "Route the leads of event {event} to the owner of {company}.",
            "{company} sponsored event {event}. The owner of that company should get the leads.",
        ),
        Workflow(
            "route_deal",
            "test",
            [get_deal, pick_rep, assign_deal],
            "Assign the deal of {company} to a free rep of region {region}.",
            "{company} is buying in region {region}. Assign its deal to a rep there.",
        ),
        Workflow(
            "onboard_contact",
            "test",
            [_CONTACT, _ACCOUNT, link_contact, add_note],
            "Link {person} to the account of {company} and add the note '{text}'.",
            "{person} joined {company}. Link the contact, and note '{text}' on the account.",
        ),
    ],
)
