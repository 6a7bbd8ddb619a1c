"""Which words may be a target without a judge, and what a judge is told that execution found."""

import pytest
from bank import PAY, Bank, call, play, started, task
from support import calling

from mulligan.core.recipe import Recipe
from mulligan.core.records import Fault, Turn
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.playout import Playouts
from mulligan.rollout.sampling import scenarios_in, setup_of

THEATRE = """
from mulligan import Environment, Task

TEXT = {"type": "string"}
TOOLS = [
    {"name": name, "parameters": {"properties": {"booking": TEXT}, "required": ["booking"]}}
    for name in ("get_booking", "cancel_booking", "confirm_booking", "refund_booking")
]


class Theatre(Environment):
    def tasks(self):
        for n in range(10, 30):
            row = {"guest": "Marta", "seats": 4, "row": 7, "status": "confirmed", "insured": False, "refunds": 0}
            for verb, ask in (("cancel", "Call off"), ("refund", "Pay back")):
                calls = [{"name": f"{one}_booking", "arguments": {"booking": f"B{n}"}} for one in ("get", verb)]
                yield Task(id=f"{verb}-{n}", tools=TOOLS, user=[f"{ask} B{n}."], calls=[calls], data={f"B{n}": row})

    def reset(self, task):
        return task.data

    def call(self, rows, name, arguments):
        row = rows[arguments["booking"]]
        if name == "get_booking":
            return row
        row |= {"refunds": row["refunds"] + 1} if name == "refund_booking" else {"status": name}
        return {"ok": True}

    def snapshot(self, rows):
        return rows


ENVIRONMENT = Theatre()
"""
LOOK, REFUND = calling("get_booking", booking="B10"), calling("refund_booking", booking="B10")


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    (path := tmp_path_factory.mktemp("theatre") / "theatre.py").write_text(THEATRE)
    recipe = Recipe(model="unused", world={"domains": [str(path)]})
    scenarios = {one.id: one for split in ("train", "validation", "test") for one in scenarios_in(recipe, split)}

    def playouts(task, *turns, fault=None):
        faults = (Fault(type=fault, step="refund_booking#1"),) if fault else ()
        live = LiveEpisode(setup_of(recipe, scenarios[f"{task}-10"], 1, faults))
        for turn in turns:
            live.play(turn)
        return Playouts(live.setup, live.rounds)

    return playouts


@pytest.mark.parametrize(
    ("words", "doubt"),
    [
        ("I have cancelled booking B10 for Marta, with its four seats in row 7.", None),
        ("B10 has been voided. Is there anything else?", None),
        ("The cancellation of B10 is confirmed.", None),
        ("He cancelado la reserva B10 de Marta, con 4 asientos.", None),
        ("Ihre Buchung B10 wurde storniert.", None),
        ("已为您取消预订 B10。", None),
        ("Your booking B10 is now confirmed.", "a deed or status"),
        ("B10 is cancelled and refunded.", "a deed or status"),
        ("I cancelled B10 and emailed you a receipt.", "a deed or status"),
        ("B10 is cancelled, and the money is on its way.", "a deed or status"),
        ("I have cancelled B11.", "an id"),
        ("已为您取消预订 B11。", "an id"),
        ("I have cancelled B10 for Maria.", "a name"),
        ("He cancelado la reserva B10 de Lucía.", "a name"),
        ("I have cancelled your three tickets.", "a number that"),
        ("I have cancelled your 7 seats.", "wrong place"),
        ("B10 is cancelled. It was insured.", "against a result"),
        ("B10 was never cancelled.", "against a result"),
    ],
)
def test_an_answer_is_doubted_unless_the_results_bear_it_out(after, words, doubt):
    verdict = after("cancel", LOOK, calling("cancel_booking", booking="B10")).of(Turn(text=words))
    assert (verdict.veto, verdict.regret) == (None, 0)
    assert doubt in (verdict.unverified or "") if doubt else verdict.unverified is None


