"""What a device can answer instead of a result."""


class Unsupported(Exception):
    """The case is valid, but this device does not handle it. The message says why."""


class Unavailable(Exception):
    """The device cannot be used at all. The message gives the cause and the cure."""


class BuildError(Exception):
    """A kernel does not compile. The message holds the compiler's log."""
