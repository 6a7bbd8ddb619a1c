"""This private package plays episodes, gathers candidate turns, and builds and exports the training data."""
