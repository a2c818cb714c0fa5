"""Compares tightfit under a memory cgroup with its peers, and prints Markdown tables.

Needs Linux, root, GNU time, an idle machine, and torch, torchvision, timm, onnx, onnxruntime,
transformers and matplotlib. A part fails if tightfit exceeds a budget, or if a budget changes a
bit of its result.
"""

import argparse
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import budgets
import embedding
import gpu
import language
import learning
import nntrainer
import protected
import speed
from bench import Bench
from cgroups import Throttle
from measure import GNU_TIME, run_json, script
from tables import size, table
from workloads import WORKLOADS

TRAINING = [("resnet18", 64), ("resnet50", 256), ("mobilenet_v2", 256), ("espnet", 256)]
INFERENCE = [("resnet50", 24), ("espnet", 32)]
FASHION = Path("/usr/share/datasets/fashion-mnist")


def disk(bench: Bench) -> None:
    """Times direct, sequential transfers of 4 MiB, with and without --disk-limit."""
    limits: dict[str, Throttle | None] = {"As it is": None}
    if bench.throttle:
        limits[f"Limited to {bench.throttle.mib_per_second} MiB/s"] = bench.throttle
    with table("Disk", "Reads", "Writes") as row:
        for label, throttle in limits.items():
            for _ in range(bench.rounds):
                run = run_json([*script("disk_speed.py"), str(bench.scratch)], None, throttle)
                speeds = [run["read_bytes_per_second"], run["write_bytes_per_second"]]
                row(label, *(f"{size(speed)}/s" for speed in speeds))


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def new_file(text: str) -> Path:
    return existing(str(Path(text).parent)) / Path(text).name


def workload(text: str) -> str:
    if text not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(WORKLOADS)}")
    return text


def target(text: str) -> budgets.Target:
    name, equals, mib = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} needs a budget, as in resnet18=64")
    return workload(name), positive(mib)


