"""Argument parsing and terminal output. Commands import what they need when they run, so --help is quick."""
