"""Plain data that crosses processes and is saved, and `judge()`. It needs only the standard library."""
