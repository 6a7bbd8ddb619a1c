"""The faults that any environment gets: the injector, its error texts, and planted mistakes. Private."""
