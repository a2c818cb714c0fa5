"""Rebuilds the demo's files from Debian's dataset-fashion-mnist. Needs torch and onnx."""

import gzip
import struct
from pathlib import Path

import torch
from torch import nn

SOURCE = Path("/usr/share/datasets/fashion-mnist")
HERE = Path(__file__).parent
SAMPLES = {"train": 3000, "t10k": 1000}


def unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(unit(width, width), nn.ReLU(), unit(width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + self.body(x))


def write_model() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(unit(1, 32), nn.ReLU(), Residual(32), Residual(32)),
        *(unit(32, 32, 2), nn.ReLU(), Residual(32)),
        *(nn.MaxPool2d(3, 3, 1), nn.Flatten(), nn.Linear(32 * 5 * 5, 10)),
    )
    torch.onnx.export(
        model,
        (torch.zeros(2, 1, 28, 28),),
        HERE / "model.onnx",
        dynamo=False,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        opset_version=17,
        input_names=["x"],
        output_names=["out"],
        dynamic_axes={"x": {0: "batch"}, "out": {0: "batch"}},
    )


def write_first(name: str, count: int, header: int, record: int) -> None:
    whole = gzip.decompress((SOURCE / name).read_bytes())
    part = whole[:4] + struct.pack(">I", count) + whole[8 : header + count * record]
    (HERE / name).write_bytes(gzip.compress(part, mtime=0))


if __name__ == "__main__":
    write_model()
    for split, samples in SAMPLES.items():
        write_first(f"{split}-images-idx3-ubyte.gz", samples, 16, 28 * 28)
        write_first(f"{split}-labels-idx1-ubyte.gz", samples, 8, 1)
