#!/usr/bin/env python3
"""Measures training with ten times the data, and planning with ten times the nodes."""

import argparse
import resource
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from measure import Result, run_json
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

MIB = 1 << 20
SIDE, CHANNELS, CLASSES = 16, 16, 4
# With fixed speeds, no command stops to measure the machine.
FLAGS = ["--threads", 1, "--disk-speed", "400MB/s", "--compute-speed", 80, "--json"]

rng = np.random.default_rng(0)


def write_model(path: Path, blocks: int, pixels: bool) -> int:
    """A residual network on images or on their pixels in a row. Returns its nodes."""
    nodes: list[onnx.NodeProto] = []
    weights: list[TensorProto] = []

    def add(op: str, inputs: list[str], *shapes: Sequence[int], **attributes: Any) -> str:
        name = f"{op}{len(nodes)}"
        for index, shape in enumerate(shapes):
            values = rng.uniform(0, 0.05, shape).astype(np.float32)
            weights.append(numpy_helper.from_array(values, f"{name}.{index}"))
            inputs = [*inputs, weights[-1].name]
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, channels: int) -> str:
        x = add("Conv", [x], [CHANNELS, channels, 3, 3], pads=[1] * 4)
        return add("BatchNormalization", [x], *[[CHANNELS]] * 4)

    if pixels:
        x = add("Relu", [add("Gemm", ["x"], [SIDE * SIDE, CHANNELS], [CHANNELS])])
    else:
        x = convolve("x", 1)
        for _ in range(blocks):
            inner = convolve(add("Relu", [convolve(x, CHANNELS)]), CHANNELS)
            x = add("Relu", [add("Add", [x, inner])])
        x = add("Flatten", [add("GlobalAveragePool", [x])])
    y = add("Gemm", [x], [CHANNELS, CLASSES], [CLASSES])
    sample = [SIDE * SIDE] if pixels else [1, SIDE, SIDE]
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *sample])]
    outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, ["batch", CLASSES])]
    graph = helper.make_graph(nodes, path.stem, inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return len(nodes)


def write_data(path: Path, samples: int) -> None:
    x = rng.integers(0, 256, (samples, SIDE * SIDE), np.uint8)
    y = np.arange(samples) % CLASSES
    if path.suffix == ".npz":
        np.savez_compressed(path, x=x, y=y)
    elif path.suffix == ".csv":
        header = ",".join([*(f"p{at}" for at in range(SIDE * SIDE)), "label"])
        np.savetxt(path, np.column_stack([x, y]), "%d", ",", header=header, comments="")
    else:
        for index, (image, label) in enumerate(zip(x, y, strict=True)):
            (path / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.reshape(SIDE, SIDE)).save(path / f"{label}/{index}.png")


def fastest(command: Sequence[object], repetitions: int) -> Result:
    """The run that took the least processor time, which other processes disturb little."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def once() -> Result:
        before = spent()
        return run_json([*command, *FLAGS]) | {"cpu_seconds": spent() - before}

    return min((once() for _ in range(repetitions)), key=lambda run: run["cpu_seconds"])


def compare(name: str, size: int, measure: Callable[[int], Result]) -> None:
    small, large = measure(size), measure(10 * size)
    cells = [name, f"{small['size']:,} to {large['size']:,}"]
    for key, unit in [("cpu_seconds", 1), ("wall_seconds", 1), ("peak_rss_bytes", MIB)]:
        ratio = large[key] / small[key]
        cells.append(f"{small[key] / unit:.2f} to {large[key] / unit:.2f} ({ratio:.1f}x)")
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    # Less data is held in the room that planning has left, and so is read faster.
    parser.add_argument("--samples", type=int, default=20_000, help="of the smaller data")
    parser.add_argument("--blocks", type=int, default=50, help="of the smaller model")
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--only", choices=["data", "nodes"])
    arguments = parser.parse_args()

    # Swap and unpacked data must go to a disk, which /tmp may not be.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        model = folder / "model.onnx"

        def training(suffix: str) -> Callable[[int], Result]:
            def measure(samples: int) -> Result:
                data = folder / f"data-{samples}{suffix}"
                write_model(model, 0, pixels=bool(suffix))
                write_data(data, samples)
                job = ["train", model, "--data", data, "--memory", "min"]
                out = ["--out", folder / "out", "--overwrite"]
                run = fastest([arguments.binary, *job, *out], arguments.repetitions)
                return run | {"size": samples}

            return measure

        def planning(share: float) -> Callable[[int], Result]:
            def measure(blocks: int) -> Result:
                nodes = write_model(model, blocks, pixels=False)
                # Statistics of a large batch leave the planner much to swap or recompute.
                job = ["--batch", 256, "--batch-norm", "train"]
                plan = [arguments.binary, "plan", model, *job, "--memory"]
                ample = run_json([*plan, "1TiB", *FLAGS])
                least, most = ample["minimum_bytes"], ample["peak_bytes"]
                budget = "1TiB" if share == 1 else least + int(share * (most - least))
                return fastest([*plan, budget], arguments.repetitions) | {"size": nodes}

            return measure

        print("| Job | Samples or nodes | Processor seconds | Seconds | Peak MiB |")
        print("|---|---|---|---|---|")
        if arguments.only != "nodes":
            # A short array of labels stays in memory, which halves the reads of a sample.
            compare("An epoch of a compressed .npz", 2 * arguments.samples, training(".npz"))
            compare("An epoch of a CSV", arguments.samples, training(".csv"))
            compare("An epoch of a folder of PNGs", arguments.samples // 5, training(""))
        if arguments.only != "data":
            compare("Planning with memory to spare", arguments.blocks, planning(1))
            compare("Planning a quarter above the minimum", arguments.blocks, planning(0.25))
            compare("Planning at the minimum", arguments.blocks, planning(0))


if __name__ == "__main__":
    main()
