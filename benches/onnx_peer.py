"""ONNX Runtime's side of the benchmark, apart from PyTorch's so that its peak is its own."""

import json
import sys
import time

import numpy as np
import onnxruntime
from workloads import THREADS


def main(model: str, inputs: str, outputs: str) -> None:
    start = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options)
    (out,) = session.run(["out"], dict(np.load(inputs)))
    np.savez(outputs, out=out)
    print(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
