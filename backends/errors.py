"""What a back end raises for the user to read."""


class DeviceError(RuntimeError):
    """A device cannot be used. The message tells the user what to do about it."""
