"""`Domain`, a short way to write an environment, and the eight built-in ones. Private."""
