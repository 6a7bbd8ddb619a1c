"""Ticketing: support tickets, the engineers who take them, and escalation."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import items, latest, lookup, remover
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    names, teams = people(rng), words(rng, "billing network mobile security platform data")
    services, engineers = words(rng, "checkout search login email api reports"), ids(rng, "E", 3 * ROWS)
    queues = ids(rng, "Q")
    fresh = {"engineer": [""] * ROWS, "queue": [""] * ROWS, "status": ["open"] * ROWS}
    fill(db, "tickets", reporter=names, ticket=ids(rng, "T"), **fresh, priority=[5] * ROWS, hours=[0] * ROWS)
    fill(
        db, "teams", team=teams, rota=ids(rng, "R"), queue=queues, oncall=engineers[:ROWS], backup=engineers[ROWS:-ROWS]
    )
    fill(db, "services", service=services, incident=ids(rng, "N"), engineer=engineers[-ROWS:], hours=numbers(rng))
    fill(db, "staff", engineer=engineers, away=[0] * len(engineers))
    fill_groups(db, rng, "reports", "U", services)
    db.tables(comments="comment ticket text", pages="page engineer incident", links="link ticket incident")
    db.tables(timeline="entry incident page", merges="incident report", labels="tag ticket label")
    return {
        "reporter": names[0],
        "team": teams[0],
        "service": services[0],
        "label": rng.choice(["bug", "urgent", "feature", "outage"]),
        "priority": rng.randrange(1, 5),
        "status": rng.choice(["solved", "closed", "pending", "blocked"]),
        "text": rng.choice(["fixed", "on it", "need logs", "duplicate"]),
    }


get_ticket = lookup(
    "get_ticket(reporter) -> ticket", "tickets", "Find a reporter's ticket.", says="the ticket of {reporter}", echo=True
)
search_inbox = lookup("search_inbox(reporter) -> ticket", "tickets", "Find a ticket in the inbox.", echo=True)
get_oncall = lookup(
    "get_oncall(team) -> engineer", "teams.oncall", "Find who is on call.", says="the on-call of {team}", max_age=30
)
get_rota = lookup("get_rota(team) -> rota", "teams", "Find a team's rota.")
get_shift = lookup("get_shift(rota) -> engineer", "teams.oncall", "Find who is on shift.")
get_maintainer = lookup(
    "get_maintainer(service) -> engineer",
    "services",
    "Find who maintains a service.",
    says="the maintainer of {service}",
)
get_queue = lookup("get_queue(team) -> queue", "teams", "Find a team's queue.", says="the queue of {team}")
get_incident = lookup(
    "get_incident(service) -> incident",
    "services",
    "Find a service's incident.",
    says="the incident of {service}",
    max_age=120,
)
get_sla = lookup(
    "get_sla(service) -> sla",
    "services.hours",
    "Find a service's time to fix.",
    says="the SLA of {service}",
    unit=("hours", "minutes", 60),
)
list_reports = items(
    "list_reports(service) -> reports",
    "reports",
    "List open bug reports.",
    says="the reports on {service}",
    counted=True,
)


def _on_duty(db: State, engineer: str) -> str:
    if db.read("staff", "away", engineer=engineer):
        raise Refusal(f"engineer {engineer} has gone off duty")
    return engineer


def _hand_over(db: State, engineer: str) -> None:
    db.update("staff", {"engineer": engineer}, away=1)
    db.sql("UPDATE teams SET oncall = backup WHERE oncall = ?", engineer)
    db.sql("UPDATE services SET engineer = (SELECT backup FROM teams) WHERE engineer = ?", engineer)


@tool("revision", says="assign {ticket} to {engineer}", writes="overwrite", race=_hand_over)
def assign_ticket(db: State, ticket: str, engineer: str) -> str:
    """Assign a ticket."""
    return db.update("tickets", {"ticket": ticket}, engineer=_on_duty(db, engineer))


@tool("revision", says="move {ticket} to {queue}", writes="overwrite")
def move_ticket(db: State, ticket: str, queue: str) -> str:
    """Move a ticket."""
    db.require("teams", queue=queue)
    return db.update("tickets", {"ticket": ticket}, queue=queue)


@tool("change", says="give {ticket} the {priority}", writes="overwrite")
def set_priority(db: State, ticket: str, priority: int) -> str:
    """Set a ticket's priority."""
    return db.update("tickets", {"ticket": ticket}, priority=positive("priority", priority))


@tool("change", says="give {ticket} the {status}", writes="overwrite")
def set_status(db: State, ticket: str, status: str) -> str:
    """Set a ticket's status."""
    return db.update("tickets", {"ticket": ticket}, status=status)


@tool("timer", says="make {ticket} due within {sla}", writes="overwrite")
def set_deadline(db: State, ticket: str, sla: int) -> str:
    """Set the hours left to fix."""
    return db.update("tickets", {"ticket": ticket}, hours=positive("sla", sla))


find_comment = latest("find_comment(ticket) -> comment", "comments", "Show the latest comment.")


@tool("comment", says="comment {text!r} on {ticket}", writes="once", probe=find_comment)
def add_comment(db: State, ticket: str, text: str) -> str:
    """Add a comment."""
    db.require("tickets", ticket=ticket)
    return db.create("comments", "C", ticket=ticket, text=text)


