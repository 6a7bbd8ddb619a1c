"""CRM: accounts, deals and the people who own them."""

import random

from mulligan.core.records import Json
from mulligan.world.domains._values import ids, people, words
from mulligan.world.state import State, Value
from mulligan.world.tools import tool
from mulligan.world.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    db.tables(
        accounts="company account deal rep tier",
        contacts="person contact account",
        reps="region rep",
        deals="deal stage rep",
        notes="note account text",
        meetings="meeting contact rep",
        quotes="quote deal discount",
        invites="invite meeting account",
    )
    companies = words(rng, "Acme Orion Delta Nova Apex Atlas Cedar Summit Harbor Vertex", 3)
    names, regions = people(rng, 3), words(rng, "north south east west central coastal", 3)
    accounts, deals, reps, contacts = (ids(rng, prefix, 3) for prefix in "ADSP")
    for index in range(3):
        db.add("accounts", companies[index], accounts[index], deals[index], reps[index - 1], "basic")
        db.add("contacts", names[index], contacts[index], None)
        db.add("reps", regions[index], reps[index])
        db.add("deals", deals[index], "new", None)
    return {
        "company": companies[0],
        "person": names[0],
        "region": regions[0],
        "tier": rng.choice(["gold", "silver", "premium", "partner"]),
        "stage": rng.choice(["won", "proposal", "review", "qualified"]),
        "text": rng.choice(["renewal", "upsell", "at risk", "call back"]),
        "discount": rng.choice([5, 10, 15, 20, 25]),
    }


@tool("account")
def get_account(db: State, company: str) -> Value:
    """Find a company's account."""
    return db.read("accounts", "account", company=company)


@tool("account")
def search_registry(db: State, company: str) -> Value:
    """Find an account in the registry."""
    return db.read("accounts", "account", company=company)


@tool("deal")
def get_deal(db: State, company: str) -> Value:
    """Find a company's open deal."""
    return db.read("accounts", "deal", company=company)


@tool("contact")
def get_contact(db: State, person: str) -> Value:
    """Find a person."""
    return db.read("contacts", "contact", person=person)


@tool("rep")
def get_rep(db: State, region: str) -> Value:
    """Find a region's sales rep."""
    return db.read("reps", "rep", region=region)


@tool("rep")
def get_owner(db: State, company: str) -> Value:
    """Find who owns a company's account."""
    return db.read("accounts", "rep", company=company)


@tool("revision", writes="overwrite")
def assign_account(db: State, account: str, rep: str) -> str:
    """Give an account to a rep."""
    return db.update("accounts", {"account": account}, rep=db.read("reps", "rep", rep=rep))


@tool("revision", writes="overwrite")
def assign_deal(db: State, deal: str, rep: str) -> str:
    """Give a deal to a rep."""
    return db.update("deals", {"deal": deal}, rep=db.read("reps", "rep", rep=rep))


@tool("revision", writes="overwrite")
def link_contact(db: State, contact: str, account: str) -> str:
    """Link a person to an account."""
    return db.update("contacts", {"contact": contact}, account=db.read("accounts", "account", account=account))


@tool("change", writes="overwrite")
def set_tier(db: State, account: str, tier: str) -> str:
    """Set an account's tier."""
    return db.update("accounts", {"account": account}, tier=tier)


@tool("revision", writes="overwrite")
def set_stage(db: State, deal: str, stage: str) -> str:
    """Set a deal's stage."""
    return db.update("deals", {"deal": deal}, stage=stage)


@tool("note", writes="once")
def add_note(db: State, account: str, text: str) -> str:
    """Add a note."""
    return db.create("notes", "N", account=db.read("accounts", "account", account=account), text=text)


@tool("meeting")
def find_meeting(db: State, contact: str) -> Value:
    """Show the latest meeting."""
    return db.latest("meetings", "meeting", contact=contact)


@tool("meeting", writes="once", probe=find_meeting)
def book_meeting(db: State, contact: str, rep: str) -> str:
    """Book a meeting."""
    db.read("contacts", "contact", contact=contact)
    return db.create("meetings", "M", contact=contact, rep=db.read("reps", "rep", rep=rep))


@tool("quote", writes="once")
def send_quote(db: State, deal: str, discount: int) -> str:
    """Send a quote."""
    return db.create("quotes", "Q", deal=db.read("deals", "deal", deal=deal), discount=discount)


@tool("invite", writes="once")
def invite_team(db: State, meeting: str, account: str) -> str:
    """Invite an account's team."""
    db.read("meetings", "meeting", meeting=meeting)
    return db.create("invites", "V", meeting=meeting, account=db.read("accounts", "account", account=account))


DOMAIN = Domain(
    "crm",
    populate,
    [
        Workflow(
            "route_account",
            "train",
            [(get_account, search_registry), get_rep, assign_account],
            "Assign the account of {company} to the rep for region {region}.",
            "{company} moved to region {region}. Assign its account to the rep there.",
        ),
        Workflow(
            "book_intro",
            "train",
            [get_contact, get_rep, book_meeting],
            "Book a meeting for {person} with the rep for region {region}.",
            "{person} wants to meet the rep for region {region}. Book it.",
        ),
        Workflow(
            "attach_contact",
            "train",
            [get_contact, get_account, link_contact],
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
            "advance_deal",
            "train",
            [get_deal, set_stage, send_quote],
            "Set the deal of {company} to stage {stage} and send a quote with discount {discount}.",
            "{company} gets discount {discount}. Send a quote and set the deal to stage {stage}.",
        ),
        Workflow(
            "hand_deal_to_owner",
            "train",
            [get_deal, get_owner, assign_deal],
            "Assign the deal of {company} to its account owner.",
        ),
        Workflow(
            "plan_kickoff",
            "train",
            [get_contact, get_owner, get_account, book_meeting, invite_team],
            "Book a meeting for {person} with the owner of {company}, then invite that account's team.",
        ),
        Workflow(
            "meet_owner",
            "validation",
            [get_contact, get_owner, book_meeting],
            "Book a meeting for {person} with the owner of {company}.",
            "{person} wants to meet the owner of {company}. Book it.",
        ),
        Workflow(
            "route_deal",
            "test",
            [get_deal, get_rep, assign_deal],
            "Assign the deal of {company} to the rep for region {region}.",
            "{company} is buying in region {region}. Assign its deal to the rep there.",
        ),
        Workflow(
            "promote_account",
            "test",
            [(get_account, search_registry), get_rep, assign_account, set_tier],
            "Set the account of {company} to tier {tier} and assign it to the rep for region {region}.",
        ),
        Workflow(
            "onboard_contact",
            "test",
            [get_contact, (get_account, search_registry), link_contact, add_note],
            "Link {person} to the account of {company} and add the note '{text}'.",
        ),
    ],
)
