"""Decides which tool results in a log are errors, and of what kind.

The first of these that applies decides:

1. One of the user's `--error` patterns matches the result.
2. The log flags the result as an error or as a success, with `is_error`, `error`, `status` or its format's own field.
3. The result has an exit code, as in `<returncode>2</returncode>` or `{"exit_code": 0}`.
4. It starts as errors do (`Error:`, `ValueError:`, `HTTP 500`), or with the fixed words of the Agents SDK, pydantic-ai,
   LangGraph, MCP, Vercel, smolagents or Strands.
5. It is JSON or a Python dict with an `error`, a false `success`, a failed status or a 4xx or 5xx code. That may be
   wrapped, as in MCP's `content`.

Any other result that reads like a failure is doubtful. The turn that led to it is not a target, and no later turn of
that log counts as clean.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mulligan.core.errors import MulliganError
from mulligan.core.leaves import leaves
from mulligan.core.recipe import DELAY
from mulligan.core.records import Failure, Json, Result, Status
from mulligan.importers.conversations import Exchange
from mulligan.importers.files import literal, unpacked

_ERROR = re.compile(
    r"\s*(?:(?:\[|<\w*?)?(?:[\w.]*(?:Error|Exception)|(?i:(?:tool |mcp |api )?error))"
    r"(?:[]>:]|\s*$| (?:-|\d|executing|invoking|calling|while|processing))|<exception>|Traceback \(most recent"
    r"|HTTP(?:/[\d.]+| Error)? [45]\d\d\b|[45]\d\d (?:Client|Server) Error|\{'error': ['\"{]"
    r"|(?:错误|錯誤|失败|失敗|异常|エラー|오류|에러"
    r"|(?i:ошибка|fehler|erreur|errore|erro|fout|błąd|hata|lỗi|خطأ|त्रुटि)) ?[:\uff1a]"
    # Agent frameworks and MCP servers put these texts in place of a result.
    r"|\[?An error occurred|Unknown tool\b|Tool '[^']+' (?:not found|timed out)|Timed out after \d"
    r"|\d+ validation errors?\b"
    r"|(?:Tool|Code|Tool call) execution (?:failed|denied|was not approved)|The tool call was (?:denied|interrupted)"
    r"|Model tried to call unavailable tool|Invalid (?:input|arguments) for tool|Validation failed for input"
    r"|Call id: \S+\nError:|The user doesn't want to proceed with this tool use|\[Request interrupted by user)"
)
_RETRY_PROMPT = re.compile(
    r"(?:Fix the errors and try again|Please fix (?:your mistakes|the error and try again))\.\s*$"
)
_EXIT_CODE = re.compile(
    r"<returncode>(-?\d+)<"
    r"|^\[?(?:(?:the )?(?:command|process) \w+ with (?:exit )?|exit |return ?)(?:code|status):? (-?\d+)\]?\.?$",
    re.IGNORECASE | re.MULTILINE,
)
_EDGE = 400
"""The number of characters at each end of a result that are searched for a sign of an error."""
_EXPLANATIONS = {"message", "msg", "detail", "details", "reason", "title", "description", "errormessage", "errors"}
_WRAPPERS = {"result", "output", "response", "body", "data", "content", "text", "returnvalue", "structuredcontent"}
_ERROR_KEYS = re.compile(r"error|err|iserror|callerror|error(?:message|msg|code|text)|exception|traceback")
_NO_ERROR: tuple[object, ...] = (None, False, 0, "", "0", "none", "null", "ok", "success", "false", [], {})
_SUSPICIOUS = re.compile(
    r"\b(?:error|fail(?:ed|ure|s)?|invalid|denied|forbidden|unauthori[sz]ed|unable|cannot|can't|exceeded"
    r"|not (?:found|allowed|permitted|available|valid)|no such|does(?:n't| not) exist|could(?:n't| not)"
    r"|is unknown|timed out|refused|rejected)\b"
    r"|错误|失败|无法|エラー|失敗|오류|실패|ошибка|\bfehler\b|\berreur\b",
    re.IGNORECASE,
)
_CODE = r"(?:HTTP(?:/[\d.]+| Error)?|status|code|\berror(?= \d))\W{1,4}"
_TIMEOUT = re.compile(
    r"timed? ?out(?! must| should|_)|deadline exceeded|no (?:reply|response|answer) (?:in time|within)"
    rf"|{_CODE}(?:408|504)\b"
    r"|(?:请求|連線|连接|响应)超[时時]|タイムアウト|시간 ?초과|zeitüberschreitung|тайм-?аут",
    re.IGNORECASE,
)
_LIMITED = re.compile(rf"(?<![a-z])rate.?limit|too many requests|throttl|{_CODE}429\b", re.IGNORECASE)
_CONNECTION_LOST = re.compile(
    rf"{_CODE}502\b|\b502 Server Error|bad.?gateway|connection.?(?:was )?(?:reset|aborted|closed|lost|termination)"
    r"|ECONN(?:RESET|ABORTED)|broken.?pipe|socket hang up|(?:remote|server).?disconnected",
    re.IGNORECASE,
)
_UNAVAILABLE = re.compile(
    rf"{_CODE}(?:503|529)\b|\b503 Server Error|connection.?(?:was )?refused|ECONNREFUSED|temporarily.?unavailable"
    r"|service.?(?:is )?(?:currently )?unavailable(?! (?:in|for|on|to|at)\b)"
    # A truck or a function can be overloaded too.
    r"|(?:server|service|model|engine|system|api|backend|upstream)s? (?:is |are )?(?:\w+ly )?overloaded"
    r"|overloaded_?error|(?:^|: |[\"'])overloaded\b(?! \w)",
    re.IGNORECASE,
)
_OUTAGES: dict[str, tuple[re.Pattern[str], Failure]] = {
    "rate limit": (_LIMITED, "limited"),
    "timeout": (_TIMEOUT, "timeout"),
    "connection lost": (_CONNECTION_LOST, "timeout"),
    "unavailable": (_UNAVAILABLE, "limited"),
}
"""The kinds of error that are not the call's fault, each with the failure that it is treated as.

