"""Trials that run a command line, for `nanbench verify` and for scenarios whose config is a `Command`."""
