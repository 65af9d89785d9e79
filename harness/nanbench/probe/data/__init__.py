"""What the probe records, as plain data. It needs only the standard library."""