@tool("tag", says="add {label} to {ticket}", writes="once")
def add_label(db: State, ticket: str, label: str) -> str:
    """Add a label."""
    return db.create("labels", "G", ticket=db.read("tickets", "ticket", ticket=ticket), label=label)


@tool("page", says="page {engineer} about {incident}", writes="once", race=_hand_over)
def page_engineer(db: State, engineer: str, incident: str) -> str:
    """Page an engineer."""
    db.require("services", incident=incident)
    return db.create("pages", "P", engineer=_on_duty(db, engineer), incident=incident)


unlink_ticket = remover("unlink_ticket(ticket) -> unlinked", "links", "Remove a ticket's links.")


@tool("link", says="link {ticket} to {incident}", writes="once", inverse=unlink_ticket)
def link_ticket(db: State, ticket: str, incident: str) -> str:
    """Link a ticket to an incident."""
    db.require("services", incident=incident)
    return db.create("links", "K", ticket=db.read("tickets", "ticket", ticket=ticket), incident=incident)


@tool("entry", says="log {page} on {incident}", writes="once", key=True)
def log_page(db: State, incident: str, page: str) -> str:
    """Put a page on the timeline."""
    db.require("pages", page=page, incident=incident)
    return db.create("timeline", "Y", incident=incident, page=page)


split_incident = remover("split_incident(incident) -> split", "merges", "Take all merged reports out.")


@tool("merged", says="merge {reports} into {incident}", writes="once", each="reports", inverse=split_incident)
def merge_reports(db: State, incident: str, reports: list[str]) -> list[str]:
    """Merge each report into an incident."""
    db.require("services", incident=incident)
    return add_items(db, "merges", incident, reports, among="reports")


_TICKET = (get_ticket, search_inbox)
_ONCALL = (get_oncall, [get_rota, get_shift])

DOMAIN = Domain(
    "ticketing",
    populate,
    [
        Workflow(
            "assign_to_oncall",
            "train",
            [get_ticket, _ONCALL, assign_ticket],
            "Assign the ticket from {reporter} to the on-call of team {team}.",
            "{reporter} needs team {team}. Assign the ticket to whoever is on call.",
        ),
        Workflow(
            "start_the_clock",
            "train",
            [_TICKET, get_sla, set_deadline],
            "Set the deadline of the ticket from {reporter} to the SLA of service {service}.",
            "The ticket from {reporter} is about service {service}. Make it due within that SLA.",
        ),
        Workflow(
            "page_maintainer",
            "train",
            [get_maintainer, get_incident, page_engineer],
            "Page the maintainer of service {service} about its incident.",
            "Service {service} has an incident. Page its maintainer.",
        ),
        Workflow(
            "link_to_outage",
            "train",
            [get_ticket, get_incident, link_ticket],
            "Link the ticket from {reporter} to the incident on service {service}.",
            "{reporter} is hit by the incident on service {service}. Link the ticket.",
        ),
        Workflow(
            "resolve_ticket",
            "train",
            [_TICKET, set_status, add_comment],
            "Set the ticket from {reporter} to status {status} and add the comment '{text}'.",
            "Comment '{text}' on the ticket from {reporter} and set status {status}.",
        ),
        Workflow(
            "label_ticket",
            "train",
            [get_ticket, set_priority, add_label],
            "Set the ticket from {reporter} to priority {priority} and add the label {label}.",
            "Add the label {label} to the ticket from {reporter} and set priority {priority}.",
        ),
        Workflow(
            "merge_duplicates",
            "train",
            [list_reports, get_incident, merge_reports],
            "Merge the reports on service {service} into its incident.",
            "All reports on service {service} are its one incident. Merge them.",
        ),
        Workflow(
            "escalate_incident",
            "train",
            [_ONCALL, get_incident, page_engineer, log_page],
            "Page the on-call of team {team} about the incident on service {service}, then log the page.",
            "Team {team} must hear of the incident on service {service}. Page the on-call and log the page.",
        ),
        Workflow(
            "expedite_ticket",
            "validation",
            [_TICKET, set_priority, add_comment],
            "Set the ticket from {reporter} to priority {priority} and add the comment '{text}'.",
            "The ticket from {reporter} needs priority {priority} and the comment '{text}'.",
        ),
        Workflow(
            "reroute_ticket",
            "validation",
            [get_ticket, get_queue, move_ticket],
            "Move the ticket from {reporter} to the queue of team {team}.",
            "Team {team} should see the ticket from {reporter}. Move it to their queue.",
        ),
        Workflow(
            "assign_to_maintainer",
            "test",
            [_TICKET, get_maintainer, assign_ticket],
            "Assign the ticket from {reporter} to the maintainer of service {service}.",
            "{reporter} found a bug in service {service}. Assign the ticket to the maintainer.",
        ),
        Workflow(
            "triage_ticket",
            "test",
            [get_ticket, set_priority, set_status],
            "Set the ticket from {reporter} to priority {priority} and status {status}.",
            "The ticket from {reporter} needs status {status} and priority {priority}.",
        ),
        Workflow(
            "declare_outage",
            "test",
            [list_reports, get_incident, _ONCALL, merge_reports, page_engineer],
            "Merge the reports on service {service} into its incident, and page the on-call of team {team} about it.",
            "Service {service} is down. Page the on-call of team {team}, and merge its reports into the incident.",
        ),
    ],
)
