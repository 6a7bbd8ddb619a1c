"""Tools that live outside the built-in state: Python functions, MCP servers, and schemas that a model simulates."""
