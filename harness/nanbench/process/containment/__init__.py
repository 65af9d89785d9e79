"""Keeping a command from changing or reaching anything outside its private copy. `supervisor.py` is the way in."""
