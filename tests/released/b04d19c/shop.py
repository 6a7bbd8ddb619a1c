# shop.py
from mulligan import Environment, Task

POLICY = "Ask before you refund anything."
TOOLS = [
    {"name": "list_orders", "parameters": {"properties": {"customer": {"type": "string"}}, "required": ["customer"]}},
    {"name": "refund", "parameters": {"properties": {"order": {"type": "string"}}, "required": ["order"]}},
]


class Shop(Environment):
    def tasks(self):
        for n in range(10, 50):
            orders = [{"id": f"O{n}{k}", "customer": f"C{n}", "damaged": k != 2, "refunds": 0} for k in (1, 2, 3)]
            user = [f"I am C{n}. Refund my damaged orders.", "Yes, both."]
            look = [{"name": "list_orders", "arguments": {"customer": f"C{n}"}}]  # known-good calls, for each line
            act = [{"name": "refund", "arguments": {"order": f"O{n}{k}"}} for k in (1, 3)]
            yield Task(id=f"refund-{n}", system=POLICY, tools=TOOLS, user=user, calls=[look, act], data=orders)

    def reset(self, task):
        return {order["id"]: order for order in task.data}

    def call(self, orders, name, arguments):
        if name == "list_orders":
            return [order for order in orders.values() if order["customer"] == arguments["customer"]]
        orders[arguments["order"]]["refunds"] += 1  # an exception is an error that the agent reads
        return {"refunded": arguments["order"]}

    def snapshot(self, orders):
        return orders


ENVIRONMENT = Shop()
