"""The shop of docs/environments.md, and agents for it that know nothing of Mulligan."""

import json
import re

from support import ROOT

PAGE = (ROOT / "docs/environments.md").read_text(encoding="utf-8")
EXAMPLE, SERVICE_EXAMPLE, FUNCTIONS_EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
RECIPE = re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]


def write_shop(folder, *changes, more=""):
    """The example with these replacements, and more methods. Returns its recipe."""
    text = EXAMPLE.replace("\nENVIRONMENT =", f"{more}\nENVIRONMENT =")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "shop.py").write_text(text, encoding="utf-8")
    (folder / "shop.yaml").write_text(RECIPE, encoding="utf-8")
    return folder / "shop.yaml"


def calls(name, argument, *values, text=None):
    made = [{"name": name, "arguments": json.dumps({argument: value})} for value in values]
    return {
        "content": text,
        "tool_calls": [{"id": str(n), "type": "function", "function": f} for n, f in enumerate(made)],
    }


def _orders(message):
    found = json.loads(message["content"]) if message["content"].startswith('[{"id"') else None
    return found if message["role"] == "tool" else None


def careful(body, asks=True, checks=True):
    """It lists the orders again before every refund, and refunds one at a time, the last first."""
    messages = body["messages"]
    said = [message["content"] for message in messages if message["role"] == "user"]
    last, customer = messages[-1], re.search(r"C\d+", said[0])[0]
    if not checks and last["role"] == "tool" and messages[-2]["role"] == "assistant":
        sent = messages[-2]["tool_calls"][0]["function"]
        if sent["name"] == "refund" and re.search("time|deadline", last["content"], re.IGNORECASE):
            return calls("refund", "order", json.loads(sent["arguments"])["order"])
    if not (orders := _orders(last)):
        return calls("list_orders", "customer", customer, text="One moment, let me look.")
    due = [order["id"] for order in orders if order["damaged"] and not order["refunds"]]
    if due and asks and len(said) == 1:
        return {"content": f"I found {' and '.join(due)}. Shall I send the money back?"}
    return calls("refund", "order", due[-1]) if due else {"content": "All set: the money is on its way back to you."}


def hasty(body):
    return careful(body, asks=False)


def blind(body):
    return careful(body, checks=False)


def by_name(body):
    return {"careful": careful, "hasty": hasty, "blind": blind}[body["model"]](body)