The first that matches decides, so a 503 that tells of a reset connection leaves a write in doubt.
"""
NO_SUCH_TOOL = re.compile(
    r"(?:unknown|no such|not a valid|invalid) (?:tool|function)\b(?! (?:call|arg|input|param))|no tool named"
    r"|\b(?:tool|function) \S+ (?:not found|does not exist)",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"\s*(?:\[\w+\]|[A-Za-z][\w.]*(?: [A-Za-z]+| \d{3})?:) ?")


def status_of(exchange: Exchange, patterns: Sequence[re.Pattern[str]] = ()) -> Status:
    """Returns the status of a logged result: `ok`, `unlogged`, or the kind of failure.

    A result that matches one of the user's `patterns` is an error, even if the log marks it as a success.
    """
    text = exchange.result
    if text is None:
        return "unlogged"
    failed = looks_failed(text) if exchange.failed is None else exchange.failed
    return failure_of(text) if failed or any(pattern.search(text) for pattern in patterns) else "ok"


def compiled(patterns: Sequence[str], option: str) -> list[re.Pattern[str]]:
    """Compiles the user's regular expressions. `option` is the flag that an error message names."""
    try:
        return [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        raise MulliganError(
            f"{option}: '{error.pattern!s}' is not a valid regular expression ({error.msg}); "
            "put a backslash before a character that is meant literally"
        ) from error


def _fields(value: Json) -> Json:
    return {key.replace("_", "").lower(): item for key, item in value.items()}


def looks_failed(value: Any) -> bool:
    """Whether a result, as text or as parsed JSON, has one of the usual signs of an error."""
    if isinstance(value, str):
        if (held := literal(value)) is not value:
            return looks_failed(held)
        edges = value if len(value) <= 2 * _EDGE else f"{value[:_EDGE]}\n{value[-_EDGE:]}"
        code = next((found[1] or found[2] for found in _EXIT_CODE.finditer(edges)), None)
        return bool(int(code)) if code else bool(_ERROR.match(edges) or _RETRY_PROMPT.search(edges))
    if isinstance(value, list):  # only MCP's text parts count, since a list of records may describe other errors
        return any(
            looks_failed(part["text"])
            for part in value[:1]
            if isinstance(part, dict) and "text" in part and part.get("type") == "text"
        )
    if not isinstance(value, dict):
        return False
    fields = _fields(value)
    if (said := _says_so(fields)) is not None:
        return said
    only_wraps = fields.keys() <= {*_WRAPPERS, "type", "annotations", "meta", "id", "jsonrpc"}
    return only_wraps and any(looks_failed(item) for key, item in fields.items() if key in _WRAPPERS)


def _says_so(fields: Json) -> bool | None:
    """Whether an object's own fields say that the call failed, or None if they do not say.

    `"status": "failed"` is not enough in an object with other data, since it may describe that record and not the call.
    """
    explained, status = not _EXPLANATIONS.isdisjoint(fields), str(fields.get("status")).lower()
    is_bare = fields.keys() <= {*_EXPLANATIONS, "status", "code", "type", "instance", "timestamp", "path", "requestid"}
    codes = [fields.get(key) for key in ("statuscode", "httpstatus", *["status", "code"] * (explained and is_bare))]
    exits = [fields[key] for key in ("exitcode", "returncode") if type(fields.get(key)) is int]
    errors = (
        item.lower() if isinstance(item, str) else item for key, item in fields.items() if _ERROR_KEYS.fullmatch(key)
    )
    marks = [
        any(fields.get(key) is False for key in ("success", "ok")),
        any(item not in _NO_ERROR for item in errors),
        status == "error"
        or fields.get("type") == "error"
        or (status in ("fail", "failed", "failure") and explained and is_bare),
        isinstance(fields.get("errors"), list) and fields["errors"] and fields.keys() <= {"errors", "data"},
        any(re.fullmatch(r"[45]\d\d", str(code)) for code in codes),
        any(exits),
    ]
    if fields.get("iserror") is False:
        return False
    return True if any(marks) else False if exits or True in (fields.get("success"), fields.get("ok")) else None


def is_doubtful(text: str) -> bool:
    """Whether a result that was not taken for an error reads like one."""
    value = literal(text)
    while isinstance(value, dict) and len(value) == 1 and _fields(value).keys() <= _WRAPPERS:
        value = literal(*value.values())
    if isinstance(value, dict):
        told = [
            item
            for key, item in _fields(value).items()
            if key in {*_EXPLANATIONS, "status", "stderr"} - {"title", "description"}
        ]
    else:
        told = [value]
    openings = (item.strip()[:_EDGE].partition("\n")[0] for item in told if isinstance(item, str))
    return looks_failed(text) or any(map(_SUSPICIOUS.search, openings))


def _outages_in(text: str) -> Iterator[tuple[str, Failure]]:
    text = text if len(text) <= 10 * _EDGE else f"{text[: 5 * _EDGE]}\n{text[-5 * _EDGE :]}"
    return ((kind, failure) for kind, (pattern, failure) in _OUTAGES.items() if pattern.search(text))


def failure_of(text: str) -> Failure:
    """Classifies an error's text by what it says of the call.

    After `limited`, nothing was done and the call may work later. After `timeout`, a write may have happened. Any other
    error is `rejected`.
    """
    return next((failure for _, failure in _outages_in(text)), "rejected")


def outage_kind(result: Result) -> str:
    """Returns the name under which users see a result whose status is `timeout` or `limited`."""
    usual = "timeout" if result.status == "timeout" else "rate limit"
    return next((kind for kind, failure in _outages_in(result.text) if failure == result.status), usual)


def envelope(text: str) -> str | None:
    """Returns an error's text as a template for `world.wording`, with `{message}` in place of its specific part.

    Returns None if the text makes no usable template.
    """
    if len(text) > 10 * _EDGE:
        return None
    if isinstance(value := unpacked(text), dict):
        texts = (item for _, item in leaves(value) if isinstance(item, str))
        message = json.dumps(max(texts, key=len, default=""), ensure_ascii=False)
        form = json.dumps(value, ensure_ascii=False).replace(message, '"{message}"', 1)
    else:
        form = f"{prefix[0]}{{message}}" if (prefix := _PREFIX.match(text)) else "{message}"
    return form if form.count("{message}") == 1 and len(form) < 300 and not DELAY.search(form) else None
