"""A pool of processes that stop with their parent, at once and without leaving half-written files."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Literal

from onnxdiff.util import atomic


class Workers(ProcessPoolExecutor):
    def __init__(self, count: int) -> None:
        super().__init__(count, initializer=_obey_the_parent)

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> Literal[False]:
        for worker in multiprocessing.active_children() if kind else ():
            worker.terminate()
        self.shutdown(cancel_futures=True)
        return False


def _obey_the_parent() -> None:
    def stop(number: int, frame: object) -> None:
        # After an exception the pool would only go on to the next model.
        atomic.discard_staged()
        os._exit(1)

    def stop_when_orphaned() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
