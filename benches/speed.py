"""The parts that measure speed without a budget."""

import os
from collections.abc import Callable
from functools import partial

from bench import Bench
from measure import Result, run_json, script
from tables import RATE, machine_peak, pace, ratio, table
from workloads import THREADS

# A step of these takes a millisecond or so, and the first few dozen are slower.
FEWEST_STEPS = {"lenet": 400}
# A job of a second can fall wholly inside a slow spell, so it gets this many times the rounds.
SHORT_JOB_ROUNDS = 5
# Cores that share a cache pass a word in about half of this, and those of two chiplets take longer.
NEAR_SECONDS = 150e-9


def speed(bench: Bench, names: list[str], steps: int) -> None:
    """Times training in turns with PyTorch, and batch-1 inference in turns with ONNX Runtime."""
    with (
        table(*columns("ONNX Runtime", "Batch-1 inference")) as inference_row,
        table(*columns("PyTorch", "Training step")) as training_row,
    ):
        for name in names:
            count = max(steps, FEWEST_STEPS.get(name, 1))
            jobs = {
                "PyTorch": partial(bench.torch, name, count),
                "tightfit train": partial(bench.train, None, *training(bench, name, count)),
            }
            times = SHORT_JOB_ROUNDS if name in FEWEST_STEPS else 1
            torch, trained = bench.in_turns(jobs, times).values()
            jobs = {
                "ONNX Runtime": partial(bench.onnx_runtime_steady, name),
                "tightfit profile": partial(bench.profile_inference, name),
            }
            onnx_runtime, inferred = bench.in_turns(jobs, SHORT_JOB_ROUNDS).values()
            step = bench.profile_step(*bench.step(name))
            peak = machine_peak([step, *inferred])
            training_row(name, *against(trained, torch, step["flops"], peak))
            inference_row(name, *against(inferred, onnx_runtime, inferred[0]["flops"], peak))


def threads(bench: Bench, names: list[str], steps: int) -> None:
    """Times training and batch-1 inference on one thread, in turns with two."""
    with table(
        *("Workload", "Job", "Cores", "Rounds", "1 thread", RATE),
        *(f"{THREADS} threads", RATE, "Times faster"),
    ) as row:
        for name in names:
            flags = training(bench, name, max(steps, FEWEST_STEPS.get(name, 1)))
            jobs: dict[str, Callable[[], Result]] = {}
            for count in [1, THREADS]:
                jobs[f"train on {count}"] = partial(bench.train, None, *flags, threads=count)
                jobs[f"profile on {count}"] = partial(bench.profile_inference, name, threads=count)
            for key in [f"train on {THREADS}", f"profile on {THREADS}"]:
                jobs[key] = partial(with_placement, jobs[key])
            one_trained, one_inferred, trained, inferred = bench.in_turns(jobs).values()
            one_peak, peak = machine_peak(one_inferred), machine_peak(inferred)
            for job, one, several, flops in [
                (
                    "Training step",
                    one_trained,
                    trained,
                    bench.profile_step(*bench.step(name))["flops"],
                ),
                ("Batch-1 inference", one_inferred, inferred, inferred[0]["flops"]),
            ]:
                for cores in ["Any", "Near", "Far"]:
                    rounds = [
                        at for at, run in enumerate(several) if cores in ("Any", run["cores"])
                    ]
                    if rounds:
                        slow, fast = ([runs[at] for at in rounds] for runs in (one, several))
                        cells = [*pace(slow, flops, one_peak), *pace(fast, flops, peak)]
                        row(name, job, cores, len(rounds), *cells, ratio(slow, fast))


def with_placement(job: Callable[[], Result]) -> Result:
    """Runs a job, and adds where its `cores` were, unless that changed meanwhile."""
    before, run, after = placement(), job(), placement()
    return run | {"cores": before if before == after else None}


def placement() -> str | None:
    """With more than two cores, there is no telling which a job gets."""
    if len(os.sched_getaffinity(0)) != 2:
        return None
    return "Near" if run_json(script("core_distance.py"))["seconds"] < NEAR_SECONDS else "Far"


def training(bench: Bench, name: str, steps: int) -> list[object]:
    """The flags of a run whose steps no checkpoint comes between."""
    return [*bench.training(name, steps), "--checkpoint-every", steps]


def columns(peer: str, job: str) -> list[str]:
    return [job, peer, RATE, "tightfit", RATE, "Times faster", "Peak GFLOP/s"]


def against(runs: list[Result], peers: list[Result], flops: int, peak: float) -> list[str]:
    """Both sides are credited with the same nominal FLOPs, whatever their algorithms."""
    return [*pace(peers, flops, peak), *pace(runs, flops, peak), ratio(peers, runs), f"{peak:.0f}"]
