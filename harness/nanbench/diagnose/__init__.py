"""`nanbench diagnose`: the scenarios' detectors and tracer, pointed at a script that knows nothing of them."""
