"""Storage: files, buckets, volumes and who may read them."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import items, latest, lookup, remover
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State, Value
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    stems = words(rng, "report budget notes sales audit plan logs model")
    paths = [f"{stem}.{rng.choice(['pdf', 'csv', 'txt'])}" for stem in stems]
    projects, names = words(rng, "alpha mars delta falcon river solar maple"), people(rng)
    buckets = ids(rng, "B", 3 * ROWS)
    fill(db, "files", path=paths, file=ids(rng, "F"), checksum=ids(rng, "h"), days=[0] * ROWS, tier=["hot"] * ROWS)
    fill(db, "projects", project=projects, backup=buckets[-ROWS:], volume=ids(rng, "V"), quota=numbers(rng))
    fill(db, "buckets", project=[*projects, *projects, *[""] * ROWS], bucket=buckets, room=[1] * len(buckets))
    fill(db, "users", name=names, user=ids(rng, "U"))
    fill(db, "sizes", volume=db.column("projects", "volume"), size=[5] * ROWS)
    fill_groups(db, rng, "chunks", "K", paths)
    db.tables(copies="copy file bucket", shares="share file user", grants="grant bucket user", links="link file")
    db.tables(snapshots="snapshot volume", locks="lock copy days", scans="scan file", uploads="bucket chunk")
    days, tier = rng.choice([7, 14, 30, 60, 90]), rng.choice(["cold", "archive", "warm"])
    return {"path": paths[0], "project": projects[0], "name": names[0], "days": days, "tier": tier}


get_file = lookup("get_file(path) -> file", "files", "Find a file.", says="the file at {path}", echo=True)
get_checksum = lookup("get_checksum(path) -> checksum", "files", "Hash a file.")
search_index = lookup("search_index(checksum) -> file", "files", "Find a file by its hash.")


@tool("bucket", says="a bucket of {project}", max_age=600)
def pick_bucket(db: State, project: str) -> Value:
    """Find a project's bucket with room."""
    return db.read("buckets", "bucket", project=project, room=1)


get_backup = lookup(
    "get_backup(project) -> bucket",
    "projects.backup",
    "Find a project's backup bucket.",
    says="the backup of {project}",
)
get_volume = lookup(
    "get_volume(project) -> volume", "projects", "Find a project's volume.", says="the volume of {project}"
)
get_quota = lookup(
    "get_quota(project) -> size",
    "projects.quota",
    "Find a project's quota.",
    says="the quota of {project}",
    unit=("GB", "MB", 1000),
)
get_user = lookup("get_user(name) -> user", "users", "Find a user.", says="the user with {name}")
search_directory = lookup("search_directory(name) -> user", "users", "Find a user in the directory.")
list_chunks = items(
    "list_chunks(path) -> chunks", "chunks", "List a file's chunks.", says="the chunks of {path}", counted=True
)


def _with_room(db: State, bucket: str) -> str:
    if not db.read("buckets", "room", bucket=bucket):
        raise Refusal(f"bucket {bucket} is full")
    return bucket


def _fill_up(db: State, bucket: str) -> None:
    db.update("buckets", {"bucket": bucket}, room=0)
    db.sql("UPDATE projects SET backup = (SELECT bucket FROM buckets WHERE room) WHERE backup = ?", bucket)


find_copy = latest("find_copy(file) -> copy", "copies", "Show the latest copy.")


@tool("copy", says="copy {file} to {bucket}", writes="once", probe=find_copy, race=_fill_up)
def copy_file(db: State, file: str, bucket: str) -> str:
    """Copy a file."""
    return db.create("copies", "C", file=db.read("files", "file", file=file), bucket=_with_room(db, bucket))


@tool("copy", writes="once", probe=find_copy)
def mirror_file(db: State, file: str, bucket: str) -> str:
    """Copy a file by the slow path."""
    copy: str = copy_file.function(db, file, bucket)
    return copy


@tool("share", says="share {file} with {user}", writes="once")
def share_file(db: State, file: str, user: str) -> str:
    """Share a file."""
    db.require("users", user=user)
    return db.create("shares", "S", file=db.read("files", "file", file=file), user=user)


revoke_access = remover("revoke_access(bucket, user) -> revoked", "grants", "Take a user's access away.")


@tool("grant", says="give {user} access to {bucket}", writes="once", inverse=revoke_access)
def grant_access(db: State, bucket: str, user: str) -> str:
    """Let a user read a bucket."""
    db.require("buckets", bucket=bucket)
    return db.create("grants", "G", bucket=bucket, user=db.read("users", "user", user=user))


@tool("link", says="create a link to {file}", writes="once", key=True)
def create_link(db: State, file: str) -> str:
    """Create a public link."""
    return db.create("links", "L", file=db.read("files", "file", file=file))


@tool("revision", says="keep {file} for {days!s} days", writes="overwrite")
def set_retention(db: State, file: str, days: int) -> str:
    """Set how long a file is kept."""
    return db.update("files", {"file": file}, days=positive("days", days))


