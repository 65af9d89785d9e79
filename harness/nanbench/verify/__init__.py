"""`nanbench verify`: trying fixes on a command that the user types."""
