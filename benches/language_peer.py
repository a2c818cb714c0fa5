"""The side of transformers in the benchmark of a language model. Each job prints JSON."""

import json
import statistics
import sys
import time
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import THREADS


def load(folder: str) -> Any:
    # By default it would fetch kernels from the Hub, in place of PyTorch's own.
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False)


def download(name: str) -> dict[str, Any]:
    wanted = ["*.json", "*.safetensors", "*.jinja"]
    folder = snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"])
    return {"folder": folder, "words": load(folder).config.vocab_size}


def time_steps(folder: str, data: str, batch: str, rate: str) -> dict[str, Any]:
    """Tunes every weight with fused AdamW. The first step is not timed."""
    model = load(folder).train()
    optimizer = torch.optim.AdamW(model.parameters(), float(rate), fused=True)
    seconds = []
    for ids in torch.from_numpy(np.load(data)["x"]).split(int(batch)):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds[1:] or seconds), "loss": loss.item()}


def generate(folder: str, prompt: str, count: str) -> dict[str, Any]:
    """Answers greedily. The time includes the prompt's."""
    model, chat = load(folder).eval(), [{"role": "user", "content": prompt}]
    inputs = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    start = time.perf_counter()
    ids = model.generate(**inputs, max_new_tokens=int(count), do_sample=False)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "tokens": ids[0, inputs["input_ids"].shape[1] :].tolist()}


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    jobs: list[Any] = [download, time_steps, generate]
    print(json.dumps(next(job for job in jobs if job.__name__ == sys.argv[1])(*sys.argv[2:])))
