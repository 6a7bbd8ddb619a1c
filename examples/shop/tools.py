"""A small shop that lives in memory. Put your own functions here, pointed at a copy of your system."""

import random
import zlib

NAMES = ["ada", "ben", "cleo", "dev", "eli", "fay", "gus", "hana", "ivo", "jo"]
DATA: dict[str, list[dict]] = {}


def reset(seed: int) -> dict:
    """Start again from this seed's data, and return what a request may mention."""
    rng = random.Random(seed)
    DATA.update(customers=[], refunds=[], credits=[], receipts=[], shipments=[])
    for name, number in zip(rng.sample(NAMES, 3), rng.sample(range(10, 100), 3), strict=True):
        ids = {"customer": f"C{number}", "order": f"O{number * 7 + 100}", "card": f"K{999 - number * 3}"}
        DATA["customers"].append({"email": f"{name}{rng.randrange(100)}@example.org", **ids, "status": "open"})
    return {"email": DATA["customers"][0]["email"], "amount": rng.randrange(5, 50)}


def dump() -> dict:
    """All the data."""
    return DATA


def _customer(field: str, value: str) -> dict:
    for row in DATA["customers"]:
        if row[field] == value:
            return row
    raise LookupError(f"unknown {field} {value}")


def _add(table: str, prefix: str, **row: object) -> str:
    """The id depends on the row alone, so that a replay gives the same one."""
    made = f"{prefix}{100 + zlib.crc32(repr((row, len(DATA[table]))).encode()) % 900}"
    DATA[table].append({"id": made, **row})
    return made


def find_customer(email: str) -> dict:
    """Find a customer."""
    return {"customer": _customer("email", email)["customer"]}


def get_order(customer: str) -> dict:
    """Get a customer's latest order."""
    return {"order": _customer("customer", customer)["order"]}


def get_card(customer: str) -> dict:
    """Get a customer's card."""
    return {"card": _customer("customer", customer)["card"]}


def find_refund(order: str) -> dict:
    """Show an order's refund."""
    _customer("order", order)
    return {"refund": next((row["id"] for row in DATA["refunds"] if row["order"] == order), None)}


def refund_order(order: str, card: str) -> dict:
    """Refund an order to a card."""
    if _customer("order", order) is not _customer("card", card):
        raise ValueError(f"card {card} did not pay for {order}")
    return {"refund": _add("refunds", "R", order=order, card=card)}


def add_credit(customer: str, amount: int) -> dict:
    """Give store credit."""
    _customer("customer", customer)
    if amount < 1:
        raise ValueError("amount must be positive")
    return {"credit": _add("credits", "G", customer=customer, amount=amount)}


def cancel_order(order: str) -> dict:
    """Cancel an order."""
    _customer("order", order)["status"] = "cancelled"
    return {"cancellation": f"X{order[1:]}"}


def send_receipt(order: str) -> dict:
    """Send an order's receipt."""
    _customer("order", order)
    return {"receipt": _add("receipts", "M", order=order)}


def reship_order(order: str, idempotency_key: str) -> dict:
    """Ship an order again. Use the ticket's id as the key: a repeat with the same key ships nothing more."""
    _customer("order", order)
    earlier = next((row for row in DATA["shipments"] if row["key"] == idempotency_key), None)
    if earlier and earlier["order"] != order:
        raise ValueError(f"key {idempotency_key} was used for another order")
    return {"shipment": earlier["id"] if earlier else _add("shipments", "S", order=order, key=idempotency_key)}
