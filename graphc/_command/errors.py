"""The error for a command that cannot do as it was asked."""


class CommandError(Exception):
    """Its message is all that the user sees."""
