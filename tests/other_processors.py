"""other_processors.py NATIVE SSE2 AVX2 NEON: do other processors train as this one does?

Each argument is a command that runs tightfit, all but the first under an emulator. Each must give
the native losses, to float32 rounding, and the same weights in the least memory as in plenty. Peak
memory is not checked, since it is the emulator's.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

# Emulated arithmetic is a thousand times slower, so there is little of it beside the activations,
# which must not all fit. The channels leave 1, 2 and 3 lanes of a last vector.
NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
small (float[N, 1, 32, 32] x) => (float[N, 3] out) {
    a = Conv <pads = [1, 1, 1, 1]> (x, stem)
    b, new_mean, new_var = BatchNormalization <training_mode = 1> (a, scale, shift, mean, var)
    c = Tanh (b)
    d = Conv <group = 21, pads = [1, 1, 1, 1], strides = [2, 2]> (c, depthwise)
    e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
    f = Conv <pads = [1, 1, 1, 1]> (e, full)
    g = Relu (f)
    h = GlobalAveragePool (g)
    i = Flatten (h)
    out = Gemm <transB = 1> (i, dense)
}
"""
SQUARE = """
<ir_version: 8, opset_import: ["" : 17]>
square (float[N, 2] x) => (float[N, 2] out) { out = Mul (x, x) }
"""
FILTERS = {
    "stem": (21, 1, 3, 3),
    "depthwise": (21, 1, 3, 3),
    "full": (18, 21, 3, 3),
    "dense": (3, 18),
}
BATCH, STEPS = 8, 3
LOSS_TOLERANCE = 1e-5
# Fixed speeds give the same plans everywhere, and keep an emulator's out of the user's cache.
SPEEDS = "--disk-speed 400MB/s --compute-speed 80"
JOB = f"model.onnx --data data.npz --batch {BATCH} --lr 0.1 {SPEEDS}"
ROOMY = "--threads 2 --memory 1GiB"
TIGHT = "--threads 1 --memory min"


@dataclass
class Trained:
    losses: list[float]
    weights: bytes


def write_jobs(folder: Path) -> None:
    rng = np.random.default_rng(0)
    tensors = {name: rng.normal(0, np.prod(s[1:]) ** -0.5, s) for name, s in FILTERS.items()}
    tensors |= {name: rng.uniform(0.5, 1, 21) for name in ["scale", "shift", "mean", "var"]}
    model = onnx.parser.parse_model(NETWORK)
    for name, values in tensors.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    onnx.save(model, folder / "model.onnx")
    # The last batch is short.
    labels = np.arange(BATCH * (STEPS - 1) + 3) % 3
    images = rng.random((len(labels), 1, 32, 32)) + labels[:, None, None, None]
    np.savez(folder / "data.npz", x=images.astype("f4"), y=labels)
    onnx.save(onnx.parser.parse_model(SQUARE), folder / "square.onnx")
    np.savez(folder / "tiny.npz", x=np.array([[1e-20, 0.5]], "f4"))


def call(line: str, folder: Path) -> str:
    words = shlex.split(line)
    done = subprocess.run(
        words, check=False, cwd=folder, capture_output=True, text=True, timeout=600
    )
    if done.returncode:
        sys.exit(f"`{line}` exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def train(command: str, folder: Path, resources: str) -> Trained:
    out = Path(tempfile.mkdtemp(dir=folder))
    line = f"{command} train {JOB} {resources} --out {out.name}"
    call(line, folder)
    records = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    losses = [record["loss"] for record in records if record["event"] == "step"]
    if len(losses) != STEPS:
        sys.exit(f"`{line}` took {len(losses)} steps, not {STEPS}")
    return Trained(losses, (out / "weights.safetensors").read_bytes())


def check(command: str, folder: Path, native: Trained) -> bytes:
    """Returns the weights."""
    with ThreadPoolExecutor() as pool:
        roomy, tight = pool.map(lambda flags: train(command, folder, flags), [ROOMY, TIGHT])
    if roomy.weights != tight.weights:
        sys.exit(f"{command}: the weights differ between `{ROOMY}` and `{TIGHT}`")
    error = np.abs(np.divide(roomy.losses, native.losses) - 1).max()
    if not error <= LOSS_TOLERANCE:
        sys.exit(f"{command}: the losses are {roomy.losses}, and natively {native.losses}")
    call(f"{command} run square.onnx --input tiny.npz --output out.npz {SPEEDS}", folder)
    squares = np.load(folder / "out.npz")["out"].tolist()
    if squares != [[0, 0.25]]:
        sys.exit(f"{command}: a subnormal was not flushed to zero in {squares}")
    print(f"ok    {command}: losses within {error:.1e} of native")
    return roomy.weights


def main(native: str, *emulated: str) -> None:
    # Swap needs a disk, and /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        write_jobs(folder)
        if not json.loads(call(f"{native} plan {JOB} {TIGHT} --json", folder))["written_bytes"]:
            sys.exit("the job is too small to swap")
        expected = train(native, folder, ROOMY)
        sse2, avx2, _ = (check(command, folder, expected) for command in emulated)
    # SSE2 has no fused multiply-add, so equal bits would mean that AVX2 was never chosen.
    if sse2 == avx2:
        sys.exit("the processors with and without AVX2 ran the same kernels")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
