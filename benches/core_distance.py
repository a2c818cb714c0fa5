"""Prints how long a word takes to pass between the two cores that this process may use.

A virtual machine's host may move them between one cache and two chiplets at any time. The figure
includes the interpreter's own time.
"""

import json
import mmap
import os
import time

WARM_UP = 100
PASSES = 100_000


def pass_back_and_forth(word: memoryview, core: int, side: int) -> float:
    """Answers every count of the other side with the next, and gives the seconds for one way."""
    os.sched_setaffinity(0, {core})
    # The first trips wait for the other side to start.
    for turns in [range(side, WARM_UP, 2), range(WARM_UP + side, WARM_UP + PASSES, 2)]:
        start = time.perf_counter()
        for turn in turns:
            while word[0] != turn:
                pass
            word[0] = turn + 1
    return (time.perf_counter() - start) / PASSES


def main() -> None:
    first, second = os.sched_getaffinity(0)
    word = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("i")
    if os.fork() == 0:
        pass_back_and_forth(word, second, 1)
        os._exit(0)
    seconds = pass_back_and_forth(word, first, 0)
    os.wait()
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
