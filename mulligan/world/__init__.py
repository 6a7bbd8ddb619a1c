"""Tools, tasks, faults and the oracle. Private."""
