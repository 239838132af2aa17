"""The worker's entry point."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path


def main() -> None:
    setup = json.loads(sys.argv.pop())
    if "parent_pipe" in setup:
        from .guard import fork_under_guard

        fork_under_guard(setup["parent_pipe"], setup["scratch"])
    # What a runtime prints goes to the log, and it finds nothing to read.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    entries = setup["path"] + [entry for entry in sys.path if entry not in setup["path"]]
    sys.path[:] = [str(Path(entry).absolute()) for entry in entries]
    # Whatever files it drops go with the folder.
    os.chdir(setup["scratch"])

    from .server import serve

    serve(setup, requests, replies)
    os._exit(0)
