"""The parts that train on real data, and compare accuracy as well as cost."""

from pathlib import Path

from bench import PEER, Bench
from budgets import Pace, step_pace
from measure import Result, run_json
from tables import RATE, peak, ratio, size, table

IMAGENET = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]


def lenet(bench: Bench, fashion: Path) -> None:
    """Trains LeNet on Fashion-MNIST."""
    step: list[object] = [export(bench, "lenet"), "--batch", 64]
    flags = [*step, "--data", fashion, "--val", fashion / "t10k-images-idx3-ubyte.gz"]
    flags += ["--optimizer", "adam", "--lr", 0.002, "--epochs", 3]
    jobs = {
        "PyTorch": lambda: run_json([*PEER, "lenet", fashion]),
        "tightfit": lambda: bench.train(None, *flags),
        "tightfit in 16 MiB": lambda: bench.train(16, *flags),
    }
    report("lenet", bench.in_turns(jobs), step_pace(bench, *step))


def finetune(bench: Bench, fashion: Path, photos: Path | None, epochs: int) -> None:
    """Fine-tunes a pretrained ResNet-18 on folders of images, with a new seed in each round."""
    if not photos:
        photos = bench.scratch / "photos"
        run_json([*PEER, "fashion_as_photos", fashion, photos])
    classes = sum(entry.is_dir() for entry in (photos / "train").iterdir())
    step: list[object] = [export(bench, "pretrained"), "--classes", classes, "--batch", 32]
    flags = [*step, "--flip", *IMAGENET, "--data", photos / "train", "--val", photos / "val"]
    flags += ["--optimizer", "adamw", "--lr", 0.0005, "--epochs", epochs]
    theirs, ours, exported = [], [], []
    for seed in range(bench.rounds):
        theirs.append(run_json([*PEER, "finetune", photos, epochs, seed]))
        ours.append(bench.train(256, *flags, "--seed", seed))
        model = bench.scratch / "out/model.onnx"
        exported.append(run_json([*PEER, "onnx_runtime", model, photos]))
    report("finetune", {"PyTorch": theirs, "tightfit in 256 MiB": ours}, step_pace(bench, *step))
    print(f"\ntightfit's models in ONNX Runtime: {accuracies(exported)}")


def export(bench: Bench, name: str) -> Path:
    path = bench.scratch / f"{name}.onnx"
    run_json([*PEER, "export", name, path])
    return path


def accuracies(runs: list[Result]) -> str:
    return ", ".join(f"{run['val_accuracy']:.1%}" for run in runs)


def report(title: str, runs: dict[str, list[Result]], pace: Pace) -> None:
    with table(title, "Peak RSS", "Step", RATE, "Against PyTorch", "Accuracy") as row:
        for name, each in runs.items():
            against = ratio(each, runs["PyTorch"])
            row(name, size(peak(each)), *pace(each), against, accuracies(each))
