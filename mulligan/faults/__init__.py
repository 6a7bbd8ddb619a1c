"""The table of faults, the injector, its error texts, and planted mistakes. Private."""
