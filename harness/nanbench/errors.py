"""Exceptions that are part of the public interface."""


class InputError(Exception):
    """Bad usage or input. The command line prints the message as one line and exits with 2."""


class Skip(Exception):
    """Raised by a scenario that cannot run here. The trial is recorded as skipped, with this reason."""


class NotTestable(Exception):
    """Raised by a claim's test when the trials cannot decide it, with the reason."""
