"""Every error that a caller is meant to catch. Each message names the cause and the fix.

DibsError
    BadInput        the request is wrong
        NeverFits   no registered node is big enough
        NotFound    no such job or task
        TooLarge    the request is over a stated limit
    Conflict        the request is fine, but not in the present state
    Denied          the caller may not do this
        Unidentified    there is no token, or it is not a valid one
    Busy            the caller is over a limit of rate, and may try again
        TooSlow     the request took too long to arrive
    StoreFailure    the change could not be saved, so it was not made
    Unreachable     the cluster, or the node that is needed, does not answer
    WaitTimeout     the jobs did not end in the time given
    CallFailed      an Executor's call has no result, and raised nothing that can be passed on
        OutOfMemory     its worker was killed for its use of memory
"""


class DibsError(Exception):
    http_status = 500
    exit_status = 1


class BadInput(DibsError):
    http_status = 400
    exit_status = 2


class NeverFits(BadInput):
    http_status = 422


class NotFound(BadInput):
    http_status = 404


class TooLarge(BadInput):
    http_status = 413


class Conflict(DibsError):
    http_status = 409


class Denied(DibsError):
    http_status = 403


class Unidentified(Denied):
    http_status = 401


class Busy(DibsError):
    http_status = 429


class TooSlow(Busy):
    http_status = 408


class StoreFailure(DibsError):
    http_status = 507


class Unreachable(DibsError):
    http_status = 503


class WaitTimeout(DibsError, TimeoutError):
    pass


class CallFailed(DibsError):
    def __init__(self, message: str, reason: str = "", task: str = "") -> None:
        """`reason` is as for a job, such as "timeout". `task` is the worker's id, for `dibs logs`."""
        super().__init__(message)
        self.reason, self.task = reason, task


class OutOfMemory(CallFailed, MemoryError):
    pass


BY_NAME = {kind.__name__: kind for top in DibsError.__subclasses__() for kind in (top, *top.__subclasses__())}
