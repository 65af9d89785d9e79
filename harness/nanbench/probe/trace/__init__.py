"""The origin tracer: follows each non-finite value from the operation that made it."""
