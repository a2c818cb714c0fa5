"""Prints, as JSON, how fast a folder's disk writes and reads a file, direct and in order."""

import json
import mmap
import os
import sys
import tempfile
import time
from collections.abc import Callable

BLOCK, BLOCKS = 4 << 20, 256
LONGEST_SECONDS = 3


def timed(transfer: Callable[[int], int], blocks: int) -> tuple[int, float]:
    """How many of `blocks` there was time to move, and the bytes a second."""
    start, moved, done = time.perf_counter(), 0, 0
    while done < blocks and time.perf_counter() - start < LONGEST_SECONDS:
        moved += transfer(done * BLOCK)
        done += 1
    return done, moved / (time.perf_counter() - start)


def main(folder: str) -> None:
    # Direct I/O needs an aligned buffer, and a virtual disk may skip zeros.
    buffer = mmap.mmap(-1, BLOCK)
    buffer.write(os.urandom(BLOCK))
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        direct = os.open(file.name, os.O_RDWR | os.O_DIRECT)
        os.posix_fallocate(direct, 0, BLOCK * BLOCKS)
        blocks, _ = timed(lambda at: os.pwritev(direct, [buffer], at), BLOCKS)
        # A swap file is written over and over, which is quicker than filling it.
        _, write = timed(lambda at: os.pwritev(direct, [buffer], at), blocks)
        _, read = timed(lambda at: os.preadv(direct, [buffer], at), blocks)
        os.close(direct)
    print(json.dumps({"read_bytes_per_second": read, "write_bytes_per_second": write}))


if __name__ == "__main__":
    main(sys.argv[1])
