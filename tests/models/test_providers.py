"""A server on loopback for each provider, which refuses what that provider is known to refuse."""

import json
import re
from pathlib import Path

import pytest
from support import CALLS_ONLY, ask, cli, lines, scripted_server

from mulligan import Run
from mulligan.core.errors import BackendError, TooLongError
from mulligan.core.recipe import Price, Recipe, Source
from mulligan.core.records import Call
from mulligan.core.schemas import function_schema
from mulligan.models.backend import Request
from mulligan.models.pricing import cost_of, worst_usage
from mulligan.models.template_probe import ASK
from mulligan.rubric.items import Rubric

SIGNED = {"google": {"thought_signature": "made-here"}}
THINKS = 3000


def turns(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def badly_named(body):
    return any(not re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]) for tool in body.get("tools", ()))


def schema_asked(body):
    return body.get("response_format", {}).get("type") == "json_schema"


def unsigned(body):
    firsts = [turn["tool_calls"][0] for turn in turns(body) if turn.get("tool_calls")]
    known = ("made-here", "skip_thought_signature_validator")
    return any(call.get("extra_content", {}).get("google", {}).get("thought_signature") not in known for call in firsts)


RULES = {
    "deepseek": [
        (schema_asked, "This response_format type is unavailable now"),
        (lambda body: body.get("n", 1) > 1, "Invalid n value (currently only n = 1 is supported)"),
        (
            lambda body: any(turn.get("tool_calls") and not turn.get("reasoning_content") for turn in turns(body)),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        ),
    ],
    "gemini": [
        (lambda body: "seed" in body, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
        (unsigned, "Function call is missing a thought_signature in functionCall parts."),
    ],
    "claude": [
        (lambda body: "temperature" in body, "`temperature` is deprecated for this model."),
        (lambda body: body.get("n", 1) > 1, "n: Input should be 1"),
        (badly_named, "tools.0.custom.name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'"),
    ],
    "openai": [
        (
            lambda body: "max_tokens" in body,
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        ),
        (lambda body: body.get("temperature", 1) != 1, "Unsupported value: 'temperature' does not support 0."),
        (lambda body: body.get("n", 1) > 1, "Unsupported value: 'n' does not support 2 with this model."),
        (badly_named, "Invalid 'tools[0].function.name': string does not match pattern."),
    ],
    "groq": [
        (schema_asked, "This model does not support response format `json_schema`."),
        (lambda body: body.get("n", 1) > 1, "'n' : number must be at most 1"),
        (
            lambda body: any("reasoning_content" in turn for turn in turns(body)),
            "'messages.2' : property 'reasoning_content' is unsupported",
        ),
    ],
}


def provider(name):
    """It thinks first, and as an agent calls its first tool."""

    def reply(body):
        if refusal := next((said for broken, said in RULES[name] if broken(body)), None):
            return 400, {}, refusal
        thought = {"reasoning_content": "Hm."} if name in ("deepseek", "groq") else {}
        if (body.get("max_tokens") or body["max_completion_tokens"]) < THINKS:
            return thought | {"content": "", "finish_reason": "length"}
        if "tools" not in body:
            asked = [item.id for one in Rubric.load("sde").dimensions for item in one.items if item.id in str(body)]
            return thought | {"content": json.dumps({item: {"reason": "because", "score": 1} for item in asked})}
        call = {"id": "1", "type": "function", "function": {"name": body["tools"][0]["function"]["name"]}}
        call["function"]["arguments"] = "{}"
        return thought | {
            "content": None,
            "tool_calls": [call | ({"extra_content": SIGNED} if name == "gemini" else {})],
        }

    return reply


@pytest.mark.parametrize("name", RULES)
def test_a_judge_and_a_teacher_need_only_a_name_a_url_and_a_key(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "k")
    with scripted_server(provider(name)) as (url, seen):
        source = f"{{name: m, url: '{url}', api_key_env: PROVIDER_KEY}}"
        small = [
            "generate={episodes: 3, stop_episodes: 0, clean_episodes: 0}",
            "agent={max_rounds: 5, max_tokens: 1024}",
        ]
        roles = [f"{role}={source}" for role in ("generate.rollout", "generate.teacher", "score.judge")]
        run = Run("smoke", tmp_path, ["model=unused", *small, *CALLS_ONLY, "build.use_veto=false", *roles])
        generated, scored = run.generate(), run.score()
    taught = [one["turn"] for one in lines(tmp_path / "candidates.jsonl") if not one["source"].startswith("degraded")]
    assert taught and all(turn["calls"] and not turn["malformed"] for turn in taught)
    assert not generated.get("unanswered") and scored["unscored"] == 0 < scored["llm-scored"]
    assert {body["authorization"] for body in seen} == {"Bearer k"}
    refused = [body for body in seen if any(broken(body) for broken, _ in RULES[name])]
    assert 0 < len(refused) < len(seen) / 2
    assert ("made-here" in json.dumps(seen)) == (name == "gemini")


def one_request(reply, request, **source):
    with scripted_server(reply) as (url, seen):
        return ask(Source(name="m", url=url, **source), Recipe(model="unused"), Path(), request)[0], seen


@pytest.mark.parametrize("name", ["claude", "openai"])
def test_a_dotted_name_and_several_samples_get_through(name):
    tools = [function_schema(own, "", {}, []) for own in ("orders.get", "orders_get")]
    reply, seen = one_request(provider(name), Request(ASK, THINKS, tools, samples=2))
    assert reply.turns[0].calls == (Call(name="orders.get", arguments={}),)
    assert len({tool["function"]["name"] for tool in seen[-1]["tools"]}) == 2


def test_a_field_of_the_users_own_is_not_given_up():
    with pytest.raises(BackendError, match="deprecated"):
        one_request(provider("claude"), Request(ASK, THINKS), options={"temperature": 0.2})


def test_a_refusal_that_only_quotes_a_word_changes_no_later_request(tmp_path):
    def reply(body):
        return (400, {}, "Blocked: 'the temperature in Oslo'") if len(seen) <= 2 else {"content": "Done."}

    with scripted_server(reply) as (url, seen):
        few = ["model=unused", "runtime.concurrency=1", "eval={trials: 2, waste_trials: 0, stop_trials: 0}"]
        Run("smoke", tmp_path, few).evaluate([f"m@{url}"])
    assert [place for place, body in enumerate(seen) if "temperature" not in body] == [1]


def test_a_policy_that_is_measured_gets_no_more_tokens_for_thinking(tmp_path):
    with scripted_server(provider("deepseek")) as (url, seen):
        few = ["model=unused", "agent.max_tokens=99", "eval={trials: 2, waste_trials: 0, stop_trials: 0}"]
        Run("smoke", tmp_path, few).evaluate([f"m@{url}"])
    assert {body["max_tokens"] for body in seen} == {99}


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 213462 tokens > 200000 maximum",
        "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000",
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Your input exceeds the context window of this model.",
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Input is too long for requested model.",
        "Please reduce the length of the messages or completion.",
        "Invalid request: Your request exceeded model token limit: 262144",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    ],
)
def test_a_prompt_that_is_too_long_is_known_in_every_providers_words(said):
    with pytest.raises(TooLongError):
        one_request(lambda body: (400, {}, said), Request(ASK, THINKS))


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, "Your credit balance is too low to access the Anthropic API."),
        (400, "You have reached your specified workspace API usage limits."),
        (429, "enforced_spend_limit_reached"),
        (429, "Your prepayment credits are depleted."),
        (429, "Your project has exceeded its spending cap."),
        (400, "blocked_api_access"),
        (429, "exceeded_current_quota_error"),
        (402, "Insufficient Balance"),
        (400, "API key not valid. Please pass a valid API key."),
    ],
)
def test_an_account_that_cannot_be_used_stops_the_job_at_its_first_refusal(tmp_path, status, said):
    with scripted_server(lambda body: (status, {}, said)) as (url, seen):
        few = ["model=unused", "runtime.concurrency=1", "eval={trials: 2, waste_trials: 0, stop_trials: 0}"]
        result = cli("eval", "smoke", "--out", tmp_path, "--policy", f"m@{url}", *few)
    assert result.exit_code == 1 and said in result.stderr and len(seen) == 1


