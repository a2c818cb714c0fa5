"""The part that trains a table which is far larger than the budget."""

from functools import partial
from pathlib import Path

from bench import Bench
from budgets import tightfit_in
from measure import Result, run_json, script
from tables import duration, median, peak, ratio, size, table

PEER = script("embedding_peer.py")
BATCH, LEARNING_RATE = 1024, 0.01


def tables(bench: Bench, budgets: list[int], optimizers: list[str], steps: int) -> None:
    """Times sparse updates of a 10,000,000 x 64 table on Zipf ids, in turns with PyTorch."""
    folder = (bench.workloads or bench.scratch) / "table"
    if not folder.exists():
        run_json([*PEER, "export", folder])
    columns = ["Peak RSS", "Step", "Against PyTorch", "Hit rate", "Last loss"]
    with table("Optimizer", "Trained by", *columns) as row:
        for optimizer in optimizers:
            settings = [optimizer, LEARNING_RATE, BATCH, steps]
            jobs = {"PyTorch": partial(run_json, [*PEER, "time_steps", folder, *settings])}
            for mib in [None, *budgets]:
                jobs[tightfit_in(mib)] = partial(train, bench, mib, folder, optimizer, steps)
            results = bench.in_turns(jobs)
            for label, runs in results.items():
                against = "" if label == "PyTorch" else ratio(runs, results["PyTorch"])
                hits = [f"{cache['hit_rate']:.1%}" for cache in runs[0].get("cached_tables", [])]
                figures = [size(peak(runs)), duration(median(runs)), against, *(hits or [""])]
                row(optimizer, label, *figures, f"{runs[0]['loss']:.6f}")


def train(bench: Bench, mib: int | None, folder: Path, optimizer: str, steps: int) -> Result:
    flags: list[object] = [folder / "train.onnx", "--data", folder / "data.npz", "--no-shuffle"]
    flags += ["--sparse-updates", "--optimizer", optimizer, "--lr", LEARNING_RATE]
    return bench.train(mib, *flags, "--batch", BATCH, "--steps", steps)
