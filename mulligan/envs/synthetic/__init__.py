"""The synthetic world: domains, their graphs of steps, and the reference that follows them. Private."""
