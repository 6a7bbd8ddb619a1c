"""The one engine: it runs the tools of any `Environment`, and finds out the rest by execution. Private."""
