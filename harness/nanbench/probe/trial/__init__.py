"""The probe's front for scenarios: `Trial`, and the session that runs a training function."""
