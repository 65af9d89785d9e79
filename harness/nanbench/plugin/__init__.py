"""The scenario contract, and finding plugins."""
