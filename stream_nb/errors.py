"""Errors that are shown to users as one line: the cause, then the remedy."""


class StreamNBError(Exception):
    """Something the user can put right."""


class InvalidInput(StreamNBError, ValueError):
    """A message, file or setting that can never be processed as it is."""


class Unavailable(StreamNBError):
    """Kafka or Redis cannot do the work now; the same work may succeed later."""


class HistoryLost(StreamNBError):
    """The model cannot be made whole from what Kafka still holds."""
