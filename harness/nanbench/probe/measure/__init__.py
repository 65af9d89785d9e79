"""Measuring how large each statement's values are in a few updates, and which comes from which."""
