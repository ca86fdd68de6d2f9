"""Why a call cannot be served, other than by a refusal."""

SHUTTING_DOWN = "The session service is shutting down. Repeat the call."
NO_LEASE = "This replica has lost its lease on the store. Repeat the call."


class Unavailable(Exception):
    """The call may be repeated. Its text is for the caller, and holds no content."""


class Leaving(Unavailable):
    """This process is shutting down, and has done nothing for the call."""


class CursorOutOfRange(Exception):
    """after_seq is not of this session's log."""
