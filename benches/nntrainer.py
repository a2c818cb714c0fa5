"""The part that trains NNTrainer's VGG-16 from its own file."""

from functools import partial
from pathlib import Path

import numpy as np
from bench import Bench
from budgets import Jobs, step_pace, tightfit_in, traffic
from measure import run_json, script
from tables import RATE, peak, ratio, size, table
from workloads import CIFAR


def vgg(bench: Bench, ini: Path, budget: int, steps: int) -> None:
    """Trains NNTrainer's vgg.ini with its own settings, in turns with that network in PyTorch."""
    data = bench.scratch / "vgg.npz"
    x, y = CIFAR.samples(steps)
    np.savez(data, x=x, y=y)
    flags: list[object] = [ini, "--data", data, "--batch", CIFAR.batch, "--epochs", 1]
    budgets = {tightfit_in(mib): mib for mib in [None, budget]}
    jobs: Jobs = {"PyTorch": partial(run_json, [*script("peer.py"), "vgg", steps])}
    jobs |= {who: partial(bench.train, mib, *flags) for who, mib in budgets.items()}
    runs = bench.in_turns(jobs)
    pace = step_pace(bench, ini, "--batch", CIFAR.batch)
    columns = ["Peak RSS", "Step", RATE, "Against PyTorch", "Read a step", "Written a step"]
    with table("Trained by", *columns) as row:
        for who, each in runs.items():
            cost = ["", "", ""]
            if who in budgets:
                cost = [ratio(each, runs["PyTorch"]), *traffic(bench.plan(budgets[who], *flags))]
            row(who, size(peak(each)), *pace(each), *cost)
