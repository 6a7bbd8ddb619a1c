"""Rollouts, candidates, importers and the dataset builder. Private."""
