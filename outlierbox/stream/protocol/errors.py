"""The exceptions that `Sender` and `Receiver` raise."""


class BoxError(OSError):
    """Base class: the box rejected a message, could not store it, or did not reply."""


class RefusedError(BoxError):
    """The box rejected vectors, a trigger or a request. The message gives the reason."""


class SetAsideError(BoxError):
    """The box moved a `Sender`'s earlier vectors from the open batch to a set-aside file."""


class StorageError(BoxError):
    """The box cannot write its journal, or has restarted without it."""


class NoAnswerError(BoxError, TimeoutError):
    """The box is not running, does not accept this client's key, or is blocked."""
