"""What real MCP servers send besides text."""

import sys

import pytest

from mulligan.core.records import Call
from mulligan.core.schemas import declared_schema, violation
from mulligan.engine.user_code import Refusal
from mulligan.envs.services.mcp import McpServer

SERVER = """
from mcp import MCPError
from mcp.server import MCPServer
from mcp.types import INTERNAL_ERROR, EmbeddedResource, ImageContent, TextResourceContents

server = MCPServer("files", log_level="CRITICAL")


@server.tool(name="files.read", structured_output=False)
def read(path: str):
    if path == "gone":
        raise MCPError(INTERNAL_ERROR, "no such file")
    held = TextResourceContents(uri="file:///a", text="the whole file")
    return [EmbeddedResource(resource=held), ImageContent(data="AA==", mime_type="image/png")]


server.run()
"""


def test_an_embedded_resource_is_shown_and_an_internal_error_is_the_tools_answer():
    server = McpServer("files", [sys.executable, "-c", SERVER], 30, {}, {})
    try:
        assert server.call("files.read", {"path": "a"}) == ["the whole file", "[image image/png]"]
        with pytest.raises(Refusal, match="no such file"):
            server.call("files.read", {"path": "gone"})
    finally:
        server.close()


@pytest.mark.parametrize("named", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_schema_of_draft_7_checks_its_tuples(named):
    point = {"type": "array", "items": [{"type": "number"}, {"$ref": "#/definitions/unit"}]}
    given = named | {"type": "object", "properties": {"at": point}, "definitions": {"unit": {"enum": ["m"]}}}
    tools = [declared_schema({"name": "move", "inputSchema": given})]
    assert violation(Call(name="move", arguments={"at": [1, "m"]}), tools) is None
    assert violation(Call(name="move", arguments={"at": [1, "ft"]}), tools).kind == "bad_value"
