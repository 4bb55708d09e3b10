"""How the sandbox fails."""


class SandboxError(Exception):
    """The sandbox cannot do what was asked. The first line of the message names the cause."""


class WaitTimeout(SandboxError):
    """Something that was awaited did not happen in time. The message says what was there instead."""
