"""Turning a diagnosis's ranked lines into candidate edits. It reads the user's files, and never writes to them."""
