"""Trains with tightfit under a memory cgroup and with PyTorch without one, in turns.

Needs Linux, root, an idle machine, and torch, torchvision, timm, onnx and onnxruntime.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from measure import run_json

PEER = [sys.executable, str(Path(__file__).with_name("peer.py"))]
IMAGENET = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]

Result = dict[str, Any]


@dataclass
class Bench:
    binary: Path
    scratch: Path
    rounds: int

    def export(self, name: str) -> Path:
        path = self.scratch / f"{name}.onnx"
        run_json([*PEER, "export", name, path])
        return path

    def train(self, mib: int | None, *flags: object) -> Result:
        """The summary, with the median seconds of all steps but the first, and the weights."""
        out = self.scratch / "out"
        command = [str(self.binary), "train", *flags, "--threads", 2, "--json"]
        budget = ["--memory", f"{mib}MiB"] if mib else []
        result = run_json([*command, *budget, "--out", out, "--overwrite"], mib)
        events = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        seconds = [event["seconds"] for event in events if event["event"] == "step"]
        weights = (out / "weights.safetensors").read_bytes()
        return result | {"seconds": statistics.median(seconds[1:]), "weights": hash(weights)}

    def lenet(self, fashion: Path) -> None:
        flags: list[object] = [self.export("lenet"), "--data", fashion]
        flags += ["--val", fashion / "t10k-images-idx3-ubyte.gz"]
        flags += ["--optimizer", "adam", "--lr", 0.002, "--batch", 64, "--epochs", 3]
        runs = {
            "PyTorch": [run_json([*PEER, "lenet", fashion])],
            "tightfit": [self.train(None, *flags)],
            "tightfit in 16 MiB": [self.train(16, *flags)],
        }
        require_same_weights(runs)
        report("lenet", runs)

    def resnet18(self, budgets: list[int]) -> None:
        rng, data = np.random.default_rng(0), self.scratch / "data.npz"
        np.savez(
            data, x=rng.standard_normal((192, 3, 224, 224), "f4"), y=rng.integers(1000, size=192)
        )
        flags = [self.export("resnet18"), "--data", data, "--lr", 0.01, "--momentum", 0.9]
        runs: dict[str, list[Result]] = {}
        for _ in range(self.rounds):
            runs.setdefault("PyTorch", []).append(run_json([*PEER, "resnet18", data]))
            for mib in [None, *budgets]:
                name = f"tightfit in {mib} MiB" if mib else "tightfit"
                runs.setdefault(name, []).append(self.train(mib, *flags))
        require_same_weights(runs)
        report("resnet18", runs)

    def finetune(self, photos: Path, epochs: int) -> None:
        classes = sum(entry.is_dir() for entry in (photos / "train").iterdir())
        flags: list[object] = [self.export("pretrained"), "--classes", classes, "--flip", *IMAGENET]
        flags += ["--data", photos / "train", "--val", photos / "val"]
        flags += ["--optimizer", "adamw", "--lr", 0.0005, "--epochs", epochs]
        theirs, ours, exported = [], [], []
        for seed in range(self.rounds):
            theirs.append(run_json([*PEER, "finetune", photos, epochs, seed]))
            ours.append(self.train(256, *flags, "--seed", seed))
            model = self.scratch / "out/model.onnx"
            exported.append(run_json([*PEER, "onnx_runtime", model, photos]))
        report("finetune", {"PyTorch": theirs, "tightfit in 256 MiB": ours})
        print(f"tightfit's models in ONNX Runtime: {accuracies(exported)}")


def require_same_weights(runs: dict[str, list[Result]]) -> None:
    if len({run["weights"] for each in runs.values() for run in each if "weights" in run}) != 1:
        sys.exit("tightfit's weights differ between runs")


def accuracies(runs: list[Result]) -> str:
    return ", ".join(f"{run['val_accuracy']:.1%}" for run in runs if run.get("val_accuracy"))


def report(title: str, runs: dict[str, list[Result]]) -> None:
    print(f"\n| {title} | Peak RSS | Step | Against PyTorch | Accuracy |\n|---|---|---|---|---|")
    for name, each in runs.items():
        peak = max(run["peak_rss_bytes"] for run in each) / 2**20
        seconds = statistics.median(run["seconds"] for run in each)
        pairs = zip(each, runs["PyTorch"], strict=True)
        ratios = sorted(run["seconds"] / peer["seconds"] for run, peer in pairs)
        spread = f" ({ratios[0]:.2f}-{ratios[-1]:.2f})" if ratios[0] < ratios[-1] else ""
        ratio = f"{statistics.median(ratios):.2f}x{spread}"
        print(
            f"| {name} | {peak:,.0f} MiB | {seconds * 1e3:,.1f} ms | {ratio} | {accuracies(each)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["lenet", "resnet18", "finetune"])
    parser.add_argument("--binary", type=Path, default=Path("target/release/tightfit"))
    parser.add_argument("--scratch", default="/var/tmp", help="a folder on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--budgets", type=int, nargs="*", default=[256], metavar="MIB")
    parser.add_argument(
        "--photos", type=Path, help="holds train/CLASS/ and val/CLASS/ [Fashion-MNIST]"
    )
    parser.add_argument("--epochs", type=int, default=2, help="of fine-tuning")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        bench = Bench(arguments.binary.resolve(), Path(scratch), arguments.rounds)
        if arguments.workload == "lenet":
            bench.lenet(arguments.fashion)
        elif arguments.workload == "resnet18":
            bench.resnet18(arguments.budgets)
        else:
            photos = arguments.photos or bench.scratch / "photos"
            if not arguments.photos:
                run_json([*PEER, "fashion_as_photos", arguments.fashion, photos])
            bench.finetune(photos, arguments.epochs)


if __name__ == "__main__":
    main()
