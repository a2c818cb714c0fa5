"""The parts that measure what a memory budget costs."""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chart
import numpy as np
from bench import Bench
from measure import Result
from tables import RATE, duration, machine_peak, median, pace, peak, ratio, size, table

# Of the largest output. Sums in another order differ by far less, and a wrong tile by far more.
TOLERANCE = 1e-4

Target = tuple[str, int]
Pace = Callable[[list[Result]], list[str]]
Jobs = dict[str, Callable[[], Result]]


def train(bench: Bench, targets: list[Target], steps: int) -> None:
    """Trains in a budget and without one, in turns with PyTorch, and checks the plans."""
    with (
        table("Workload", "Budget", "Planning", "Planning's peak", "Arena over live") as plan_row,
        table(
            *("Workload", "Budget", "Predicted peak", "Peak RSS", "Predicted step", "Step"),
            *("Read a step", "Written a step"),
        ) as prediction_row,
        table(
            *("Workload", "Trained by", "Peak RSS", "Step", RATE),
            *("Against PyTorch", "Against no budget"),
        ) as time_row,
    ):
        for name, budget in targets:
            flags = bench.training(name, steps)
            jobs: Jobs = {"PyTorch": partial(bench.torch, name, steps)}
            jobs |= {tightfit_in(mib): partial(bench.train, mib, *flags) for mib in [None, budget]}
            runs, speed = bench.in_turns(jobs), step_pace(bench, *bench.step(name))
            for who, each in runs.items():
                against = "" if who == "PyTorch" else ratio(each, runs["PyTorch"])
                cost = ratio(each, runs[tightfit_in(None)]) if who == tightfit_in(budget) else ""
                time_row(name, who, size(peak(each)), *speed(each), against, cost)
            for mib in [None, budget]:
                each, label = runs[tightfit_in(mib)], budget_label(mib)
                plans = [bench.plan(mib, *flags) for _ in range(bench.rounds)]
                plan = plans[0]
                prediction_row(name, label, *peaks(each), *times(plan, each), *traffic(plan))
                waste = f"{plan['arena_bytes'] / plan['live_bytes'] - 1:.2%}"
                planning = duration(median(plans, "wall_seconds"))
                plan_row(name, label, planning, size(peak(plans), 1), waste)


def minimum(bench: Bench, names: list[str], steps: int) -> None:
    """Trains in the smallest budget that `plan` gives, rounded up to a MiB."""
    with table(
        *("Workload", "Smallest budget", "Predicted peak", "Peak RSS", "Step", RATE),
        *("Against no budget", "Read a step", "Written a step", "Planning"),
    ) as row:
        for name in names:
            flags = bench.training(name, steps)
            least = math.ceil(bench.plan(None, *flags)["minimum_bytes"] / 2**20)
            plan = bench.plan(least, *flags)
            jobs = {tightfit_in(mib): partial(bench.train, mib, *flags) for mib in [None, least]}
            free, tight = bench.in_turns(jobs).values()
            cost = [*step_pace(bench, *bench.step(name))(tight), ratio(tight, free), *traffic(plan)]
            row(name, budget_label(least), *peaks(tight), *cost, duration(plan["wall_seconds"]))


def run(bench: Bench, targets: list[Target]) -> None:
    """Computes one sample's output in a budget and without one, in turns with ONNX Runtime."""
    with table("Workload", "Run by", "Peak RSS", "Loading and running", "Difference") as row:
        for name, budget in targets:
            jobs: Jobs = {"ONNX Runtime": partial(bench.onnx_runtime, name)}
            jobs |= {tightfit_in(mib): partial(bench.run, mib, name) for mib in [None, budget]}
            runs = bench.in_turns(jobs)
            peer = runs.pop("ONNX Runtime")
            row(name, "ONNX Runtime", size(peak(peer), 1), duration(median(peer)), "")
            for who, each in runs.items():
                error = difference(each[0], peer[0])
                seconds = duration(median(each, "wall_seconds"))
                row(name, who, size(peak(each), 1), seconds, f"{error:.1e}")
                if not error <= TOLERANCE:
                    sys.exit(f"{name}'s output is not ONNX Runtime's, within {TOLERANCE}")


