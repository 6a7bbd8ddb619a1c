"""tools.py as an MCP server: over stdio, or with a port as its argument at http://127.0.0.1:PORT/mcp."""

import functools
import inspect
import sys

import tools
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop", log_level="WARNING")


def offer(function):
    @functools.wraps(function)
    def tool(**arguments):
        try:
            return function(**arguments)
        except (LookupError, ValueError) as error:
            raise ToolError(str(error)) from error  # the SDK hides the text of any other exception

    server.add_tool(tool)


for name, function in vars(tools).items():
    if inspect.isfunction(function) and not name.startswith("_"):
        offer(function)

if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
