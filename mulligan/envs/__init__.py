"""Environments: a user's own, the synthetic world, BFCL and the replay of logs. Private."""
