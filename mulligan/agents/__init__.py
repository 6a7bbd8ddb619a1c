"""Evaluates agents that run their own loop: a Python function, or any program that speaks MCP.

This package is private.
"""
