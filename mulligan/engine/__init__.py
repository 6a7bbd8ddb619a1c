"""The engine runs the tools of any `Environment`, and finds out the rest by executing them. This package is private."""
