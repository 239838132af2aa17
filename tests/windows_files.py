"""Windows' rule on Linux: a file that is open or mapped can be neither replaced nor deleted.

`pytest --windows-files` holds every test to it, and the `windows_files` fixture one. It binds what onnxdiff
does in the test's own process and in workers forked from it.
"""

import contextlib
import errno
import os
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import onnxdiff
from onnxdiff.util import atomic

IS_AVAILABLE = Path("/proc/self/maps").exists()
_PACKAGE = str(Path(onnxdiff.__file__).parent) + os.sep
_TESTS = str(Path(__file__).parent) + os.sep
_logs = []


@contextlib.contextmanager
def enforced():
    """Gives a list that ends up with the refusals, since the code may swallow an error and leave the file."""
    refusals = []
    with tempfile.TemporaryFile("a+") as log, mock.patch.object(atomic, "OPEN_FILES_ARE_LOCKED", True):
        _logs.append(log)
        try:
            yield refusals
        finally:
            _logs.pop()
            log.seek(0)
            refusals += log.read().splitlines()


def _is_in_use(status):
    for descriptor in os.listdir("/proc/self/fd"):  # noqa: PTH208
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor)), status):
                return True
    place = [f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}", str(status.st_ino)]
    return any(line.split()[3:5] == place for line in Path("/proc/self/maps").read_text().splitlines())


def _audit(event, arguments):
    if not _logs or event not in ("os.remove", "os.rename"):
        return
    # What a test does in the middle of a command stands for another program.
    stack = [
        frame for frame in traceback.extract_stack()[:-1] if frame.filename.startswith((_PACKAGE, _TESTS))
    ]
    if not stack or stack[-1].filename.startswith(_TESTS):
        return
    names = arguments[: len(arguments) // 2]
    for name, folder in zip(names, arguments[len(names) :], strict=True):
        try:
            status = os.stat(name, dir_fd=None if folder == -1 else folder, follow_symlinks=False)
        except OSError:
            continue
        if _is_in_use(status):
            print(
                f"{event} of {name} under {stack[-1].filename}:{stack[-1].lineno}", file=_logs[-1], flush=True
            )
            raise PermissionError(errno.EACCES, "The file is being used by another process", name)


sys.addaudithook(_audit)
