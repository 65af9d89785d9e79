"""The reasons to think that a line of a slice is the one to change. docs/architecture.md has their weights."""
