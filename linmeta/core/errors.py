"""The errors that callers may want to tell apart."""


class DivergenceError(ValueError):
    """A fixed step was too large for the data."""


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used."""
