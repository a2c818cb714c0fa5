"""The part that measures what protected layers cost."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from bench import Bench, check_digests
from measure import Result
from slices import in_slices
from speed import FEWEST_STEPS, training
from tables import duration, median, ratio, table

# The layers from each workload's last stage on.
LAST_STAGES = {"lenet": "last:3", "resnet18": "layer4,fc", "resnet50": "layer4,fc"}


def protect(bench: Bench, name: str, steps: int, sliced: bool) -> None:
    """Times training with the last layer or stage in the process enclave, in pairs with none."""
    key = bench.scratch / "key"
    key.write_bytes(os.urandom(32))
    flags = training(bench, name, max(steps, FEWEST_STEPS.get(name, 1)))
    plain = partial(bench.time_steps, None, *flags)
    inside = partial(plain, "--enclave", "process", "--key", key, "--protect")
    layer, stage = "last:1", LAST_STAGES[name]
    # In turns, the unprotected run is next to both of the others, and is the pair of each.
    jobs = {layer: partial(inside, layer), "none": plain, stage: partial(inside, stage)}
    if sliced:
        return protect_in_slices(bench, name, jobs)
    runs = bench.in_turns(jobs)
    with table("Workload", "`--protect`", "Unprotected", "Protected", "Times as long") as row:
        for layers in [layer, stage]:
            times = [duration(median(runs[job])) for job in ["none", layers]]
            row(name, f"`{layers}`", *times, ratio(runs[layers], runs["none"], digits=3))


def protect_in_slices(bench: Bench, name: str, jobs: Mapping[str, Callable[..., Result]]) -> None:
    """A second unprotected job shows the method's own error."""
    # The first run measures the machine, for which it must be alone.
    alone = jobs["none"]()
    every = {**jobs, "none, again": jobs["none"]}
    apart = {key: partial(job, folder=f"out{at}") for at, (key, job) in enumerate(every.items())}
    rounds = [in_slices(apart) for _ in range(bench.rounds)]
    for key in every:
        check_digests(key, [alone, *(runs[key] for runs in rounds)])
    plain = [runs["none"] for runs in rounds]
    with table("Workload", "`--protect`", "Times as long") as row:
        for layers in [key for key in every if key != "none"]:
            row(name, layers, ratio([runs[layers] for runs in rounds], plain, digits=3))
