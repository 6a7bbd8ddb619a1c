"""The table of faults, the injector, its error texts, and the planting of mistakes. This package is private."""
