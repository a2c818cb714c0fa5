"""ONNX Runtime's side of the benchmark, apart from PyTorch's so that its peak is its own."""

import json
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import onnxruntime
from workloads import THREADS

# As `tightfit profile` does.
WARMUP_SECONDS, TIMED_SECONDS, FEWEST_RUNS = 0.25, 1.0, 5


def load(model: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options)


def once(model: str, inputs: str, outputs: str) -> float:
    """The seconds of loading, running and saving."""
    start = time.perf_counter()
    (out,) = load(model).run(["out"], dict(np.load(inputs)))
    np.savez(outputs, out=out)
    return time.perf_counter() - start


def steady(model: str, inputs: str) -> float:
    """The median seconds of a run, once the session is warm."""
    session, feed = load(model), dict(np.load(inputs))

    def runs_for(duration: float) -> list[float]:
        seconds: list[float] = []
        end = time.perf_counter() + duration
        while (start := time.perf_counter()) < end or len(seconds) < FEWEST_RUNS:
            session.run(["out"], feed)
            seconds.append(time.perf_counter() - start)
        return seconds

    runs_for(WARMUP_SECONDS)
    return statistics.median(runs_for(TIMED_SECONDS))


if __name__ == "__main__":
    jobs: dict[str, Callable[..., float]] = {"once": once, "steady": steady}
    print(json.dumps({"seconds": jobs[sys.argv[1]](*sys.argv[2:])}))
