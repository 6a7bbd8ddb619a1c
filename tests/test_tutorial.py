"""The tutorial's own files and commands. A script makes the mistakes that Granite makes on the page."""

import re
import shlex
from pathlib import Path

import pytest
from requested import calling
from support import FP32, ROOT, cli, lines, scripted_server

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
FENCED = re.findall(r"^```(\w*)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
ENVIRONMENT, RECIPE, EDITS = (next(text for kind, text in FENCED if kind == one) for one in ("python", "yaml", "diff"))
ADDED = re.findall(r"^\+(.*\n)", EDITS, re.MULTILINE)
SMALL = [
    "model=tiny-random",
    FP32,
    "generate={student_samples: 0, episodes: 6, stop_episodes: 0, clean_episodes: 2, fill_from_built_in: false}",
    "agent={max_rounds: 8, max_malformed: 1, max_tokens: 8}",
    "build.max_pairs=2",
    "eval={regression_tasks: 0, trials: 4, waste_trials: 0, stop_trials: 0}",
]
ONLY_LOOKS_FOR = ("O499", "O338")
TAKES_THE_CARD_FOR_A_CUSTOMER = ("O212", "O744", "O443", "O464")


def small_model(body):
    request = next(one["content"] for one in body["messages"] if one["role"] == "user")
    replies = [one["content"] for one in body["messages"] if one["role"] == "tool"]
    named = {one[0]: one for one in re.findall(r"\b[OKC]\d+", " ".join([request, *replies]))}
    order, card, customer = (named.get(letter) for letter in "OKC")
    amount = re.search(r"\b\d+", request)
    if order in ONLY_LOOKS_FOR:
        steps = [calling("find_refund", order=order), {"content": "I found no refund."}]
    elif order in TAKES_THE_CARD_FOR_A_CUSTOMER:
        steps = [calling("get_card", customer=card), {"content": "I'm sorry, but I couldn't find the customer."}]
    else:
        calls = {
            "card": calling("get_card", customer=customer),
            "refund": calling("refund_order", order=order, card=card),
            "cancel": calling("cancel_order", order=order),
            "credit": calling("add_credit", customer=customer, amount=amount and int(amount[0])),
        }
        steps = [*(call for word, call in calls.items() if word in request.lower()), {"content": "That is done."}]
    return steps[len(replies)]


def edit(task_file):
    text = task_file.read_text()
    mended = dict(re.findall(r"^-(.*\n)\+(.*\n)", EDITS, re.MULTILINE))
    for old, new in mended.items():
        assert old in text
        text = text.replace(old, new)
    new_tasks = "".join(line for line in ADDED if line not in mended.values())
    task_file.write_text(text.replace("\ntasks:\n", f"\ntasks:\n{new_tasks}"))


def test_the_user_writes_at_most_thirty_lines():
    assert len([*ENVIRONMENT.splitlines(), *RECIPE.splitlines(), *ADDED]) <= 30


@pytest.mark.slow
def test_its_commands_lead_from_an_mcp_server_and_twenty_requests_to_a_gated_adapter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line, comments=True) for kind, text in FENCED if not kind for line in text.splitlines()]
    printed = {}
    with scripted_server(small_model) as (url, _):
        for program, command, *arguments in (words for words in commands if words[0] != "pip"):
            if program == "cd":
                monkeypatch.chdir(command)
                Path("shop.py").write_text(ENVIRONMENT)
                Path("shop.yaml").write_text(RECIPE)
                continue
            if "--accept" in arguments:
                edit(Path("shop.tasks.yaml"))
            elif command == "tasks":
                arguments += ["--policy", f"small@{url}"]
            result = cli(command, *arguments, *SMALL * (command in ("eval", "run", "export")))
            assert result.exit_code == (3 if command == "compare" else 0), result.stderr  # a random model must not pass
            printed.setdefault(command, result.stdout + result.stderr)

    assert len(lines(Path("requests.jsonl"))) == 20
    for command, said in [
        ("tasks", "shop: made 16 tasks, and left out 4."),
        ("tasks", "refund-4: Please put the money for order O499 back on card K828."),
        ("check", "shop: 20 sound tasks (10 train, 10 validation, 0 test), and 0 left out."),
    ]:
        assert said in PAGE and said in printed[command]
    assert "vllm serve" in printed["export"]
    assert Path("runs/shop/export/adapter/adapter_model.safetensors").exists()
    assert "<failure" in Path("gate.xml").read_text()
    for label in re.findall(r"^\| \w[^|]+\|", PAGE, re.MULTILINE):
        assert label in Path("gate.md").read_text()
