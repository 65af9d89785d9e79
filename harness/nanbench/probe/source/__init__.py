"""The index of source files, and what each statement in them does."""
