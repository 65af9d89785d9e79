"""The patches through which the probe hears torch, numpy and threads, with the private names and version facts."""
