"""How each family of models writes its calls and its reasoning, and which of vLLM's parsers read them."""

import re
from dataclasses import dataclass, replace

from mulligan.core.records import Json, Turn
from mulligan.models.call_readers import Reader, gemma_call, json_calls, named_json, python_calls, tagged
from mulligan.models.messages import CUT_OFF, parse_reply, read_call

UNPARSED = "a tool call could not be parsed"


@dataclass(frozen=True)
class Syntax:
    """The patterns are regular expressions, in which a dot matches a line break too."""

    parser: str
    """vLLM's name for it."""
    signs: tuple[str, ...]
    """What a chat template holds if it writes this syntax."""
    mark: str = ""
    """The pattern of whatever shows that a call was tried. Without one, calls are Hermes blocks."""
    block: str = ""
    read: Reader = named_json
    frame: str = "(?!)"
    """The pattern of markup that is no part of the words."""
    thought: tuple[str, str] = ("<think>", "</think>")
    reasoning_parser: str = "qwen3"
    ends: tuple[str, ...] = ()
    """Tokens that end a turn, besides the one with which the template closes an answer. That for calls is first."""

    def parse(self, text: str, tools: list[Json], *, cut_off: bool = False) -> Turn:
        """One bad call makes the whole turn malformed, and none runs."""
        if not self.mark:
            return parse_reply(text, cut_off=cut_off)
        reasoning, body = self._split(text)
        words = self.unframed(re.sub(self.block, "\n", body, flags=re.DOTALL)).strip()
        try:
            blocks = list(re.finditer(self.block, body, re.DOTALL))
            calls = tuple(read_call(*call) for block in blocks for call in self.read(block, tools))
            tried = re.search(self.mark, body)
            if not (cut_off or re.search(self.mark, words) or (tried and not calls)):
                return Turn(text=words, reasoning=reasoning, calls=calls)
        except (ValueError, SyntaxError, TypeError, RecursionError):
            pass
        return Turn(text=self.unframed(body).strip(), reasoning=reasoning, malformed=CUT_OFF if cut_off else UNPARSED)

    def unframed(self, text: str) -> str:
        return re.sub(self.frame, "", text)

    def _split(self, text: str) -> tuple[str, str]:
        """The reasoning and the rest. A closing mark is enough, unless it also closes other things."""
        opening, closing = self.thought
        if not text.lstrip().startswith(opening):
            before_calls = re.split(self.mark, text, maxsplit=1)[0]
            if closing not in before_calls or re.fullmatch(self.frame, closing):
                return "", text
        reasoning, _, rest = text.lstrip().removeprefix(opening).partition(closing)
        return reasoning.strip(), rest


