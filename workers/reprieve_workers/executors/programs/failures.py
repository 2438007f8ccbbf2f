"""An exception as a call's result, from which its client raises the same one."""

import errno

from reprieve_scheduler.errors import ReprieveError
from reprieve_workers.runtime.execution import Result


def failure(error: OSError | ReprieveError) -> Result:
    if isinstance(error, ReprieveError):
        return Result("failed", {"raises": type(error).__name__, "cause": str(error)}, error=str(error))
    # By name, since the numbers differ between systems.
    name = errno.errorcode.get(error.errno or errno.EIO, "EIO")
    cause = error.strerror or str(error)
    value = {
        "raises": "OSError",
        "errno": name,
        "cause": cause,
        "path": error.filename and str(error.filename),
    }
    return Result("failed", value, error=f"{error.filename}: {cause}" if error.filename else cause)
