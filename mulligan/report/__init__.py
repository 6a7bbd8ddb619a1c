"""Findings as tables, for the terminal, for sheets and for the HTML report. Private."""