@tool("change", says="move {file} to {tier}", writes="overwrite")
def set_class(db: State, file: str, tier: str) -> str:
    """Set a file's storage tier."""
    return db.update("files", {"file": file}, tier=tier)


@tool("revision", says="resize {volume} to {size}", writes="overwrite")
def resize_volume(db: State, volume: str, size: int) -> str:
    """Resize a volume."""
    return db.update("sizes", {"volume": volume}, size=positive("size", size))


@tool("snapshot", says="take a snapshot of {volume}", writes="once", key=True)
def take_snapshot(db: State, volume: str) -> str:
    """Take a snapshot."""
    return db.create("snapshots", "N", volume=db.read("sizes", "volume", volume=volume))


@tool("scan", says="scan {file}", writes="once")
def scan_file(db: State, file: str) -> str:
    """Start a virus scan."""
    return db.create("scans", "W", file=db.read("files", "file", file=file))


@tool("lock", says="lock {copy} for {days!s} days", writes="once")
def lock_copy(db: State, copy: str, days: int) -> str:
    """Protect a copy from deletion."""
    return db.create("locks", "X", copy=db.read("copies", "copy", copy=copy), days=positive("days", days))


abort_upload = remover("abort_upload(bucket) -> aborted", "uploads", "Drop uploaded chunks.")


@tool("uploaded", says="upload {chunks} to {bucket}", writes="once", each="chunks", inverse=abort_upload)
def upload_chunks(db: State, bucket: str, chunks: list[str]) -> list[str]:
    """Upload each chunk."""
    return add_items(db, "uploads", _with_room(db, bucket), chunks, among="chunks")


_FILE = (get_file, [get_checksum, search_index])
_USER = (get_user, search_directory)

DOMAIN = Domain(
    "storage",
    populate,
    [
        Workflow(
            "copy_to_project",
            "train",
            [get_file, pick_bucket, (copy_file, mirror_file)],
            "Copy {path} to a bucket of project {project}.",
            "Project {project} needs {path}. Copy it to one of their buckets.",
        ),
        Workflow(
            "share_with_user",
            "train",
            [_FILE, _USER, share_file],
            "Share {path} with {name}.",
            "{name} asked for {path}. Share it.",
        ),
        Workflow(
            "grant_backup",
            "train",
            [get_backup, _USER, grant_access],
            "Give {name} access to the backup of project {project}.",
            "{name} must restore project {project}. Grant access to the backup.",
        ),
        Workflow(
            "grow_volume",
            "train",
            [get_volume, get_quota, resize_volume],
            "Resize the volume of project {project} to its quota.",
            "Project {project} is out of space. Grow its volume to the quota.",
        ),
        Workflow(
            "publish_cold_file",
            "train",
            [_FILE, create_link, set_class],
            "Create a link to {path} and set it to tier {tier}.",
            "{path} goes public in tier {tier}. Create a link and set the tier.",
        ),
        Workflow(
            "multipart_upload",
            "train",
            [list_chunks, pick_bucket, upload_chunks],
            "Upload the chunks of {path} to a bucket of project {project}.",
            "{path} is too big for one request. Upload its chunks to a bucket of project {project}.",
        ),
        Workflow(
            "quarantine_file",
            "train",
            [get_file, scan_file, set_retention],
            "Scan {path} and set its retention to {days} days.",
            "{path} looks infected. Keep it for {days} days and scan it.",
        ),
        Workflow(
            "locked_copy",
            "train",
            [get_file, pick_bucket, copy_file, lock_copy],
            "Copy {path} to a bucket of project {project}, then lock the copy for {days} days.",
            "Project {project} must hold {path} for {days} days. Copy it to their bucket and lock the copy.",
        ),
        Workflow(
            "grant_project",
            "validation",
            [pick_bucket, get_user, grant_access],
            "Give {name} access to a bucket of project {project}.",
            "{name} joined project {project}. Grant access to a bucket.",
        ),
        Workflow(
            "publish_for_a_while",
            "validation",
            [_FILE, create_link, set_retention],
            "Create a link to {path} and set its retention to {days} days.",
            "{path} goes public for {days} days. Create a link and set the retention.",
        ),
        Workflow(
            "back_up_file",
            "test",
            [_FILE, get_backup, (copy_file, mirror_file)],
            "Copy {path} to the backup of project {project}.",
            "Project {project} must not lose {path}. Copy it to their backup.",
        ),
        Workflow(
            "archive_file",
            "test",
            [get_file, set_class, set_retention],
            "Set {path} to tier {tier} and its retention to {days} days.",
            "Keep {path} for {days} days in tier {tier}.",
        ),
        Workflow(
            "safe_resize",
            "test",
            [get_volume, get_quota, take_snapshot, resize_volume],
            "Take a snapshot of the volume of project {project}, and resize the volume to its quota.",
            "Project {project} gets its full quota. Snapshot and resize its volume.",
        ),
    ],
)