def test_geminis_rate_limit_is_waited_out_though_it_speaks_of_billing_and_input_tokens():
    said = "You exceeded your current quota, please check your plan and billing details. Metric: input_token_count"
    answers = iter([(429, {"retry-after-ms": "1"}, said), {"content": "Done."}])
    assert one_request(lambda body: next(answers), Request(ASK, THINKS))[0].turns[0].text == "Done."


@pytest.mark.parametrize(
    "written", [{"prompt_tokens_details": {"cache_write_tokens": 10**6}}, {"cache_creation_input_tokens": 10**6}]
)
def test_a_million_tokens_written_to_the_cache_at_an_input_price_of_5_cost_6_25(written):
    choice = {"finish_reason": "stop", "message": {"content": "Done."}}
    answer = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 10**6} | written}).encode()
    price, request = Price(input=5, output=0), Request(ASK, THINKS)
    assert cost_of(one_request(lambda body: answer, request)[0].usage, price) == pytest.approx(6.25)
    worst = worst_usage(request, Source(name="m"))
    assert cost_of(worst, price) == pytest.approx(worst.prompt_tokens * 6.25 / 1e6)


@pytest.mark.parametrize("status", [400, 401])
def test_a_run_asks_its_judge_once_before_it_generates_anything(tmp_path, status):
    with scripted_server(lambda body: (status, {}, "no such model")) as (url, seen):
        result = cli("run", "smoke", "--out", tmp_path, f"score.judge=j@{url}")
    assert result.exit_code == 1 and "no such model" in result.stderr
    assert len(seen) == 1 and not (tmp_path / "episodes.jsonl").exists()
