"""Doing many jobs: here, in other processes or on a Dask cluster, and going on when a worker is killed."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from onnxdiff.util import progress
from onnxdiff.util.gc import collect_between_jobs
from onnxdiff.util.wording import one_line

Job = TypeVar("Job")
Result = TypeVar("Result")
Record = TypeVar("Record", bound=Any)

Workers = Executor | int | str | None
"""An executor; a number of processes; the address of a Dask scheduler; or None for this process."""


def map_jobs(
    work: Callable[[Job, Path], Result],
    jobs: Sequence[Job],
    workers: Workers,
    description: str,
    lost: Callable[[Job, str], Result],
) -> list[Result]:
    """The results in the order of the jobs. An error that `work` raises ends them all.

    `work` also gets the folder that the job's relative paths start from: `Path()` for a worker in the
    caller's own. A job whose worker died is done again. If that fails too, `lost` is given the cause.
    """
    results: dict[int, Result] = {}
    waiting, causes = dict(enumerate(jobs)), {}
    with _executor(workers, len(jobs)) as executor, progress.task(description, len(jobs)) as advance:

        def attempt(some: Mapping[int, Job]) -> None:
            for index, outcome in _outcomes(work, some, executor):
                if isinstance(outcome, str):
                    causes[index] = outcome
                    continue
                results[index], error = outcome
                if error:
                    raise error
                advance(1)

        attempt(waiting)
        # One at a time, since the usual killer is a lack of memory.
        for index in sorted(causes):
            attempt({index: jobs[index]})
    return [
        results[index] if index in results else lost(job, causes[index]) for index, job in waiting.items()
    ]


def rebased(record: Record, folder: Path, *names: str) -> Record:
    """The dataclass with the paths in these fields starting from the folder that `work` was given."""
    paths = {name: value for name in names if isinstance(value := getattr(record, name), str | os.PathLike)}
    return replace(record, **{name: folder / path for name, path in paths.items()})


def _outcomes(work: Any, jobs: Mapping[int, Any], executor: Executor | None) -> Iterator[tuple[int, Any]]:
    """What `_perform` gave for each job, or as text why it gave nothing."""
    if executor is None:
        yield from ((index, _perform(work, job, None)) for index, job in jobs.items())
        return
    futures: dict[Future[Any], int] = {}
    try:
        for index, job in jobs.items():
            try:
                futures[executor.submit(_perform_pickled, work, pickle.dumps(job), Path.cwd())] = index
            except BrokenExecutor as error:
                yield index, one_line(error)
        for future in as_completed(futures):
            try:
                outcome = future.result()
            except CancelledError:
                outcome = "its job was cancelled"
            except Exception as error:  # Each kind of executor has errors of its own.
                outcome = one_line(error) or repr(error)
            yield futures[future], outcome
    finally:
        for future in futures:
            future.cancel()


def _perform(work: Any, job: Any, folder: Path | None) -> tuple[Any, Exception | None]:
    """An error of the work is returned, so that one that is raised is the executor's."""
    try:
        with progress.listening(None):
            return work(job, folder if folder and folder != Path.cwd() else Path()), None
    except Exception as error:
        return None, error
    finally:
        collect_between_jobs()


def _perform_pickled(work: Any, job: bytes, folder: Path) -> tuple[Any, Exception | None]:
    """Unpickling a job may read files, which neither a scheduler nor a worker's own loop is to do."""
    return _perform(lambda pickled, start: work(pickle.loads(pickled), start), job, folder)


def _executor(workers: Workers, jobs: int) -> AbstractContextManager[Executor | None]:
    if isinstance(workers, str):
        from onnxdiff.util.cluster import Cluster

        return Cluster(workers)
    if not isinstance(workers, int):
        return nullcontext(workers)
    if min(workers, jobs) <= 1:
        return nullcontext()
    from onnxdiff.util.processes import Processes

    return Processes(min(workers, jobs))
