"""Makes up the tasks of `mulligan init`: each kind of request, for several customers, with the calls that do it."""

# For each group of tasks: its split, the user's request, and the writes that it asks for.
GROUPS = {
    "refund": ("train", "Refund the order of {email}.", ["refund_order"]),
    "credit": ("train", "Give {email} a credit of {amount}.", ["add_credit"]),
    "cancel": ("train", "Cancel the order of {email}.", ["cancel_order"]),
    "receipt": ("train", "Send {email} the receipt.", ["send_receipt"]),
    "reship": ("train", "Ticket {ticket}: ship the order of {email} again.", ["reship_order"]),
    # Held-out tasks ask for two writes, so these do too: trained on single writes, a model stops at one.
    "goodwill": (
        "train",
        "Refund the order of {email}, and give a credit of {amount}.",
        ["refund_order", "add_credit"],
    ),
    "closing": ("train", "Cancel the order of {email}, and send the receipt.", ["cancel_order", "send_receipt"]),
    "amends": (
        "validation",
        "Cancel the order of {email}, and give a credit of {amount}.",
        ["cancel_order", "add_credit"],
    ),
    "thanks": (
        "validation",
        "Send {email} the receipt, and give a credit of {amount}.",
        ["send_receipt", "add_credit"],
    ),
    "damaged": (
        "validation",
        "Ticket {ticket}: refund the order of {email}, and ship it again.",
        ["refund_order", "reship_order"],
    ),
    "undo": ("test", "Cancel the order of {email}, and refund it.", ["cancel_order", "refund_order"]),
    "proof": ("test", "Refund the order of {email}, and send the receipt.", ["refund_order", "send_receipt"]),
    "late": (
        "test",
        "Ticket {ticket}: ship the order of {email} again, and give a credit of {amount}.",
        ["reship_order", "add_credit"],
    ),
}
ARGUMENTS = {
    "find_customer": ["email"],
    "get_order": ["customer"],
    "get_card": ["customer"],
    "refund_order": ["order", "card"],
    "add_credit": ["customer", "amount"],
    "cancel_order": ["order"],
    "send_receipt": ["order"],
    "reship_order": ["order", "idempotency_key"],
}
READS = {"order": "get_order", "card": "get_card"}
FIRST_SEED = 1000  # beyond the seeds of the logs, so that no task is about a held-out log's customer


def known_good_calls(shop, writes, said):
    """The reads that give what the user has not said, and then the writes."""
    needed = {argument for name in writes for argument in ARGUMENTS[name]}
    known, calls = dict(said), []
    for name in ["find_customer", *(read for value, read in READS.items() if value in needed), *writes]:
        arguments = {argument: known[argument] for argument in ARGUMENTS[name]}
        known |= shop[name](**arguments)
        calls.append({"name": name, "arguments": arguments})
    return calls


def tasks(shop, each=5):
    """`shop` holds the names of tools.py, and `each` is the number of tasks in a group."""
    for place, (group, (split, request, writes)) in enumerate(GROUPS.items()):
        for number in range(each):
            seed = FIRST_SEED + place * each + number
            values, ticket = shop["reset"](seed), f"T{seed}"
            yield {
                "id": f"{group}-{number + 1}",
                "group": group,
                "split": split,
                "user": request.format(ticket=ticket, **values),
                "calls": known_good_calls(shop, writes, values | {"idempotency_key": ticket}),
                "data": seed,
            }
