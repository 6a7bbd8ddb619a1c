"""Database: migrations, indexes, backups and replicas. This domain is held out for testing."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import choices, every, items, latest, lookup
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups, fill_options, use_up
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State, Value
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    apps, tables = words(rng, "shop ledger portal crm wiki metrics"), words(rng, "orders users events items logs carts")
    names = people(rng)
    clusters = {"app": apps, "cluster": ids(rng, "C"), "dsn": ids(rng, "pg"), "backup": ids(rng, "B")}
    fill(db, "clusters", **clusters, timeout=[5] * ROWS, reader=[""] * ROWS)
    fill(db, "stats", table=tables, column=words(rng, "email status price owner city sku"), slowest=numbers(rng))
    fill_options(db, rng, "replicas", "R", apps)
    fill(db, "roles", name=names, role=ids(rng, "U"))
    fill_groups(db, rng, "pending", "M", apps)
    fill_groups(db, rng, "blockers", "Q", tables)
    db.tables(applied="cluster migration", indexes="idx cluster field", restores="job backup replica")
    db.tables(grants="grant cluster role", dumps="dump cluster", killed="cluster session", exports="export dump role")
    return {"app": apps[0], "table": tables[0], "name": names[0]}


get_cluster = lookup(
    "get_cluster(app) -> cluster", "clusters", "Find an app's cluster.", says="the cluster of {app}", echo=True
)
get_dsn = lookup("get_dsn(app) -> dsn", "clusters", "Find an app's connection name.")
resolve_dsn = lookup("resolve_dsn(dsn) -> cluster", "clusters", "Find a connection's cluster.")
get_backup = lookup(
    "get_backup(app) -> backup", "clusters", "Find the latest backup.", says="the latest backup of {app}", max_age=120
)
search_archive = lookup("search_archive(app) -> backup", "clusters", "Find a backup in the archive.", max_age=600)
list_replicas = choices(
    "list_replicas(app) -> replica", "replicas", "List an app's replicas.", says="a replica of {app}", choose="headroom"
)
explain_table = lookup(
    "explain_table(table) -> column",
    "stats",
    "Find the most scanned column.",
    says="the hot column of {table}",
    echo=True,
)
get_slowest = lookup(
    "get_slowest(table) -> timeout",
    "stats.slowest",
    "Time a table's slowest query.",
    says="the slowest query on {table}",
    unit=("s", "ms", 1000),
)
get_role = lookup("get_role(name) -> role", "roles", "Find a person's role.", says="the role of {name!s}")
list_pending = items(
    "list_pending(app) -> migrations",
    "pending",
    "List an app's new migrations.",
    says="the pending migrations of {app}",
    counted=True,
)
list_blockers = items(
    "list_blockers(table) -> sessions",
    "blockers",
    "List sessions that lock a table.",
    says="the sessions that block {table}",
    counted=True,
)


def _cluster(db: State, cluster: str) -> Value:
    return db.read("clusters", "cluster", cluster=cluster)


def _with_headroom(db: State, replica: str) -> str:
    if not db.read("replicas", "left", item=replica):
        raise Refusal(f"replica {replica} is saturated")
    return replica


def _saturate(db: State, replica: str) -> None:
    use_up(db, "replicas", replica)


find_applied = every("find_applied(cluster) -> applied", "applied.migration", "Show applied migrations.")


@tool("applied", says="apply {migrations} to {cluster}", writes="once", each="migrations", probe=find_applied)
def run_migrations(db: State, cluster: str, migrations: list[str]) -> list[str]:
    """Apply each migration."""
    return add_items(db, "applied", _cluster(db, cluster), migrations, among="pending")


@tool("killed", says="kill {sessions} on {cluster}", writes="overwrite", each="sessions")
def kill_sessions(db: State, cluster: str, sessions: list[str]) -> list[str]:
    """End each session."""
    for session in sessions:
        db.delete("killed", cluster=_cluster(db, cluster), session=db.read("blockers", "item", item=session))
        db.add("killed", cluster, session)
    return sessions


@tool("dropped", writes="overwrite")
def drop_index(db: State, cluster: str, column: str) -> int:
    """Drop a column's indexes."""
    return db.delete("indexes", cluster=cluster, field=column)


