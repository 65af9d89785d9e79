"""Follows running statements, to label non-finite values and to measure the sizes of the others."""
