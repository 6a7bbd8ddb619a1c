"""Readers for the formats of logs. Each converts its format to OpenAI-style messages whose content is blocks."""
