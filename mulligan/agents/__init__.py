"""Agents with a loop of their own, as policies: a Python function, or anything that speaks MCP."""
