"""Messaging: channels, their members, and texts that cannot be taken back."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import every, items, latest, lookup, remover
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State, Value
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    names, teams = people(rng), words(rng, "design sales legal support infra growth")
    topics, channels = words(rng, "launch outage hiring roadmap billing offsite"), ids(rng, "C", 2 * ROWS)
    phones = [f"555-01{number}" for number in numbers(rng)]
    fill(db, "users", name=names, user=ids(rng, "U"), phone=phones, card=ids(rng, "V"))
    fill(db, "channels", topic=topics * 2, channel=channels, open=[1] * 2 * ROWS, title=[""] * 2 * ROWS)
    fill(db, "teams", team=teams, user=ids(rng, "L"), delay=numbers(rng))
    fill(db, "threads", topic=topics, thread=ids(rng, "T"))
    fill_groups(db, rng, "members", "M", teams)
    db.tables(posts="post channel text", texts="sms phone text", pins="pin post", nudges="nudge user delay")
    db.tables(invites="channel member", alerts="member text", forwards="forward thread user")
    text = rng.choice(["we are live", "all clear", "call at noon", "please review"])
    return {"name": names[0], "team": teams[0], "topic": topics[0], "text": text}


@tool("channel", says="the channel for {topic}", max_age=90)
def get_channel(db: State, topic: str) -> Value:
    """Find a topic's open channel."""
    return db.read("channels", "channel", topic=topic, open=1)


@tool("channel", max_age=900)
def search_channels(db: State, topic: str) -> Value:
    """Find a channel in the index."""
    return db.read("channels", "channel", topic=topic, open=1)


get_user = lookup("get_user(name) -> user", "users", "Find a user.", says="the user with {name}", echo=True)
get_lead = lookup("get_lead(team) -> user", "teams", "Find a team's lead.", says="the lead of {team}")
get_phone = lookup("get_phone(name) -> phone", "users", "Find a phone number.", says="the phone of {name!s}", echo=True)
get_vcard = lookup("get_vcard(name) -> vcard", "users.card", "Find a contact card.")


@tool("phone")
def parse_vcard(db: State, vcard: str) -> Value:
    """Read a card's number."""
    return db.read("users", "phone", card=vcard)


get_thread = lookup("get_thread(topic) -> thread", "threads", "Find a topic's thread.", says="the thread on {topic}")
get_reply_time = lookup(
    "get_reply_time(team) -> delay",
    "teams",
    "Find a team's reply time.",
    says="the reply time of {team}",
    unit=("minutes", "seconds", 60),
)
list_members = items(
    "list_members(team) -> members", "members", "List a team's members.", says="the members of {team}", counted=True
)


def _open(db: State, channel: str) -> str:
    if not db.read("channels", "open", channel=channel):
        raise Refusal(f"channel {channel} has been archived")
    return channel


def _archive(db: State, channel: str) -> None:
    db.update("channels", {"channel": channel}, open=0)


def _person(db: State, user: str) -> Value:
    return db.latest("teams", "user", user=user) or db.read("users", "user", user=user)


find_post = latest("find_post(channel) -> post", "posts", "Show the latest post.")


@tool("post", says="post {text!r} in {channel}", writes="once", probe=find_post, race=_archive)
def send_message(db: State, channel: str, text: str) -> str:
    """Post in a channel."""
    return db.create("posts", "P", channel=_open(db, channel), text=text)


@tool("post", writes="once", probe=find_post)
def call_webhook(db: State, channel: str, text: str) -> str:
    """Post through a webhook."""
    post: str = send_message.function(db, channel, text)
    return post


@tool("sms", says="text {text!r} to {phone}", writes="once", key=True)
def send_sms(db: State, phone: str, text: str) -> str:
    """Send a text."""
    return db.create("texts", "S", phone=db.read("users", "phone", phone=phone), text=text)


@tool("revision", says="give {channel} the title {text!r}", writes="overwrite", race=_archive)
def set_title(db: State, channel: str, text: str) -> str:
    """Set a channel's title."""
    return db.update("channels", {"channel": _open(db, channel)}, title=text)


unpin_post = remover("unpin_post(post) -> unpinned", "pins", "Remove a post's pins.")


