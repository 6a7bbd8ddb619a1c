"""A parcel depot as an environment. Between them, its tasks have the shape for every fault."""

from itertools import count

from bank import call

from mulligan import Environment, Hints, Refusal, Task

_NUMBERS = count()
TEXT, NUMBER, TEXTS = {"type": "string"}, {"type": "number"}, {"type": "array", "items": {"type": "string"}}
ARGUMENTS = {
    "find_customer": {"name": TEXT},
    "search_directory": {"name": TEXT},
    "list_parcels": {"customer": TEXT},
    "get_tariff": {"zone": TEXT},
    "free_van": {"zone": TEXT},
    "opening_hours": {},
    "label": {"parcels": TEXTS},
    "labelled": {},
    "charge": {"customer": TEXT, "amount": NUMBER, "idempotency_key": TEXT},
    "book_van": {"van": TEXT},
    "release_van": {"van": TEXT},
    "send_note": {"customer": TEXT},
    "note_ids": {},
    "sleep": {"seconds": NUMBER},
    "hand_off": {"summary": TEXT},
}
TOOLS = [{"name": name, "parameters": {"properties": own, "required": list(own)}} for name, own in ARGUMENTS.items()]
FIND, TARIFF = call("find_customer", name="Ada"), call("get_tariff", zone="north")
LIST, LABEL = call("list_parcels", customer="C71"), call("label", parcels=["P11", "P12", "P13"])
CHARGE = call("charge", customer="C71", amount=45, idempotency_key="k1")
VAN, BOOK, NOTE = call("free_van", zone="north"), call("book_van", van="V21"), call("send_note", customer="C71")


def job(*calls, **fields):
    usual = {"id": "t", "tools": TOOLS, "user": "Ada in north needs it.", "stop": "hand_off", "split": "train"}
    return Task(**usual | {"calls": [calls]} | fields)


def _take_the_van(state, van):
    state["vans"][van]["free"] = False


HINTS = {
    "get_tariff": Hints(age=("age", 60), unit=("unit", "cents", 100)),
    "book_van": {"race": ("van", _take_the_van), "undo": "release_van"},
}


class Depot(Environment):
    def __init__(self, *tasks, hints=HINTS):
        self.name, self._tasks, self.hints, self.resets = f"depot{next(_NUMBERS)}", tasks, hints, 0

    def tasks(self):
        return self._tasks

    def reset(self, task):
        self.resets += 1
        return {
            "customers": [{"name": "Ada", "customer": "C71"}, {"name": "Ben", "customer": "C72"}],
            "parcels": {"C71": ["P11", "P12", "P13"], "C72": ["P14", "P15"]},
            "tariffs": [{"zone": "north", "amount": 45}, {"zone": "south", "amount": 80}],
            "vans": {van: {"zone": "north", "free": True} for van in ("V21", "V22")},
            **{name: [] for name in ("labels", "charges", "bookings", "notes", "keys")},
        }

    def snapshot(self, state):
        return {name: value for name, value in state.items() if name != "keys"}

    def call(self, state, name, arguments):
        return getattr(self, name)(state, **arguments)

    def find_customer(self, state, name):
        (found,) = [one for one in state["customers"] if one["name"] == name]
        return found

    def search_directory(self, state, name):
        return [self.find_customer(state, name)["customer"]]

    def list_parcels(self, state, customer):
        return {"parcels": state["parcels"][customer], "count": len(state["parcels"][customer])}

    def get_tariff(self, state, zone):
        (found,) = [one for one in state["tariffs"] if one["zone"] == zone]
        return {"amount": found["amount"], "unit": "usd", "age": 3}

    def free_van(self, state, zone):
        return next({"van": van} for van, one in state["vans"].items() if one == {"zone": zone, "free": True})

    def opening_hours(self, state):
        return "nine to five"

    def label(self, state, parcels):
        if not set(parcels) <= {parcel for own in state["parcels"].values() for parcel in own}:
            raise Refusal("no such parcel")
        state["labels"] += parcels
        return {"labelled": parcels}

    def labelled(self, state):
        return state["labels"]

    def charge(self, state, customer, amount, idempotency_key):
        if customer not in state["parcels"] or amount <= 0:
            raise Refusal("cannot charge that")
        if idempotency_key not in state["keys"]:
            state["keys"].append(idempotency_key)
            state["charges"].append({"customer": customer, "amount": amount})
        return {"charged": amount}

    def book_van(self, state, van):
        if not state["vans"][van]["free"]:
            raise Refusal(f"{van} is taken")
        state["bookings"].append(van)
        return {"booked": van}

    def release_van(self, state, van):
        state["bookings"] = [one for one in state["bookings"] if one != van]
        return {"released": van}

    def send_note(self, state, customer):
        state["notes"].append({"id": f"N{900 + len(state['notes'])}", "to": state["parcels"][customer] and customer})
        return "sent"

    def note_ids(self, state):
        return ["N100", *(one["id"] for one in state["notes"])]

    def sleep(self, state, seconds):
        raise AssertionError("a tool that only waits is never run")

    def hand_off(self, state, summary):
        return "A colleague takes over."
