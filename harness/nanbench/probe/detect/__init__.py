"""The detectors, the ledger that they write to, and the hooks that bring them events."""
