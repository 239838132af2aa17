"""A small process above the worker, which ends it when onnxdiff ends, however that happens.

The worker cannot watch for itself: a runtime that hangs may hold the interpreter's lock.
"""

from __future__ import annotations

import os
import shutil
import signal
import threading
from contextlib import suppress


def fork_under_guard(parent_pipe: int, scratch: str) -> None:
    """Returns in the worker alone. `parent_pipe` is a pipe whose other end only onnxdiff holds."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not (worker := os.fork()):
        os.setpgid(0, 0)
        os.close(parent_pipe)
        return

    def kill(*_: object) -> None:
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)

    with suppress(OSError):  # Both set the group, since either may run first.
        os.setpgid(worker, worker)
    signal.signal(signal.SIGTERM, kill)
    threading.Thread(target=lambda: kill(os.read(parent_pipe, 1)), daemon=True).start()
    _, status = os.waitpid(worker, 0)
    kill()  # Whatever the runtime started.
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
