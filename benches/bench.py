"""Starts tightfit and its peers on a workload, each in a process of its own."""

import hashlib
import json
import statistics
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

import numpy as np
from cgroups import Throttle
from measure import Result, run_json, script
from workloads import LEARNING_RATE, MOMENTUM, THREADS, WORKLOADS

PEER = script("peer.py")
ONNX_PEER = script("onnx_peer.py")
# The machine's own tightfit.toml is no part of a benchmark.
NO_CONFIG = ["TIGHTFIT_SYSTEM_CONFIG=", "TIGHTFIT_USER_CONFIG="]

Key = TypeVar("Key", bound=Hashable)


def check_digests(last_job: object, runs: Iterable[Result]) -> None:
    if len({run["digest"] for run in runs}) > 1:
        sys.exit(f"tightfit's result differs between runs, first at: {last_job}")


@dataclass
class Bench:
    binary: Path
    scratch: Path
    workloads: Path | None
    rounds: int
    throttle: Throttle | None
    torch_command: list[str] | None

    def in_turns(
        self, jobs: Mapping[Key, Callable[[], Result]], times: int = 1
    ) -> dict[Key, list[Result]]:
        """Runs every job once in each round, so that a slow spell hits them alike.

        There are `times` as many rounds as the user asked for.
        Fails unless the jobs that give a `digest` of their result all give the same.
        """
        runs: dict[Key, list[Result]] = {key: [] for key in jobs}
        for turn in range(times * self.rounds):
            for key, job in jobs.items():
                run = job()
                print(f"round {turn + 1}, {key}: {run['wall_seconds']:.1f} s", file=sys.stderr)
                runs[key].append(run)
                check_digests(key, (it for it in chain(*runs.values()) if "digest" in it))
        return runs

    def files(self, name: str) -> Path:
        """The folder of a workload's files: the given one, or else a fresh export."""
        folder = (self.workloads or self.scratch) / name
        if not folder.exists():
            if self.workloads:
                sys.exit(f"{folder} does not exist; leave out --workloads to have it exported")
            run_json([*PEER, "export_workload", name, folder])
        return folder

    def training(self, name: str, steps: int) -> list[object]:
        """The flags that train a workload."""
        folder = self.files(name)
        flags: list[object] = [folder / "train.onnx", "--data", folder / "data.npz"]
        flags += ["--batch", WORKLOADS[name].batch, "--steps", steps]
        return [*flags, "--lr", LEARNING_RATE, "--momentum", MOMENTUM]

    def tightfit(self, mib: int | None, *words: object, threads: int = THREADS) -> Result:
        # Speeds that were cached on a busier day would change the plans.
        command: list[object] = ["env", f"XDG_CACHE_HOME={self.scratch}", *NO_CONFIG]
        command += [str(self.binary), *words, "--json"]
        command += ["--threads", threads, "--swap-dir", str(self.scratch)]
        if mib:
            command += ["--memory", f"{mib}MiB"]
        if self.throttle:
            command += ["--disk-speed", f"{self.throttle.mib_per_second}MiB/s"]
        return run_json(command, mib, self.throttle)

    def plan(self, mib: int | None, *flags: object) -> Result:
        return self.tightfit(mib, "plan", *flags)

    def time_steps(
        self, mib: int | None, *flags: object, threads: int = THREADS, folder: str = "out"
    ) -> Result:
        """Training's summary, with the median `seconds` of a step; the first counts only if alone.

        Its `digest` is of the losses.
        """
        out = self.scratch / folder
        result = self.tightfit(mib, "train", *flags, "--out", out, "--overwrite", threads=threads)
        events = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        steps = [event for event in events if event["event"] == "step"]
        seconds = statistics.median(step["seconds"] for step in steps[1:] or steps)
        losses = json.dumps([step["loss"] for step in steps])
        return result | {"seconds": seconds, "digest": digest(losses.encode())}

    def train(self, mib: int | None, *flags: object, threads: int = THREADS) -> Result:
        """As `time_steps`, with a `digest` of the weights."""
        result = self.time_steps(mib, *flags, threads=threads)
        weights = self.scratch / "out" / "weights.safetensors"
        return result | {"digest": digest(weights.read_bytes())}

    def run(self, mib: int | None, name: str) -> Result:
        """The summary of inference on one sample, with its `output`."""
        folder, out = self.files(name), self.scratch / "output.npz"
        out.unlink(missing_ok=True)
        flags = ["--input", folder / "input.npz", "--batch", 1, "--output", out]
        result = self.tightfit(mib, "run", folder / "infer.onnx", *flags)
        output = np.load(out)["out"]
        return result | {"output": output, "digest": digest(output.tobytes())}

    def profile_inference(self, name: str, threads: int = THREADS) -> Result:
        folder = self.files(name)
        flags = [folder / "infer.onnx", "--input", folder / "input.npz"]
        return self.tightfit(None, "profile", *flags, threads=threads)

    def step(self, name: str) -> list[object]:
        """The model and the batch of a workload's training step."""
        return [self.files(name) / "train.onnx", "--batch", WORKLOADS[name].batch]

    def profile_step(self, *step: object) -> Result:
        """Enough of a training step's profile to tell its `flops`."""
        return self.tightfit(None, "profile", *step, "--train", "--iterations", 1)

    def torch(self, name: str, steps: int) -> Result:
        if self.torch_command:
            return run_json([word.replace("{}", name) for word in self.torch_command])
        return run_json([*PEER, "time_steps", name, steps])

    def onnx_runtime(self, name: str) -> Result:
        folder, out = self.files(name), self.scratch / "reference.npz"
        command = [*ONNX_PEER, "once", folder / "infer.onnx", folder / "input.npz", out]
        return run_json(command, None, self.throttle) | {"output": np.load(out)["out"]}

    def onnx_runtime_steady(self, name: str) -> Result:
        folder = self.files(name)
        return run_json([*ONNX_PEER, "steady", folder / "infer.onnx", folder / "input.npz"])


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
