#!/usr/bin/env python3
"""Exports torchvision and timm models, and checks that tightfit trains them as PyTorch does.

Models are named as in `torchvision:resnet18`, `timm:ghostnet_100` or `timm:inception_v3@96`,
where the number is the side of the input. Weights are random, so nothing is downloaded.

A deep network magnifies rounding, so the reference is PyTorch in float64, and the allowance is a
multiple of how far PyTorch in float32 strays from it when its input moves in the last digit.
Gradients are clipped, since a random network's are so large that a second step would be chaotic.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime
import timm
import torch
import torchvision
from safetensors.numpy import load_file

Array = npt.NDArray[np.float64]

BATCH, STEPS, RATE, CLIP, CLASSES, SIDE = 4, 2, 0.02, 1.0, 10, 64
FLOAT32_RUNS, EPSILON = 3, float(np.finfo(np.float32).eps)
TIMES_PYTORCH_ERROR, LEAST_ALLOWANCE, LEAST_MOVE_ALLOWANCE = 10, 1e-4, 2e-2


@dataclass(frozen=True)
class Style:
    """One way to call the exporter."""

    dynamo: bool
    training: bool
    baked_batch: int | None


STYLES = {
    "script-train": Style(dynamo=False, training=True, baked_batch=None),
    "script-eval": Style(dynamo=False, training=False, baked_batch=3),
    "dynamo-train": Style(dynamo=True, training=True, baked_batch=None),
    "dynamo-eval": Style(dynamo=True, training=False, baked_batch=1),
    "dynamo-eval-dynamic": Style(dynamo=True, training=False, baked_batch=None),
}


class Mismatch(Exception):
    """tightfit failed, or disagreed with the reference."""


def create(name: str) -> torch.nn.Module:
    """A seeded model with one output, no dropout, and no two tensors equal."""
    library, architecture = name.split(":")
    torch.manual_seed(0)
    model: torch.nn.Module
    if library == "timm":
        model = timm.create_model(architecture, num_classes=CLASSES)
    else:
        segmenters = torchvision.models.list_models(torchvision.models.segmentation)
        extra: dict[str, object] = {"weights_backbone": None} if architecture in segmenters else {}
        if architecture in ("googlenet", "inception_v3"):
            extra = {"aux_logits": False, "init_weights": False, "transform_input": True}
        model = torchvision.models.get_model(architecture, num_classes=CLASSES, **extra)
        if architecture in segmenters:
            model.register_forward_hook(lambda _module, _input, outputs: outputs["out"])
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout | torchvision.ops.StochasticDepth):
            module.p = 0.0
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.01 * torch.randn_like(parameter))
    return model


def settle_statistics(model: torch.nn.Module, x: torch.Tensor) -> None:
    """Gives BatchNorm the statistics of `x`, so that eval mode neither vanishes nor overflows."""
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.9
    with torch.no_grad():
        model.train()(x)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum


def export(model: torch.nn.Module, x: torch.Tensor, style: Style, path: Path) -> None:
    """Tracing in training mode moves the running statistics, in the file and in `model` alike."""
    model.train(style.training)
    options: dict[str, Any] = {"input_names": ["x"], "output_names": ["out"], "verbose": False}
    if style.dynamo and style.baked_batch is None:
        options["dynamic_shapes"] = ({0: torch.export.Dim("batch")},)
    elif style.baked_batch is None:
        options["dynamic_axes"] = {"x": {0: "batch"}, "out": {0: "batch"}}
    if style.training and style.dynamo:
        options["optimize"] = False
    elif style.training:
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    example = x[: style.baked_batch or BATCH]
    torch.onnx.export(model, (example,), path, dynamo=style.dynamo, **options)


def train(
    model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor, training: bool
) -> dict[str, Array]:
    """The untrained output, the losses, and how far each tensor moved."""
    model = copy.deepcopy(model).to(x.dtype)
    start = copy.deepcopy(model.state_dict())
    with torch.no_grad():
        results = {"output": model.eval()(x[:BATCH]).numpy()}
    optimizer = torch.optim.SGD(model.train(training).parameters(), lr=RATE)
    losses = []
    for samples, labels in zip(torch.split(x, BATCH), torch.split(y, BATCH), strict=True):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(samples), labels)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        losses.append(loss.item())
    results["losses"] = np.array(losses)
    for name, tensor in model.state_dict().items():
        if training and tensor.is_floating_point():
            results[f"move/{name}"] = (tensor - start[name]).numpy()
            results[f"start/{name}"] = start[name].numpy()
    return results


def prepare(name: str, style: Style, folder: Path) -> None:
    """Writes the model, the data and PyTorch's results."""
    name, _, side = name.partition("@")
    model = create(name)
    x = torch.randn(BATCH * STEPS, 3, int(side or SIDE), int(side or SIDE))
    settle_statistics(model, x)
    with torch.no_grad():
        y = torch.randint(CLASSES, (len(x), *model.eval()(x[:1]).shape[2:]))
    folder.mkdir(parents=True, exist_ok=True)
    export(model, x, style, folder / "model.onnx")
    np.savez(folder / "data.npz", x=x.numpy(), y=y.numpy())
    np.savez(folder / "probe.npz", x=x[:BATCH].numpy())
    exact = train(model, x.double(), y, style.training)
    nudged = (x * (1 + EPSILON * torch.randn_like(x)) for _ in range(FLOAT32_RUNS))
    rounded = [train(model, samples, y, style.training) for samples in nudged]
    reference = {key: value.astype(np.float32) for key, value in exact.items()}
    for key, value in exact.items():
        reference[f"error/{key}"] = np.max([np.linalg.norm(run[key] - value) for run in rounded])
    np.savez(folder / "reference.npz", allow_pickle=False, **reference)


