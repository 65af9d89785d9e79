"""Turns backward() and step() into events, takes their readings, and keeps the ledger."""