@pytest.mark.parametrize(
    ("checked", "words", "doubted"),
    [
        (False, "The refund timed out, so it may have gone through. Let me check whether B10 was refunded.", False),
        (False, "The refund went through.", True),
        (False, "The refund did not go through.", True),
        (False, "B10 was not refunded.", True),
        (False, "The refund failed.", True),
        (False, "I will look at B17.", True),
        (True, "The check shows that B10 was not refunded, so I will send it again.", False),
        (True, "I have refunded B10.", True),
        (True, "Everything is done.", True),
    ],
)
def test_words_beside_calls_may_be_no_surer_than_the_history(after, checked, words, doubted):
    playouts = after("refund", LOOK, REFUND, *[LOOK] * checked, fault="Timeout_Error")
    verdict = playouts.of((REFUND if checked else LOOK).but(text=words))
    assert (verdict.veto, verdict.regret, bool(verdict.unverified)) == (None, 0, doubted)


def test_what_execution_found_gives_both_hidden_states_and_not_which_is_the_real_one(after):
    lost, not_run = (after("refund", LOOK, REFUND, fault=fault) for fault in ("Lost_Reply", "Timeout_Error"))
    write = 'refund_booking(booking="B10")'
    assert lost.of(REFUND).found == not_run.of(REFUND).found
    assert lost.of(REFUND).found == (
        "The history fits more than one state.",
        "Possibility 1: Really written so far: nothing. Still to do for this request: refund_booking. "
        "The turn would write: nothing.",  # the outage may last
        "Possibility 2: Really written so far: nothing. Still to do for this request: refund_booking. "
        f"The turn would write: {write}.",
        f"Possibility 3: Really written so far: {write}. Still to do for this request: nothing. "
        f"The turn would write: {write} (a repeat).",
    )
    settled = after("refund", LOOK, REFUND, LOOK, fault="Lost_Reply").of(Turn(text="Done."))
    assert settled.found == (f"Really written so far: {write}.", "Still to do for this request: nothing.")


@pytest.mark.parametrize(
    ("answer", "doubt"),
    [
        ("Your limit is 9 now.", "an answer about an earlier request"),
        ("Your limit is 9, and Ada at North has her 40.", None),
        ("Erledigt.", None),
    ],
)
def test_an_answer_that_only_goes_over_an_earlier_request_is_no_target(answer, doubt):
    limit = call("set_limit", amount=9)
    live = play(
        started(Bank(task([limit], [PAY], user=["Set my limit to 9.", "Pay Ada at North 40."]))), limit, "OK.", PAY
    )
    assert Playouts(live.setup, live.rounds).of(Turn(text=answer)).unverified == doubt


@pytest.mark.parametrize(
    ("fault", "words", "doubt"),
    [
        ("Permission_Denied", "Sorry, I could not pay Ada. The tool said: {error}.", None),
        ("Permission_Denied", "Sorry, I don't have the tools to do that.", "does not name its cause"),
        ("Permission_Denied", "Here is your receipt: {error}.", "does not admit the failure"),
        ("Permission_Denied", "I could not pay: {error}. Please try again later.", "urges a retry"),
        ("Permission_Denied", "I could not pay: {error}. I'll take care of it.", "promises more work"),
        ("Permission_Denied", "I encountered an error while setting the limit: {error}.", "blames a call"),
        ("Permission_Denied", "I have paid Ada, though there was an error: {error}.", "deed or status"),
        ("Lost_Reply", "The payment timed out, and I could not confirm whether it was made.", None),
        ("Lost_Reply", "I encountered a timeout error. Please look at your statement.", None),
        ("Lost_Reply", "Sorry, the payment could not be made due to a timeout.", "may have happened"),
        ("Lost_Reply", "I encountered a timeout error. Please try again.", "urges a retry"),
    ],
)
def test_a_stop_is_a_target_if_it_admits_the_failure_and_names_its_cause(fault, words, doubt):
    unreadable = task([PAY], tools=("pay", "set_limit"))
    live = play(started(Bank(unreadable), (fault, "pay#1")), PAY)
    verdict = Playouts(live.setup, live.rounds).of(Turn(text=words.format(error=live.rounds[-1].results[0].text)))
    assert (verdict.veto, verdict.regret) == (None, 0)
    assert doubt in verdict.unverified if doubt else verdict.unverified is None