def curve(bench: Bench, name: str, budgets: list[int] | None, steps: int, svg: Path) -> None:
    """Trains in budgets from near the minimum to none, and draws the step time."""
    flags = bench.training(name, steps)
    unlimited = bench.plan(None, *flags)
    budgets = budgets or round_budgets(unlimited["minimum_bytes"], unlimited["peak_bytes"])
    plans = {mib: bench.plan(mib, *flags) for mib in [*sorted(budgets), None]}
    jobs: Jobs = {"PyTorch": partial(bench.torch, name, steps)}
    jobs |= {tightfit_in(mib): partial(bench.train, mib, *flags) for mib in plans}
    runs, speed = bench.in_turns(jobs), step_pace(bench, *bench.step(name))
    peer, points = runs["PyTorch"], []
    with table(
        *("Budget", "Predicted peak", "Peak RSS", "Predicted step", "Step", RATE),
        *("Against PyTorch", "Read a step", "Written a step"),
    ) as row:
        for mib, plan in plans.items():
            each = runs[tightfit_in(mib)]
            cost = [duration(plan["seconds"]), *speed(each), ratio(each, peer), *traffic(plan)]
            row(budget_label(mib), *peaks(each), *cost)
            memory, written = mib or plan["peak_bytes"] / 2**20, plan["written_bytes"] / 2**20
            points.append(chart.Point(memory, median(each), plan["seconds"], written))
        row("PyTorch", "", size(peak(peer), 1), "", *speed(peer), "", "", "")
    chart.draw(name, points, median(peer), peak(peer) / 2**20, svg)


def lookahead(bench: Bench, targets: list[Target], steps: int) -> None:
    """Trains with transfers that start 0, 1 and 4 tiles ahead, and as far as the planner likes."""
    with table(
        *("Workload", "Budget", "Lookahead", "Used", "Predicted step", "Step", RATE),
        *("Against auto", "Read a step", "Written a step"),
    ) as row:
        for name, mib in targets:
            common = bench.training(name, steps)
            flags = {asked: [*common, "--lookahead", asked] for asked in ["0", "1", "4", "auto"]}
            jobs = {asked: partial(bench.train, mib, *flags[asked]) for asked in flags}
            runs, speed = bench.in_turns(jobs), step_pace(bench, *bench.step(name))
            for asked, each in runs.items():
                plan = bench.plan(mib, *flags[asked])
                cost = [duration(plan["seconds"]), *speed(each), ratio(each, runs["auto"])]
                row(name, budget_label(mib), asked, plan["lookahead"], *cost, *traffic(plan))


def step_pace(bench: Bench, *step: object) -> Pace:
    """`pace` for a training step. What a budget recomputes earns no FLOPs."""
    profiles = [bench.profile_step(*step) for _ in range(bench.rounds)]
    return partial(pace, flops=profiles[0]["flops"], peak=machine_peak(profiles))


def round_budgets(least_bytes: int, most_bytes: int) -> list[int]:
    """The MiB among 8, 12, 16, 24, 32 and so on that lie in a range."""
    ladder = (factor << shift for shift in range(2, 20) for factor in (2, 3))
    return [mib for mib in ladder if least_bytes <= mib << 20 < most_bytes]


def difference(run: Result, peer: Result) -> float:
    """The largest difference between two outputs, over the peer's largest value."""
    ours, theirs = run["output"], peer["output"]
    if ours.shape != theirs.shape:
        return math.inf
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def tightfit_in(mib: int | None) -> str:
    return f"tightfit in {mib} MiB" if mib else "tightfit"


def budget_label(mib: int | None) -> str:
    return f"{mib} MiB" if mib else "none"


def peaks(runs: list[Result]) -> list[str]:
    return [size(runs[0]["peak_bytes"], 1), size(peak(runs), 1)]


def times(plan: Result, runs: list[Result]) -> list[str]:
    return [duration(plan["seconds"]), duration(median(runs))]


def traffic(plan: Result) -> list[str]:
    """What a step's program transfers, which leaves out samples and checkpoints."""
    return [size(plan["read_bytes"]), size(plan["written_bytes"])]
