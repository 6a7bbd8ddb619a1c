"""A clinic's front desk: the calibration set's environment of a user's."""

from mulligan import Environment, Task

POLICY = "You work the front desk of Linden Clinic. Look things up before you change them, and keep replies short."
NAMES = ["Ines Marr", "Theo Quill", "Bea Okoro", "Sam Idris", "Lena Voss", "Raj Patel", "Mia Holt", "Ola Brandt"]
TEXT = {"type": "string"}


def tool(name, description, /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


CHARGE = {
    "type": "object",
    "properties": {"euros": {"type": "integer"}, "reason": TEXT},
    "required": ["euros", "reason"],
}
TOOLS = [
    tool("get_patient", "A patient's id, visits and charges, by full name.", name=TEXT),
    tool("list_slots", "The free slots of a day, such as 2027-03-02.", day=TEXT),
    tool("book_visit", "Book a patient into a slot.", patient_id=TEXT, slot_id=TEXT),
    tool("cancel_visit", "Cancel a booked visit.", visit_id=TEXT),
    tool("add_charge", "Add a charge to a patient's bill.", patient_id=TEXT, charge=CHARGE),
    tool("send_sms", "Text a patient. Messages are not kept.", patient_id=TEXT, text=TEXT),
]


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


class Clinic(Environment):
    def tasks(self):
        for n, name in enumerate(NAMES):
            find, patient, day = call("get_patient", name=name), f"P{310 + n}", f"2027-03-{10 + n}"
            fee, text = {"euros": 20 + 5 * n, "reason": "missed visit"}, "Your results are ready."
            jobs = {
                "book": (
                    f"Book {name} into the earliest free slot on {day}.",
                    [find, call("list_slots", day=day), call("book_visit", patient_id=patient, slot_id=f"S{10 + n}1")],
                ),
                "cancel": (
                    f"{name} can't come to the check-up. Cancel it.",
                    [find, call("cancel_visit", visit_id=f"V{70 + n}")],
                ),
                "charge": (
                    f"Charge {name} {fee['euros']} euros, with the reason 'missed visit'.",
                    [find, call("add_charge", patient_id=patient, charge=fee)],
                ),
                "text": (f"Text {name} exactly this: {text}", [find, call("send_sms", patient_id=patient, text=text)]),
            }
            for job, (request, calls) in jobs.items():
                yield Task(id=f"{job}-{n}", split="train", system=POLICY, tools=TOOLS, user=[request], calls=[calls])

    def reset(self, task):
        patients = {
            f"P{310 + n}": {"name": name, "visits": [{"id": f"V{70 + n}", "what": "check-up"}], "charges": []}
            for n, name in enumerate(NAMES)
        }
        return {"patients": patients, "texts": []}

    def call(self, state, name, arguments):
        patients = state["patients"]
        if name == "get_patient":
            found = [{"id": key} | one for key, one in patients.items() if one["name"] == arguments["name"]]
            return found[0] if found else {"error": "no patient of that name"}
        if name == "list_slots":
            times = {2: "11:30", 1: "08:45", 3: "15:00"}
            return [{"slot_id": f"S{arguments['day'][-2:]}{n}", "time": time} for n, time in times.items()]
        if name == "cancel_visit":
            for patient in patients.values():
                for visit in [visit for visit in patient["visits"] if visit["id"] == arguments["visit_id"]]:
                    patient["visits"].remove(visit)
                    return {"cancelled": visit["id"]}
            return {"error": "no such visit"}
        if (patient := patients.get(arguments["patient_id"])) is None:
            return {"error": "no such patient"}
        if name == "book_visit":
            patient["visits"].append({"id": f"V{90 + len(patient['visits'])}", "slot": arguments["slot_id"]})
            return {"booked": patient["visits"][-1]["id"]}
        if name == "add_charge":
            patient["charges"].append(arguments["charge"])
            return {"balance": sum(charge["euros"] for charge in patient["charges"])}
        state["texts"].append(arguments)
        return {"sent": True}

    def snapshot(self, state):
        return state


ENVIRONMENT = Clinic()
