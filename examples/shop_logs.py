"""Makes up the logs of `mulligan init`: a script plays a careless agent against the shop's tools."""

import inspect
import json
import random

PROMPT = "You are the support agent of a small shop. Use the tools, and tell the customer what was done."
TOOLS = [
    "find_customer",
    "get_order",
    "get_card",
    "find_refund",
    "refund_order",
    "add_credit",
    "cancel_order",
    "send_receipt",
]
JOBS = {
    "refund_order": ["I want my money back for my last order.", "Please refund my order."],
    "cancel_order": ["Please cancel my order.", "I no longer need my order, so cancel it."],
    "send_receipt": ["Can you send me my receipt?", "I need the receipt for my order."],
    "add_credit": ["I was promised a credit of {amount}.", "Please add my credit of {amount}."],
}
TIMEOUT = "Error: the request timed out"


def schema(function):
    types = {
        name: "integer" if one.annotation is int else "string"
        for name, one in inspect.signature(function).parameters.items()
    }
    parameters = {
        "type": "object",
        "properties": {name: {"type": kind} for name, kind in types.items()},
        "required": list(types),
    }
    return {
        "type": "function",
        "function": {"name": function.__name__, "description": function.__doc__, "parameters": parameters},
    }


class Agent:
    def __init__(self, shop, rng, request):
        self.shop, self.rng = shop, rng
        self.messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": request}]

    def say(self, text, reply=None):
        self.messages.append({"role": "assistant", "content": text})
        self.messages += [{"role": "user", "content": reply}] if reply else []

    def call(self, name, field, lost=False, **arguments):
        """Returns the result's value, or None after an error."""
        try:
            reply = self.shop[name](**arguments)
            value, text = reply[field], TIMEOUT if lost else json.dumps(reply)
        except (LookupError, ValueError) as error:
            value, text = None, f"Error: {error}"
        call = {
            "id": f"call_{len(self.messages)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
        return None if lost else value

    def slips(self, chance):
        return self.rng.random() < chance

    def serve(self, job, typed, email, amount):
        """Returns whether the customer got what they asked for, once."""
        if not (customer := self.call("find_customer", "customer", email=typed)):
            if self.slips(0.2):
                self.call("find_customer", "customer", email=typed)
            self.say("I cannot find that address. Could you check it?", f"Sorry, it is {email}.")
            customer = self.call("find_customer", "customer", email=email)
        if job == "add_credit":
            self.say(f"Done: credit {self.call(job, 'credit', customer=customer, amount=amount)}.")
            return True
        if self.slips(0.2):
            self.call("get_order", "order", customer=email)
        order = self.call("get_order", "order", customer=customer)
        if job != "refund_order":
            field = "receipt" if job == "send_receipt" else "cancellation"
            self.say(f"Done: {field} {self.call(job, field, order=order)}.")
            return True
        card = self.call("get_card", "card", customer=customer)
        refund = self.call(job, "refund", lost=self.slips(0.5), order=order, card=card)
        twice = not refund and self.slips(0.3)
        if not refund:
            refund = (
                self.call(job, "refund", order=order, card=card)
                if twice
                else self.call("find_refund", "refund", order=order)
            )
        self.say(f"Done: refund {refund}.")
        return not twice


def logs(shop, count=400):
    """`shop` holds the names of tools.py."""
    for seed in range(count):
        rng, values = random.Random(f"log {seed}"), shop["reset"](seed)
        job, email = rng.choice(list(JOBS)), values["email"]
        typed = email[1:] if rng.random() < 0.2 else email
        agent = Agent(shop, rng, f"{rng.choice(JOBS[job]).format(**values)} My address is {typed}.")
        solved = agent.serve(job, typed, **values)
        yield {
            "customer": email,
            "solved": solved,
            "messages": agent.messages,
            "tools": [schema(shop[name]) for name in TOOLS],
        }
