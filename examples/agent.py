"""An agent of the OpenAI Agents SDK, tested over MCP: mulligan eval recipe.yaml --policy agent.py:run"""

import os

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

set_tracing_disabled(True)
MODEL = OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI())  # at OPENAI_BASE_URL, with OPENAI_API_KEY


async def run(task, **options):
    said = [{"role": m["role"], "content": m["content"]} for m in task.messages if m["role"] != "tool" and m["content"]]
    async with MCPServerStreamableHttp({"url": task.url}, client_session_timeout_seconds=60, **options) as tools:
        return (await Runner.run(Agent("Assistant", model=MODEL, mcp_servers=[tools]), said)).final_output


async def retrying(task):
    """The SDK sends a call that timed out again, and the model never hears of it."""
    return await run(task, max_retry_attempts=2, retry_backoff_seconds_base=0.1)
