"""Turns evidence into answers: the origin, the line to change and their wording. It starts no process."""
