# library.py
from mulligan import Domain, Refusal, Workflow, tool


def populate(db, rng):
    db.tables(members="name member", copies="title copy shelved", loans="loan member copy", holds="hold member copy")
    names, titles = rng.sample(["Ada", "Ben", "Cleo", "Dev"], 3), rng.sample(["Emma", "Dune", "Ulysses", "Beloved"], 2)
    for name, number in zip(names, rng.sample(range(10, 100), 3), strict=True):
        db.add("members", name, f"M{number}")
    for title, number in zip(titles * 2, rng.sample(range(10, 100), 4), strict=True):
        db.add("copies", title, f"C{number}", 1)
    return {"name": names[0], "title": titles[0]}  # what a request may mention


@tool("member", says="the member with {name}", echo=True)
def get_member(db, name: str):
    """Find a member."""
    return db.read("members", "member", name=name)


@tool("member")
def search_cards(db, name: str):
    """Find a member in the card index."""
    return db.read("members", "member", name=name)


@tool("copy", says="a copy of {title}", max_age=60)
def pick_copy(db, title: str):
    """Find a copy that is on the shelf."""
    return db.read("copies", "copy", title=title, shelved=1)


@tool("loan")
def find_loan(db, member: str):
    """Show a member's latest loan."""
    return db.latest("loans", "loan", member=member)


def someone_takes_it(db, copy):
    db.update("copies", {"copy": copy}, shelved=0)


@tool("loan", says="lend {copy} to {member}", writes="once", probe=find_loan, race=someone_takes_it)
def lend_copy(db, member: str, copy: str):
    """Lend a copy."""
    db.require("members", member=member)
    if not db.read("copies", "shelved", copy=copy):
        raise Refusal(f"copy {copy} is out")
    return db.create("loans", "L", member=member, copy=copy)


@tool("hold", says="hold {copy} for {member}", writes="once", key=True)
def hold_copy(db, member: str, copy: str):
    """Put a copy aside."""
    db.require("members", member=member)
    db.require("copies", copy=copy)
    return db.create("holds", "H", member=member, copy=copy)


DOMAIN = Domain(
    "library",
    populate,
    [
        Workflow("lend", "train", [(get_member, search_cards), pick_copy, lend_copy], "Lend {title} to {name}."),
        Workflow("hold", "validation", [get_member, pick_copy, hold_copy], "Put {title} aside for {name}."),
    ],
)
