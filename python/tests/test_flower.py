import contextlib
import os
import pathlib
import re
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
import tightfit
from conftest import MODEL, ROOT, SCRIPTS, command, fashion
from safetensors.numpy import load_file
from tightfit import flower

X, Y = fashion("train", 64)
# Only a hang takes this long, however busy the machine. A death shows sooner, by its heartbeat.
PATIENCE = 1200


def test_a_head_alone_is_exchanged_and_rounds_build_on_each_other():
    head = tightfit.plan(MODEL)["tensors"][-1]["name"].rpartition(".")[0]
    settings = {"classes": 12, "freeze": "*", "unfreeze": head, "batch_norm": "eval", "batch": 8}
    initial = flower.initial_arrays(MODEL, **settings)
    assert list(initial) == [f"{head}.bias", f"{head}.weight"]

    client = flower.Client(MODEL, (X, Y), memory="min", shuffle=False, lr=9, **settings)
    arrays = initial.to_numpy_ndarrays()
    for _ in range(2):
        arrays, samples, _ = client.fit(arrays, {"lr": 0.1, "memory": "1", "out": "/"})
    flower.save(MODEL, arrays, "fleet", **settings)
    tightfit.train(MODEL, (X, Y), epochs=2, shuffle=False, lr=0.1, out="alone", **settings)
    assert samples == len(X)
    np.testing.assert_equal(*(load_file(f"{it}/weights.safetensors") for it in ["fleet", "alone"]))
    assert client.evaluate(arrays, {})[0] == tightfit.evaluate("alone/model.onnx", (X, Y))["loss"]

    with pytest.raises(tightfit.BadInput, match="same classes"):
        flower.Client(MODEL, (X, Y)).fit(arrays, {})


def test_running_statistics_are_exchanged_if_they_change():
    def statistics(mode):
        return [name for name in flower.initial_arrays(MODEL, batch_norm=mode) if "running" in name]

    assert statistics("train")
    assert not statistics("eval")


def test_weights_that_each_device_would_draw_for_itself_are_refused():
    settings = {"freeze": "*", "unfreeze": "fc", "input_shape": (3, 32, 32), "batch": 2}
    client = flower.Client("zoo:resnet18", (np.zeros((2, 3, 32, 32)), Y[:2]), **settings)
    with pytest.raises(tightfit.BadInput, match="is random"):
        client.fit(client.get_parameters({}), {})


def test_an_adapter_alone_is_exchanged():
    model, ids = "hf:distilbert/distilgpt2", np.arange(18).reshape(2, 9)
    settings = {"lora": 2, "sequence": 8, "optimizer": "adam", "lr": 0.01, "dropout": "eval"}
    client = flower.Client(model, (ids[:, :-1], ids[:, 1:]), memory="128MiB", **settings)
    arrays = client.get_parameters({})
    assert sum(array.size for array in arrays) == 6 * 2 * (768 + 2304)
    before = client.evaluate(arrays, {})[0]
    arrays, _, _ = client.fit(arrays, {})
    after = client.evaluate(arrays, {})[0]
    flower.save(model, arrays, "adapter", **settings)
    assert tightfit.evaluate("adapter", (ids[:, :-1], ids[:, 1:]))["loss"] == after < before


class Fleet(contextlib.ExitStack):
    """Flower's own programs, which talk on loopback alone."""

    def start(self, name, *words):
        quiet = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        own = {"FLWR_HOME": os.path.abspath(name), "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
        with open(f"{name}.log", "w") as log:
            process = subprocess.Popen(
                [str(word) for word in words],
                env=os.environ | quiet | own | {"PYTHONUNBUFFERED": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(self.kill, process)
        return process

    def kill(self, process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def await_lines(self, name, pattern, count=1):
        deadline = time.monotonic() + PATIENCE
        while len(found := re.findall(pattern, pathlib.Path(f"{name}.log").read_text())) < count:
            logs = {log.name: log.read_text() for log in pathlib.Path().glob("*.log")}
            assert time.monotonic() < deadline, logs
            time.sleep(0.2)
        return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_three_devices_train_one_model_and_one_of_them_dies():
    (x, y), (test_x, test_y) = fashion("train", 2400), fashion("t10k", 500)
    np.savez("val.npz", x=test_x, y=test_y)
    here, port = pathlib.Path.cwd(), free_port()
    with Fleet() as fleet:
        offline = "--disable-runtime-dependency-installation"
        fleet.start("server", "flower-superlink", "--insecure", offline, "--port", port)
        fleet.await_lines("server", f"running on .*:{port}")
        devices = []
        for index, memory in enumerate(["16MiB", "32MiB", "256MiB"]):
            np.savez(f"shard{index}.npz", x=x[index::3], y=y[index::3])
            config = (
                f'model="{MODEL}" data="{here}/shard{index}.npz" val="{here}/val.npz" '
                f'memory="{memory}"'
            )
            link = ["--insecure", "--superlink", f"127.0.0.1:{port}", "--port", free_port()]
            devices.append(
                fleet.start(f"device{index}", "flower-supernode", *link, "--node-config", config)
            )
        for index in range(3):
            fleet.await_lines(f"device{index}", "SuperNode ID")

        pathlib.Path("owner").mkdir()
        pathlib.Path("owner/config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        )
        config = f'model="{MODEL}" out="{here}/tuned" rounds=3 patience={PATIENCE}'
        owner = fleet.start(
            "owner", "flwr", "run", ROOT / "examples/federated", "--stream", "-c", config
        )
        fleet.await_lines("owner", "ROUND 2/3")
        fleet.kill(devices[1])
        owner.wait(PATIENCE)

    log = pathlib.Path("owner.log").read_text()
    answers = [int(count) for count in re.findall(r"aggregate_train: Received (\d) results", log)]
    assert (answers[0], answers[2]) == (3, 2), log
    accuracies = [float(share) for share in re.findall(r"[{ ]'accuracy': ([\d.]+)", log)]
    assert len(accuracies) == 3, log
    # Whether the dying device still answers is a race, so the later two are not compared.
    assert accuracies[0] + 0.1 < min(accuracies[1:])
    saved = command("eval tuned/model.onnx --data val.npz")["accuracy"]
    assert saved == pytest.approx(accuracies[-1])
    assert saved > 0.6
