"""Turning a file into named arrays, without running code from it."""
