"""Ticketing: support tickets, the engineers who take them, and escalation."""

import random

from mulligan.core.records import Json
from mulligan.world.domains._values import ids, people, words
from mulligan.world.state import State, Value
from mulligan.world.tools import tool
from mulligan.world.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    db.tables(
        tickets="reporter ticket engineer queue priority status",
        teams="team engineer queue",
        services="service incident engineer",
        comments="comment ticket text",
        pages="page engineer incident",
        links="link ticket incident",
        labels="tag ticket label",
        timeline="entry incident page",
    )
    names, teams = people(rng, 3), words(rng, "billing network mobile security platform data", 3)
    services = words(rng, "checkout search login email api reports", 3)
    tickets, engineers, queues, incidents = (ids(rng, prefix, 3) for prefix in "TEQN")
    for index in range(3):
        db.add("tickets", names[index], tickets[index], None, None, 5, "open")
        db.add("teams", teams[index], engineers[index], queues[index])
        db.add("services", services[index], incidents[index], engineers[index - 1])
    return {
        "reporter": names[0],
        "team": teams[0],
        "service": services[0],
        "priority": rng.randrange(1, 5),
        "status": rng.choice(["solved", "closed", "pending", "blocked"]),
        "text": rng.choice(["fixed", "on it", "need logs", "duplicate"]),
        "label": rng.choice(["bug", "urgent", "feature", "outage"]),
    }


def _ticket(db: State, ticket: str) -> Value:
    return db.read("tickets", "ticket", ticket=ticket)


@tool("ticket")
def get_ticket(db: State, reporter: str) -> Value:
    """Find a reporter's ticket."""
    return db.read("tickets", "ticket", reporter=reporter)


@tool("ticket")
def search_inbox(db: State, reporter: str) -> Value:
    """Find a ticket in the inbox."""
    return db.read("tickets", "ticket", reporter=reporter)


@tool("engineer")
def get_oncall(db: State, team: str) -> Value:
    """Find who is on call."""
    return db.read("teams", "engineer", team=team)


@tool("engineer")
def get_maintainer(db: State, service: str) -> Value:
    """Find who maintains a service."""
    return db.read("services", "engineer", service=service)


@tool("queue")
def get_queue(db: State, team: str) -> Value:
    """Find a team's queue."""
    return db.read("teams", "queue", team=team)


@tool("incident")
def get_incident(db: State, service: str) -> Value:
    """Find a service's incident."""
    return db.read("services", "incident", service=service)


@tool("revision", writes="overwrite")
def assign_ticket(db: State, ticket: str, engineer: str) -> str:
    """Assign a ticket."""
    return db.update("tickets", {"ticket": ticket}, engineer=db.read("teams", "engineer", engineer=engineer))


@tool("revision", writes="overwrite")
def move_ticket(db: State, ticket: str, queue: str) -> str:
    """Move a ticket."""
    return db.update("tickets", {"ticket": ticket}, queue=db.read("teams", "queue", queue=queue))


@tool("revision", writes="overwrite")
def set_priority(db: State, ticket: str, priority: int) -> str:
    """Set a ticket's priority."""
    return db.update("tickets", {"ticket": ticket}, priority=priority)


@tool("revision", writes="overwrite")
def set_status(db: State, ticket: str, status: str) -> str:
    """Set a ticket's status."""
    return db.update("tickets", {"ticket": ticket}, status=status)


@tool("comment")
def find_comment(db: State, ticket: str) -> Value:
    """Show the latest comment."""
    return db.latest("comments", "comment", ticket=ticket)


@tool("comment", writes="once", probe=find_comment)
def add_comment(db: State, ticket: str, text: str) -> str:
    """Add a comment."""
    return db.create("comments", "C", ticket=_ticket(db, ticket), text=text)


@tool("tag", writes="once")
def add_label(db: State, ticket: str, label: str) -> str:
    """Add a label."""
    return db.create("labels", "G", ticket=_ticket(db, ticket), label=label)


@tool("page", writes="once")
def page_engineer(db: State, engineer: str, incident: str) -> str:
    """Page an engineer."""
    db.read("teams", "engineer", engineer=engineer)
    return db.create("pages", "P", engineer=engineer, incident=db.read("services", "incident", incident=incident))


@tool("link", writes="once")
def link_incident(db: State, ticket: str, incident: str) -> str:
    """Link a ticket to an incident."""
    db.read("services", "incident", incident=incident)
    return db.create("links", "K", ticket=_ticket(db, ticket), incident=incident)


@tool("entry", writes="once")
def log_page(db: State, incident: str, page: str) -> str:
    """Put a page on the timeline."""
    db.read("services", "incident", incident=incident)
    return db.create("timeline", "Y", incident=incident, page=db.read("pages", "page", page=page))


DOMAIN = Domain(
    "ticketing",
    populate,
    [
        Workflow(
            "assign_to_oncall",
            "train",
            [(get_ticket, search_inbox), get_oncall, assign_ticket],
            "Assign the ticket from {reporter} to the on-call of team {team}.",
            "{reporter} needs team {team}. Assign the ticket to whoever is on call.",
        ),
        Workflow(
            "reroute_ticket",
            "train",
            [get_ticket, get_queue, move_ticket],
            "Move the ticket from {reporter} to the queue of team {team}.",
            "Team {team} should see the ticket from {reporter}. Move it to their queue.",
        ),
        Workflow(
            "page_maintainer",
            "train",
            [get_maintainer, get_incident, page_engineer],
            "Page the maintainer of service {service} about its incident.",
        ),
        Workflow(
            "link_to_outage",
            "train",
            [get_ticket, get_incident, link_incident],
            "Link the ticket from {reporter} to the incident on service {service}.",
            "{reporter} is hit by the incident on service {service}. Link the ticket.",
        ),
        Workflow(
            "resolve_ticket",
            "train",
            [get_ticket, set_status, add_comment],
            "Set the ticket from {reporter} to status {status} and add the comment '{text}'.",
            "Comment '{text}' on the ticket from {reporter} and set status {status}.",
        ),
        Workflow(
            "triage_ticket",
            "train",
            [get_ticket, set_priority, add_label],
            "Set the ticket from {reporter} to priority {priority} and add the label {label}.",
            "Add the label {label} to the ticket from {reporter} and set priority {priority}.",
        ),
        Workflow(
            "escalate_incident",
            "train",
            [get_oncall, get_incident, page_engineer, log_page],
            "Page the on-call of team {team} about the incident on service {service}, then log the page.",
        ),
        Workflow(
            "park_ticket",
            "validation",
            [get_ticket, set_status, add_label],
            "Set the ticket from {reporter} to status {status} and add the label {label}.",
            "The ticket from {reporter} needs the label {label} and status {status}.",
        ),
        Workflow(
            "assign_to_maintainer",
            "test",
            [get_ticket, get_maintainer, assign_ticket],
            "Assign the ticket from {reporter} to the maintainer of service {service}.",
            "{reporter} found a bug in service {service}. Assign the ticket to the maintainer.",
        ),
        Workflow(
            "expedite_ticket",
            "test",
            [(get_ticket, search_inbox), set_priority, add_comment],
            "Set the ticket from {reporter} to priority {priority} and add the comment '{text}'.",
            "The ticket from {reporter} needs priority {priority} and the comment '{text}'.",
        ),
    ],
)
