"""Figures, as the Markdown tables of the docs."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from measure import Result

RATE = "GFLOP/s (of peak)"


@contextmanager
def table(*columns: str) -> Iterator[Callable[..., None]]:
    """Gives a function that adds a row. The rows so far are printed even if a later run fails."""
    rows: list[tuple[object, ...]] = []
    try:
        yield lambda *cells: rows.append(cells)
    finally:
        if rows:
            print(f"\n{line(columns)}\n{'|---' * len(columns)}|")
            print(*map(line, rows), sep="\n", flush=True)


def line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def size(count: float, digits: int = 0) -> str:
    return f"{count / 2**20:,.{digits}f} MiB"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    decimals = (seconds < 0.1) + (seconds < 0.01) + (seconds < 0.001)
    return f"{seconds * 1e3:.{decimals}f} ms"


def peak(runs: list[Result]) -> int:
    return max(int(run["peak_rss_bytes"]) for run in runs)


def median(runs: list[Result], key: str = "seconds") -> float:
    return statistics.median(float(run[key]) for run in runs)


def ratio(runs: list[Result], peers: list[Result], digits: int = 2) -> str:
    """The median and range of each run's step time over that of its peer in the same round."""
    ratios = sorted(run["seconds"] / peer["seconds"] for run, peer in zip(runs, peers, strict=True))
    figures = [ratios[0], statistics.median(ratios), ratios[-1]]
    least, middle, most = (f"{figure:.{digits}f}" for figure in figures)
    return f"{middle}x ({least}-{most})" if ratios[0] < ratios[-1] else f"{middle}x"


def machine_peak(profiles: list[Result]) -> float:
    """In GFLOP/s. Other processes only ever lower it, so this is the highest that was measured."""
    return max(float(profile["peak_gflops"]) for profile in profiles)


def pace(runs: list[Result], flops: int, peak: float) -> list[str]:
    """The time of a run's step, and its `RATE`."""
    gflops = flops / median(runs) / 1e9
    return [duration(median(runs)), f"{gflops:.0f} ({gflops / peak:.0%})"]