@tool("pin", says="pin {post}", writes="once", inverse=unpin_post)
def pin_post(db: State, post: str) -> str:
    """Pin a post."""
    return db.create("pins", "N", post=db.read("posts", "post", post=post))


cancel_nudges = remover("cancel_nudges(user) -> cancelled", "nudges", "Cancel a user's reminders.")


@tool("nudge", says="remind {user} after {delay}", writes="once", inverse=cancel_nudges)
def schedule_nudge(db: State, user: str, delay: int) -> str:
    """Schedule a reminder."""
    return db.create("nudges", "G", user=_person(db, user), delay=positive("delay", delay))


@tool("forward", says="forward {thread} to {user}", writes="once")
def forward_thread(db: State, thread: str, user: str) -> str:
    """Forward a thread."""
    return db.create("forwards", "F", thread=db.read("threads", "thread", thread=thread), user=_person(db, user))


find_invites = every("find_invites(channel) -> invited", "invites.member", "Show who is invited.")


@tool("invited", says="invite {members} to {channel}", writes="once", each="members", probe=find_invites)
def invite_members(db: State, channel: str, members: list[str]) -> list[str]:
    """Invite each member."""
    return add_items(db, "invites", _open(db, channel), members, among="members")


@tool("alerted", says="alert {members} with {text!r}", writes="once", each="members")
def send_alerts(db: State, members: list[str], text: str) -> list[str]:
    """Push an alert to each member."""
    for member in members:
        db.add("alerts", db.read("members", "item", item=member), text)
    return members


_CHANNEL = (get_channel, search_channels)
_PHONE = (get_phone, [get_vcard, parse_vcard])
_POST = (send_message, call_webhook)

DOMAIN = Domain(
    "messaging",
    populate,
    [
        Workflow(
            "announce_and_pin",
            "train",
            [get_channel, _POST, pin_post],
            "Post '{text}' in the channel for topic {topic}, then pin it.",
            "Topic {topic} has news: '{text}'. Post it in the channel and pin the post.",
        ),
        Workflow(
            "invite_team",
            "train",
            [list_members, _CHANNEL, invite_members],
            "Invite the members of team {team} to the channel for topic {topic}.",
            "Team {team} now works on topic {topic}. Invite its members to the channel.",
        ),
        Workflow(
            "nudge_lead",
            "train",
            [get_lead, get_reply_time, schedule_nudge],
            "Remind the lead of team {team} after the team's reply time.",
            "Team {team} owes a reply. Schedule a reminder to its lead after their reply time.",
        ),
        Workflow(
            "loop_in",
            "train",
            [get_thread, get_user, forward_thread],
            "Forward the thread on topic {topic} to {name}.",
            "{name} missed the thread on topic {topic}. Forward it.",
        ),
        Workflow(
            "text_and_retitle",
            "train",
            [_PHONE, _CHANNEL, send_sms, set_title],
            "Text '{text}' to {name}, and make it the title of the channel for topic {topic}.",
            "Set the channel for topic {topic} to the title '{text}', and send {name} the same by text.",
        ),
        Workflow(
            "alert_team",
            "train",
            [list_members, get_phone, send_alerts, send_sms],
            "Alert the members of team {team} with '{text}', and text it to {name}.",
            "Team {team} and {name} must hear '{text}'. Alert the members and text {name}.",
        ),
        Workflow(
            "nudge_user",
            "validation",
            [get_user, get_reply_time, schedule_nudge],
            "Remind {name} after the reply time of team {team}.",
            "{name} is waiting on team {team}. Schedule a reminder after their reply time.",
        ),
        Workflow(
            "retitle_and_post",
            "validation",
            [_CHANNEL, set_title, _POST],
            "Post '{text}' in the channel for topic {topic}, and make it the title.",
            "The channel for topic {topic} needs '{text}' as its title and as a post.",
        ),
        Workflow(
            "escalate_thread",
            "test",
            [get_thread, get_lead, forward_thread],
            "Forward the thread on topic {topic} to the lead of team {team}.",
            "The lead of team {team} must see the thread on topic {topic}. Forward it.",
        ),
        Workflow(
            "open_war_room",
            "test",
            [list_members, get_channel, invite_members, _POST],
            "Invite the members of team {team} to the channel for topic {topic}, and post '{text}' there.",
            "Post '{text}' in the channel for topic {topic}, and bring in all of team {team}.",
        ),
    ],
)
