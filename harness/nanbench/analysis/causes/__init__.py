"""The rules that work out the line to edit, and the edit, from an origin and from what was measured."""
