"""Runs jobs side by side in short slices of time, so that a shared host slows them all alike."""

import contextlib
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from measure import PROCESS_GROUPS, Result

SLICE_SECONDS = 0.02


def in_slices(jobs: Mapping[str, Callable[[], Result]]) -> dict[str, Result]:
    """Gives the whole machine to each job's command in turn, and stops the others meanwhile.

    A job keeps its turn after it has ended, so every time stretches by the number of jobs. A wait
    for the disk goes on while its job is stopped, so this suits only jobs that compute.
    """
    threads: dict[str, int] = {}

    def run(name: str) -> Result:
        threads[name] = threading.get_ident()
        return jobs[name]()

    def send(name: str, number: int) -> None:
        with contextlib.suppress(KeyError, ProcessLookupError):
            os.killpg(PROCESS_GROUPS[threads[name]], number)

    with ThreadPoolExecutor(len(jobs)) as pool:
        runs = {name: pool.submit(run, name) for name in jobs}
        try:
            for turn in itertools.cycle(jobs):
                if all(job.done() for job in runs.values()):
                    break
                for other in jobs.keys() - {turn}:
                    send(other, signal.SIGSTOP)
                send(turn, signal.SIGCONT)
                time.sleep(SLICE_SECONDS)
        finally:
            for name in jobs:
                send(name, signal.SIGKILL)
    return {name: job.result() for name, job in runs.items()}