def common_flags() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(add_help=False)
    flags.add_argument("--binary", type=existing, default="target/release/tightfit")
    flags.add_argument(
        "--scratch", type=existing, default="/var/tmp", help="a folder on the disk to measure"
    )
    flags.add_argument(
        "--workloads",
        type=existing,
        metavar="DIR",
        help="holds NAME/{train.onnx,data.npz,infer.onnx,input.npz} [exported afresh]",
    )
    flags.add_argument(
        "--torch-command",
        type=shlex.split,
        metavar="COMMAND",
        help='another way to time PyTorch on the workload named {}; prints {"seconds": A_STEP}',
    )
    flags.add_argument(
        "--disk-limit",
        type=positive,
        metavar="MIB_PER_S",
        help="throttle the disk with a cgroup, and have tightfit plan for that speed. The kernel "
        "throttles reads and writes separately and in time slices, so this is kinder than a real "
        "disk, where they share one queue",
    )
    return flags


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True, metavar="PART")

    def part(job: Callable[..., None], rounds: int, steps: int = 0) -> argparse.ArgumentParser:
        """Flags that are added to the result reach `job` under their own names."""
        flags = parts.add_parser(
            job.__name__, parents=[common_flags()], help=job.__doc__, description=job.__doc__
        )
        flags.set_defaults(job=job)
        flags.add_argument("--rounds", type=positive, default=rounds, help="[%(default)s]")
        if steps:
            about = "in a run; the first is not timed unless it is alone [%(default)s]"
            flags.add_argument("--steps", type=positive, default=steps, help=about)
        return flags

    def add_targets(flags: argparse.ArgumentParser, default: list[budgets.Target]) -> None:
        about = f"[{' '.join(f'{name}={mib}' for name, mib in default)}]"
        flags.add_argument(
            "targets", nargs="*", type=target, default=default, metavar="NAME=MIB", help=about
        )

    def add_names(flags: argparse.ArgumentParser, default: list[str]) -> None:
        about = f"[{' '.join(default)}]"
        flags.add_argument(
            "names", nargs="*", type=workload, default=default, metavar="NAME", help=about
        )

    part(disk, rounds=1)
    add_names(part(speed.speed, rounds=3, steps=4), list(WORKLOADS))
    add_names(part(speed.threads, rounds=3, steps=4), ["resnet18"])
    add_targets(part(budgets.train, rounds=3, steps=4), TRAINING)
    add_names(part(budgets.minimum, rounds=1, steps=2), list(dict(TRAINING)))
    add_targets(part(budgets.run, rounds=3), INFERENCE)
    curve = part(budgets.curve, rounds=1, steps=4)
    curve.add_argument("name", nargs="?", type=workload, default="resnet18", metavar="NAME")
    curve.add_argument("--budgets", type=positive, nargs="+", metavar="MIB")
    curve.add_argument("--svg", type=new_file, default="docs/curve.svg", help="[%(default)s]")
    add_targets(part(budgets.lookahead, rounds=3, steps=4), TRAINING[:1])
    protect = part(protected.protect, rounds=20, steps=3)
    protect.add_argument("name", nargs="?", choices=protected.LAST_STAGES, default="resnet18")
    about = (
        "run a round's jobs side by side, in slices of time, which cancels a shared host's noise"
    )
    protect.add_argument("--sliced", action="store_true", help=about)
    on_gpu = part(gpu.gpu, rounds=3, steps=20)
    add_names(on_gpu, ["resnet18", "resnet50"])
    about = "tightfit's --device; CUDA_VISIBLE_DEVICES must give PyTorch the same [%(default)s]"
    on_gpu.add_argument("--device", default="gpu", help=about)
    vgg = part(nntrainer.vgg, rounds=3, steps=6)
    vgg.add_argument("ini", type=existing, help="Applications/VGG/res/vgg.ini of NNTrainer")
    vgg.add_argument("--budget", type=positive, default=48, metavar="MIB", help="[%(default)s]")
    tune = part(language.tune, rounds=3, steps=4)
    tune.add_argument("--kinds", nargs="+", choices=language.KINDS, default=list(language.KINDS))
    part(language.long_sequence, rounds=1, steps=1)
    part(language.generate, rounds=3)
    sparse = part(embedding.tables, rounds=3, steps=300)
    sparse.add_argument("--budgets", type=positive, nargs="+", default=[64], metavar="MIB")
    sparse.add_argument("--optimizers", nargs="+", choices=["adam", "sgd"], default=["adam", "sgd"])
    part(learning.lenet, rounds=1).add_argument("--fashion", type=Path, default=FASHION)
    finetune = part(learning.finetune, rounds=3)
    finetune.add_argument("--fashion", type=Path, default=FASHION)
    finetune.add_argument(
        "--photos", type=existing, help="holds train/CLASS/ and val/CLASS/ [Fashion-MNIST]"
    )
    finetune.add_argument("--epochs", type=positive, default=2)
    return parser


def main() -> None:
    flags = vars(command_line().parse_args())
    if not os.access(GNU_TIME, os.X_OK):
        sys.exit(f"{GNU_TIME} is missing: install GNU time")
    # Unwind, so that the cgroups and the scratch folder are removed.
    for ending in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    job, limit, workloads = flags.pop("job"), flags.pop("disk_limit"), flags.pop("workloads")
    with tempfile.TemporaryDirectory(prefix="tightfit-bench-", dir=flags.pop("scratch")) as folder:
        scratch = Path(folder)
        bench = Bench(
            binary=flags.pop("binary"),
            scratch=scratch,
            workloads=workloads,
            rounds=flags.pop("rounds"),
            throttle=Throttle(limit, (scratch, workloads or scratch)) if limit else None,
            torch_command=flags.pop("torch_command"),
        )
        job(bench, **flags)


if __name__ == "__main__":
    main()
