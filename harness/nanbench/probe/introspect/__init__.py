"""Looking at running code, its source and its values, without running any of it."""
