"""The example shop as a new user has it: a server, some requests, and a scripted model that takes detours."""

import json
import re
import runpy
import shutil

from support import ROOT

PAGE = (ROOT / "docs/tasks.md").read_text(encoding="utf-8")
ENVIRONMENT = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
RECIPE = re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]
_TOOLS = runpy.run_path(str(ROOT / "examples/shop/tools.py"))
_TOOLS["reset"](0)
CUSTOMERS = _TOOLS["dump"]()["customers"]
JOBS = [
    "Refund the order of {email}.",
    "Cancel the order of {email}.",
    "Send {email} the receipt.",
    "Give {email} a credit of 15.",
    "Refund the order of {email}, and send the receipt.",
    "Cancel the order of {email}, and give a credit of 20.",
    "Which card does {email} pay with?",
]
REQUESTS = [job.format(**customer) for job in JOBS for customer in CUSTOMERS][:20]


def write_project(folder, url, requests=REQUESTS, *, mcp=False, changes=()):
    """The page's two files. Unless `mcp` is set, they reach the tools as functions, which start sooner."""
    for name in ("tools.py", "server.py"):
        shutil.copy(ROOT / "examples/shop" / name, folder)
    code = ENVIRONMENT if mcp else ENVIRONMENT.replace('[sys.executable, "server.py"]', '"tools.py"')
    for old, new in changes:
        assert old in code
        code = code.replace(old, new)
    (folder / "shop.py").write_text(code)
    (folder / "shop.yaml").write_text(re.sub(r"my-model@\S+", f"my-model@{url}" if url else "null", RECIPE))
    (folder / "requests.txt").write_text("".join(f"{line}\n" for line in requests), encoding="utf-8")


def calling(name, **arguments):
    call = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": call}]}


def clerk(body, careless=lambda body: body["seed"] % 3 == 0):
    """It does what the first line asks. Now and then it first sends a bad call, or reads what it does not need."""
    messages = body["messages"]
    request = next(one["content"] for one in messages if one["role"] == "user").lower()
    known = {"email": re.search(r"\w+@example.org", request)[0]}
    for reply in (one["content"] for one in messages if one["role"] == "tool" and one["content"].startswith("{")):
        known |= {name: value for name, value in json.loads(reply).items() if value}
    if "customer" not in known:
        return calling("find_customer", **({"mail": "?"} if careless(body) else {"email": known["email"]}))
    if careless(body):
        return (
            calling("get_card", customer=known["customer"]) if body["seed"] % 2 else calling("get_order", customer="C0")
        )
    if amount := re.search(r"credit of (\d+)", request):
        known["amount"] = int(amount[1])
    steps = [
        ("order|receipt", "order", "get_order", ["customer"]),
        ("refund|card", "card", "get_card", ["customer"]),
        ("refund", "refund", "refund_order", ["order", "card"]),
        ("cancel", "cancellation", "cancel_order", ["order"]),
        ("receipt", "receipt", "send_receipt", ["order"]),
        ("credit", "credit", "add_credit", ["customer", "amount"]),
    ]
    wanted = [step for step in steps if re.search(step[0], request)]
    for _, field, tool, arguments in wanted:
        if field not in known:
            return calling(tool, **{name: known[name] for name in arguments})
    return {"content": f"Here is the {wanted[-1][1]}: {known[wanted[-1][1]]}."}
