"""The part of `diagnose` and `verify` that runs inside the script, in whichever environment that has."""
