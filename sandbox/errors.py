"""The exceptions of the sandbox package."""


class SandboxError(Exception):
    """A failure whose message states the cause and, if there is one, the fix."""


class WorkerLostError(SandboxError):
    """The worker exited during a request, so it is unknown whether the request took effect."""