def call(*words: object) -> None:
    done = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise Mismatch(f"`{words[1]}` exited {done.returncode}: {done.stderr.strip()[-400:]}")


def expect_close(what: str, got: Array, want: Array, allowance: float) -> None:
    if got.shape != want.shape:
        raise Mismatch(f"{what}: shape {got.shape}, expected {want.shape}")
    error = np.linalg.norm(got - want)
    if not error <= allowance:
        raise Mismatch(f"{what}: off by {error:.1e}, allowed {allowance:.1e}")


def compare(binary: Path, style: Style, folder: Path, out: Path) -> None:
    reference = np.load(folder / "reference.npz")

    def allowance(key: str, least: float = LEAST_ALLOWANCE) -> float:
        floor = least * np.linalg.norm(reference[key])
        return float(max(floor, TIMES_PYTORCH_ERROR * reference[f"error/{key}"]))

    def run(model: Path) -> Array:
        call(binary, "run", model, "--input", folder / "probe.npz", "--output", out / "out.npz")
        return np.asarray(np.load(out / "out.npz")["out"])

    expect_close("output", run(folder / "model.onnx"), reference["output"], allowance("output"))

    job = ["--data", folder / "data.npz", "--no-shuffle", "--batch", BATCH]
    job += ["--lr", RATE, "--clip-norm", CLIP]
    # Eval mode folds BatchNorm into the weights, which then take other steps than PyTorch's.
    steps = STEPS if style.training else 1
    if style.training and style.dynamo:
        job += ["--batch-norm", "train"]
    call(binary, "train", folder / "model.onnx", *job, "--steps", steps, "--out", out / "trained")
    records = map(json.loads, (out / "trained/metrics.jsonl").read_text().splitlines())
    losses = np.array([record["loss"] for record in records if record["event"] == "step"])
    expect_close("losses", losses, reference["losses"][:steps], allowance("losses"))

    weights = load_file(out / "trained/weights.safetensors")
    for key in (key for key in reference if key.startswith("move/") and reference[key].any()):
        name = key.removeprefix("move/")
        if name not in weights:
            raise Mismatch(f"weights.safetensors lacks {name}")
        start = reference[f"start/{name}"]
        # A move is a difference of float32 weights, so it is no finer than their last digit.
        allowed = allowance(key, LEAST_MOVE_ALLOWANCE) + EPSILON * float(np.linalg.norm(start))
        expect_close(name, weights[name] - start, reference[key], allowed)

    session = onnxruntime.InferenceSession(out / "trained/model.onnx")
    theirs = session.run(None, {"x": np.load(folder / "probe.npz")["x"]})[0]
    growth = max(1.0, float(np.linalg.norm(theirs) / np.linalg.norm(reference["output"])))
    ours = run(out / "trained/model.onnx")
    expect_close("the trained model in ONNX Runtime", ours, theirs, growth * allowance("output"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--style", choices=STYLES, action="append", help="default: all")
    parser.add_argument(
        "--cache", type=Path, help="keeps exports and PyTorch's results for next time"
    )
    arguments = parser.parse_args()
    passed = failed = 0
    for name in arguments.models:
        for label in arguments.style or STYLES:
            with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
                folder = (arguments.cache or Path(scratch)) / f"{name.replace(':', '-')}-{label}"
                try:
                    if not (folder / "reference.npz").exists():
                        prepare(name, STYLES[label], folder)
                    compare(arguments.binary.resolve(), STYLES[label], folder, Path(scratch))
                    passed += 1
                    print(f"ok    {name} {label}", flush=True)
                except (Mismatch, RuntimeError) as error:  # The exporters raise the latter.
                    failed += 1
                    print(f"FAIL  {name} {label}: {str(error)[:500]}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    sys.exit(main())