@tool("index", says="index {column} on {cluster}", writes="once", inverse=drop_index)
def create_index(db: State, cluster: str, column: str) -> str:
    """Index a column."""
    return db.create("indexes", "X", cluster=_cluster(db, cluster), field=db.read("stats", "column", column=column))


@tool("job", says="restore {backup} to {replica}", writes="once", key=True, race=_saturate)
def restore_backup(db: State, backup: str, replica: str) -> str:
    """Start a restore."""
    db.require("clusters", backup=backup)
    return db.create("restores", "J", backup=backup, replica=_with_headroom(db, replica))


@tool("revision", says="send the reads of {cluster} to {replica}", writes="overwrite", race=_saturate)
def set_reader(db: State, cluster: str, replica: str) -> str:
    """Send a cluster's reads to a replica."""
    return db.update("clusters", {"cluster": cluster}, reader=_with_headroom(db, replica))


@tool("change", says="set the timeout of {cluster} to {timeout}", writes="overwrite")
def set_timeout(db: State, cluster: str, timeout: int) -> str:
    """Set the statement timeout."""
    return db.update("clusters", {"cluster": cluster}, timeout=positive("timeout", timeout))


find_grant = latest("find_grant(role) -> grant", "grants", "Show a role's latest grant.")


@tool("grant", says="let {role} read {cluster}", writes="once", probe=find_grant)
def grant_select(db: State, cluster: str, role: str) -> str:
    """Let a role read a cluster."""
    return db.create("grants", "G", cluster=_cluster(db, cluster), role=db.read("roles", "role", role=role))


@tool("dump", says="dump {cluster}", writes="once", key=True)
def dump_cluster(db: State, cluster: str) -> str:
    """Take a dump."""
    return db.create("dumps", "D", cluster=_cluster(db, cluster))


@tool("export", says="send {dump} to {role}", writes="once")
def send_dump(db: State, dump: str, role: str) -> str:
    """Mail a dump."""
    db.require("roles", role=role)
    return db.create("exports", "E", dump=db.read("dumps", "dump", dump=dump), role=role)


_CLUSTER = (get_cluster, [get_dsn, resolve_dsn])
_BACKUP = (get_backup, search_archive)

DOMAIN = Domain(
    "database",
    populate,
    [
        Workflow(
            "migrate",
            "test",
            [get_cluster, list_pending, run_migrations],
            "Apply the pending migrations of app {app} to its cluster.",
            "App {app} has new migrations. Run them on its cluster.",
        ),
        Workflow(
            "index_hot_column",
            "test",
            [_CLUSTER, explain_table, create_index],
            "Index the hot column of table {table} on the cluster of app {app}.",
            "Table {table} of app {app} is slow. Index its most scanned column.",
        ),
        Workflow(
            "restore_drill",
            "test",
            [_BACKUP, list_replicas, restore_backup],
            "Restore the latest backup of app {app} to a healthy replica.",
            "Prove that app {app} can be restored: put its latest backup on a replica.",
        ),
        Workflow(
            "raise_timeout",
            "test",
            [get_cluster, get_slowest, set_timeout],
            "Set the timeout of the cluster of app {app} to the slowest query on table {table}.",
            "Queries on table {table} get cut off. Give the cluster of app {app} the slowest one as its timeout.",
        ),
        Workflow(
            "onboard_analyst",
            "test",
            [get_cluster, get_role, grant_select],
            "Let {name} read the cluster of app {app}.",
            "{name} is the new analyst of app {app}. Grant select on its cluster.",
        ),
        Workflow(
            "clear_locks",
            "test",
            [_CLUSTER, list_blockers, list_replicas, kill_sessions, set_reader],
            "Kill the sessions that block table {table} on the cluster of app {app}, and read from a replica.",
            "Table {table} of app {app} is locked up. End the blockers, and move reads to a healthy replica.",
        ),
        Workflow(
            "export_for_audit",
            "test",
            [get_cluster, get_role, dump_cluster, send_dump],
            "Dump the cluster of app {app}, then send the dump to {name}.",
            "{name} is auditing app {app}. Take a dump of its cluster and send it.",
        ),
        Workflow(
            "rehearse_and_migrate",
            "test",
            [_BACKUP, list_replicas, _CLUSTER, list_pending, restore_backup, run_migrations],
            "Restore the latest backup of app {app} to a healthy replica, and migrate its cluster.",
            "App {app} is due its migrations. Run them, and keep its latest backup restored on a replica.",
        ),
    ],
)
