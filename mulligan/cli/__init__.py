"""The command line, which parses arguments and prints tables. This package is not part of the public API."""
