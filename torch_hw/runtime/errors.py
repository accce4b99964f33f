"""The error that is the user's to put right. Any other exception is a bug, and shows its traceback."""


class InputError(ValueError):
    """Bad data, settings or files. The message is one line that names the cause."""
