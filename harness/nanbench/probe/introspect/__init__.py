"""Reads a running program's frames, values and exceptions, without running or changing any of it."""
