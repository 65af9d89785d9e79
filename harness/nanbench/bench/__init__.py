"""Planning trials and running them in isolation."""
