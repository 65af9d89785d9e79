"""Deciding what the arrays' values mean, and which of a run's checkpoints came first."""