HERMES = Syntax("hermes", ())
_XML = Syntax(
    "qwen3_coder",
    ("<function=", "<tool_call>"),
    r"</?tool_call>|<function=",
    r"<tool_call>\s*<function=(?P<name>[^>\n]+)>(?P<body>.*?)</function>\s*</tool_call>",
    tagged(r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"),
)
_GLM = Syntax(
    "glm47",
    ("<arg_key>", "<|observation|>"),
    r"</?tool_call>",
    r"<tool_call>(?P<name>[^<\s]+)(?P<body>.*?)</tool_call>",
    tagged(r"<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"),
    reasoning_parser="glm47",
    ends=("<|observation|>", "<|user|>"),
)
_DEEPSEEK = Syntax(
    "deepseek_v31",
    ("<｜tool▁sep｜>",),
    "<｜tool▁",
    r"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?(?P<name>[^<\n]+)(?:<｜tool▁sep｜>|\n```json)(?P<body>.*?)"
    r"(?:```)?<｜tool▁call▁end｜>",
    frame="<｜tool▁calls▁(?:begin|end)｜>",
    reasoning_parser="deepseek_v3",
)
_MISTRAL = Syntax(
    "mistral",
    ("[TOOL_CALLS]", "[ARGS]"),
    r"\[TOOL_CALLS\]",
    r"\[TOOL_CALLS\](?P<name>[^\[\s]+)(?:\[CALL_ID\]\w+)?\[ARGS\](?P<body>.*?)(?=\[TOOL_CALLS\]|\Z)",
    thought=("[THINK]", "[/THINK]"),
    reasoning_parser="mistral",
)
SYNTAXES = (
    replace(_XML, parser="granite_toolcall_parser", signs=(*_XML.signs, "<|start_of_role|>")),
    _XML,
    _GLM,
    replace(_GLM, parser="poolside_v1", signs=("<arg_key>", "</assistant>"), reasoning_parser="poolside_v1", ends=()),
    replace(_DEEPSEEK, parser="deepseek_v3", signs=(*_DEEPSEEK.signs, "```json"), reasoning_parser="deepseek_r1"),
    _DEEPSEEK,
    Syntax(
        "deepseek_v41",
        ("｜DSML｜",),
        "｜DSML｜",
        r'<｜DSML｜ ?invoke name="(?P<name>[^"]+)">(?P<body>.*?)</｜DSML｜ ?invoke>',
        tagged(
            r'<｜DSML｜ ?parameter name="(?P<key>[^"]+)" string="(?P<text>\w+)">(?P<value>.*?)</｜DSML｜ ?parameter>'
        ),
        r"</?｜DSML｜ ?\w*calls>",
        reasoning_parser="deepseek_v41",
    ),
    _MISTRAL,
    replace(_MISTRAL, signs=("[TOOL_CALLS]",), block=r"\[TOOL_CALLS\](?P<body>.*)", read=json_calls),
    Syntax(
        "gemma4",
        ("<|tool_call>call:",),
        r"<\|tool_call>|<tool_call\|>",
        r"<\|tool_call>call:(?P<name>[^{\s]+)(?P<body>\{.*?)<tool_call\|>",
        gemma_call,
        thought=("<|channel>thought", "<channel|>"),
        reasoning_parser="gemma4",
        ends=("<|tool_response>",),
    ),
    Syntax(
        "llama3_json",
        ("<|start_header_id|>", "ipython"),
        r'<\|python_tag\|>|\{\s*"name"\s*:\s*"[^"]*",\s*"parameters"',
        r'(?:<\|python_tag\|>\s*)?(?P<body>\{\s*(?:"type":\s*"function",\s*)?"name"\s*:\s*"[^"]*",\s*"parameters".*)',
        json_calls,
        ends=("<|eom_id|>",),
    ),
    Syntax(
        "openai",
        ("<|channel|>commentary",),
        r"to=functions",
        r"to=functions\.(?P<name>[^<\s]+)[^{]*?<\|message\|>(?P<body>.*)",
        frame=r"<\|start\|>assistant|<\|channel\|>(?:final|commentary)|<\|message\|>|<\|end\|>",
        thought=("<|channel|>analysis<|message|>", "<|end|>"),
        reasoning_parser="openai_gptoss",
        ends=("<|call|>",),
    ),
    Syntax(
        "muse",
        ("<atem:invoke",),
        "<atem:",
        r'<atem:invoke name="(?P<name>[^"]+)">(?P<body>.*?)</atem:invoke>',
        tagged(r'<atem:parameter name="(?P<key>[^"]+)">(?P<value>.*?)</atem:parameter>'),
        r"(?:<\|start\|>assistant)? ?to=[^<\s]+<\|message\|>|</?atem:function_calls>|<\|eom\|>",
        thought=("to=self<|message|>", "<|eom|>"),
        reasoning_parser="muse",
    ),
    Syntax(
        "inkling",
        ("<|content_invoke_tool_json|>",),
        r"<\|content_invoke_tool_json\|>",
        r"[\w.-]*<\|content_invoke_tool_json\|>(?P<body>.*?)<\|end_message\|>",
        json_calls,
        r"<\|(?:message_model|content_text|end_message)\|>",
        thought=("<|content_thinking|>", "<|end_message|>"),
        reasoning_parser="inkling",
    ),
    Syntax(
        "lfm2",
        ("<|tool_call_start|>",),
        r"<\|tool_call_(?:start|end)\|>",
        r"<\|tool_call_start\|>(?P<body>.*?)<\|tool_call_end\|>",
        python_calls,
    ),
    Syntax(
        "olmo3",
        ("<function_calls>", "<|im_start|>"),
        r"</?function_calls>",
        r"<function_calls>(?P<body>.*?)</function_calls>",
        python_calls,
        reasoning_parser="olmo3",
        ends=("<|im_end|>",),
    ),
    replace(HERMES, parser="granite4", signs=("<tool_call>", "<|start_of_role|>")),
    HERMES,
)


def syntax_of(template: str) -> Syntax:
    """The first that fits."""
    return next(syntax for syntax in SYNTAXES if all(sign in template for sign in syntax.signs))
