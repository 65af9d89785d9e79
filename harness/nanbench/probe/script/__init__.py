"""The part of `nanbench diagnose` that runs inside the script, in whichever environment that has."""
