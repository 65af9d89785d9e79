"""Keeping passwords, keys and tokens out of the files that people share. `redactor.py` is the way in."""
