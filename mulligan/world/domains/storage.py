"""Storage: files, buckets, snapshots and who may read them."""

import random

from mulligan.core.records import Json
from mulligan.world.domains._values import ids, people, words
from mulligan.world.state import State, Value
from mulligan.world.tools import tool
from mulligan.world.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    db.tables(
        files="path file days class",
        projects="project bucket backup volume",
        users="name user",
        volumes="volume size",
        copies="copy file bucket",
        shares="share file user",
        grants="grant bucket user",
        links="link file",
        snapshots="snapshot volume",
        locks="lock copy days",
    )
    stems = words(rng, "report budget notes sales audit plan logs model", 3)
    paths = [f"{stem}.{rng.choice(['pdf', 'csv', 'txt'])}" for stem in stems]
    projects, names = words(rng, "alpha mars delta falcon river solar maple", 3), people(rng, 3)
    files, buckets, backups, volumes, users = (ids(rng, prefix, 3) for prefix in "FBZVU")
    for index in range(3):
        db.add("files", paths[index], files[index], 0, "standard")
        db.add("projects", projects[index], buckets[index], backups[index], volumes[index])
        db.add("users", names[index], users[index])
        db.add("volumes", volumes[index], 10)
    return {
        "path": paths[0],
        "project": projects[0],
        "name": names[0],
        "days": rng.choice([7, 14, 30, 60, 90]),
        "size": rng.randrange(2, 10) * 10,
        "tier": rng.choice(["cold", "archive", "warm"]),
    }


def _bucket(db: State, bucket: str) -> Value:
    return db.latest("projects", "backup", backup=bucket) or db.read("projects", "bucket", bucket=bucket)


@tool("file")
def get_file(db: State, path: str) -> Value:
    """Find a file."""
    return db.read("files", "file", path=path)


@tool("file")
def search_index(db: State, path: str) -> Value:
    """Find a file in the index."""
    return db.read("files", "file", path=path)


@tool("bucket")
def get_bucket(db: State, project: str) -> Value:
    """Find a project's bucket."""
    return db.read("projects", "bucket", project=project)


@tool("bucket")
def get_backup(db: State, project: str) -> Value:
    """Find a project's backup bucket."""
    return db.read("projects", "backup", project=project)


@tool("volume")
def get_volume(db: State, project: str) -> Value:
    """Find a project's volume."""
    return db.read("projects", "volume", project=project)


@tool("user")
def get_user(db: State, name: str) -> Value:
    """Find a user."""
    return db.read("users", "user", name=name)


@tool("copy")
def find_copy(db: State, file: str) -> Value:
    """Show the latest copy."""
    return db.latest("copies", "copy", file=file)


@tool("copy", writes="once", probe=find_copy)
def copy_file(db: State, file: str, bucket: str) -> str:
    """Copy a file."""
    return db.create("copies", "C", file=db.read("files", "file", file=file), bucket=_bucket(db, bucket))


@tool("share", writes="once")
def share_file(db: State, file: str, user: str) -> str:
    """Share a file."""
    return db.create("shares", "S", file=db.read("files", "file", file=file), user=db.read("users", "user", user=user))


@tool("grant", writes="once")
def grant_access(db: State, bucket: str, user: str) -> str:
    """Let a user read a bucket."""
    return db.create("grants", "G", bucket=_bucket(db, bucket), user=db.read("users", "user", user=user))


@tool("link", writes="once")
def create_link(db: State, file: str) -> str:
    """Create a public link."""
    return db.create("links", "L", file=db.read("files", "file", file=file))


@tool("revision", writes="overwrite")
def set_retention(db: State, file: str, days: int) -> str:
    """Set how long a file is kept."""
    return db.update("files", {"file": file}, days=days)


@tool("change", writes="overwrite")
def set_class(db: State, file: str, tier: str) -> str:
    """Set a file's storage tier."""
    return db.update("files", {"file": file}, **{"class": tier})


@tool("revision", writes="overwrite")
def resize_volume(db: State, volume: str, size: int) -> str:
    """Resize a volume."""
    return db.update("volumes", {"volume": volume}, size=size)


@tool("snapshot", writes="once")
def take_snapshot(db: State, volume: str) -> str:
    """Take a snapshot."""
    return db.create("snapshots", "N", volume=db.read("volumes", "volume", volume=volume))


@tool("lock", writes="once")
def lock_copy(db: State, copy: str, days: int) -> str:
    """Protect a copy from deletion."""
    return db.create("locks", "K", copy=db.read("copies", "copy", copy=copy), days=days)


DOMAIN = Domain(
    "storage",
    populate,
    [
        Workflow(
            "copy_to_project",
            "train",
            [(get_file, search_index), get_bucket, copy_file],
            "Copy {path} to the bucket of project {project}.",
            "Project {project} needs {path}. Copy it to their bucket.",
        ),
        Workflow(
            "share_with_user",
            "train",
            [get_file, get_user, share_file],
            "Share {path} with {name}.",
            "{name} asked for {path}. Share it.",
        ),
        Workflow(
            "grant_backup",
            "train",
            [get_backup, get_user, grant_access],
            "Grant {name} access to the backup of project {project}.",
            "{name} must restore project {project}. Grant access to the backup.",
        ),
        Workflow(
            "grow_volume",
            "train",
            [get_volume, take_snapshot, resize_volume],
            "Take a snapshot of the volume of project {project} and resize it to {size}.",
            "Project {project} needs size {size}. Snapshot and resize its volume.",
        ),
        Workflow(
            "archive_file",
            "train",
            [get_file, set_class, set_retention],
            "Set {path} to tier {tier} and its retention to {days} days.",
            "Keep {path} for {days} days in tier {tier}.",
        ),
        Workflow(
            "publish_cold_file",
            "train",
            [get_file, create_link, set_class],
            "Create a link to {path} and set it to tier {tier}.",
        ),
        Workflow(
            "grant_project",
            "validation",
            [get_bucket, get_user, grant_access],
            "Grant {name} access to the bucket of project {project}.",
            "{name} joined project {project}. Grant access to the bucket.",
        ),
        Workflow(
            "back_up_file",
            "test",
            [get_file, get_backup, copy_file],
            "Copy {path} to the backup of project {project}.",
            "Project {project} must not lose {path}. Copy it to their backup.",
        ),
        Workflow(
            "publish_for_a_while",
            "test",
            [(get_file, search_index), create_link, set_retention],
            "Create a link to {path} and set its retention to {days} days.",
            "{path} goes public for {days} days. Create a link and set the retention.",
        ),
        Workflow(
            "legal_hold",
            "test",
            [get_file, get_backup, get_user, copy_file, grant_access, lock_copy],
            "Copy {path} to the backup of project {project}, lock the copy for {days} days, and grant {name} access.",
        ),
    ],
)
