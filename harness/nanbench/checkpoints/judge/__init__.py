"""Deciding what the arrays' values mean."""
