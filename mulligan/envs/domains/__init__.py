"""`Domain`, which is a short way to write an environment, and the eight built-in domains. This package is private."""
