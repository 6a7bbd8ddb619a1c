"""`mulligan init`: a project that works as it is, for a user to make their own."""

import re
import runpy
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_text, shipped, write_records, write_text

_FILES = ("README.md", "recipe.yaml", "domain.py", "tools.py", "server.py", "requests.jsonl")
_MADE_UP = {"tasks.jsonl": ("shop_tasks.py", "tasks"), "logs.jsonl": ("shop_logs.py", "logs")}
"""For each file of records, the script in examples/ and its function that makes them from the shop's tools."""


def write_project(folder: Path, mcp: str | None) -> list[str]:
    """`mcp` is `stdio` or a URL, for the tools to be reached through server.py. Returns the files' names."""
    if mcp is not None and mcp != "stdio" and not re.match(r"https?://", mcp):
        raise MulliganError(f"--mcp is stdio or a URL, such as http://127.0.0.1:8765/mcp, and not '{mcp}'")
    if taken := [name for name in (*_FILES, *_MADE_UP) if (folder / name).exists()]:
        raise MulliganError(f"{folder / taken[0]} exists; name a new folder")
    texts = {name: read_text(shipped("examples", "shop", name)) for name in _FILES}
    if mcp:
        source = '[sys.executable, HERE / "server.py"]' if mcp == "stdio" else repr(mcp)
        domain = texts["domain.py"].replace('HERE / "tools.py"', source)
        texts["domain.py"] = domain.replace("from pathlib", "import sys\n" * (mcp == "stdio") + "from pathlib")
    for name, text in texts.items():
        write_text(folder / name, text)
    shop = runpy.run_path(str(shipped("examples", "shop", "tools.py")))
    for name, (script, function) in _MADE_UP.items():
        write_records(folder / name, runpy.run_path(str(shipped("examples", script)))[function](shop))
    return [*_FILES, *_MADE_UP]
