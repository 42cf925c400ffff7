"""Training steps beside PyTorch's, and the reader op beside a bare stream."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.fresh import race
from benchmarks.harness import Row, Settings, is_installed, rates
from benchmarks.workloads import workload
from recordkit import layers, ops, optim
from recordkit import runtime as rt

Step = Callable[[Any], float]
"""Trains on one batch, and returns the loss before the update."""

BATCH_SIZE = 256


def training(settings: Settings) -> Iterator[Row]:
    yield _sparse_steps(settings)
    yield _mlp_steps(settings)
    for name in settings.chosen(["tokens", "clicks", "images"]):
        yield _reader_op(name, settings)


def _sparse_steps(settings: Settings) -> Row:
    random, height = np.random.default_rng(0), settings.scaled(1_000_000)
    table = random.standard_normal((height, 64), np.float32)
    batches = []
    for _ in range(max(settings.scaled(200), 5)):
        lengths = random.poisson(77, BATCH_SIZE)
        ids = rk.LoDTensor.from_lengths(random.zipf(1.2, lengths.sum()) % height, lengths)
        batches.append({"ids": ids, "label": random.integers(4, size=BATCH_SIZE)})

    with rt.Program() as program:
        linear = layers.Linear(64, 4)
        rows = ops.lookup_table(rt.parameter("table", table), rt.data("ids", "int64[*]"), is_sparse=True)
        scores = linear(ops.sequence_pool(rows, "average"))
        loss = ops.mean(ops.softmax_with_cross_entropy(scores, rt.data("label", "int64")))
        optim.SGD(0.1).minimize(loss)
    executor = rt.Executor(rt.Scope())

    def ours(batch: Any) -> float:
        return executor.run(program, batch, [loss])[0].data.item()

    def theirs(torch: Any) -> Step:
        bag = torch.nn.EmbeddingBag.from_pretrained(
            torch.tensor(table), freeze=False, mode="mean", sparse=True, include_last_offset=True
        )
        head = _torch_linear(torch, linear)

        def scores(batch: Any) -> Any:
            return head(bag(torch.from_numpy(batch["ids"].data), torch.from_numpy(batch["ids"].offsets)))

        return _torch_step(torch, scores, torch.optim.SGD([bag.weight, *head.parameters()], lr=0.1))

    return _compare("Sparse training step", "PyTorch EmbeddingBag", 2.5, ours, theirs, batches, settings)


def _mlp_steps(settings: Settings) -> Row:
    random = np.random.default_rng(0)
    batches = [
        {"image": random.random((BATCH_SIZE, 784), np.float32), "label": random.integers(10, size=BATCH_SIZE)}
        for _ in range(max(settings.scaled(200), 5))
    ]
    network = [layers.Linear(784, 200, act="tanh"), layers.Linear(200, 200, act="tanh"), layers.Linear(200, 10)]
    adam = optim.Adam(0.001)

    def ours(batch: Any) -> float:
        with rt.Tape():
            x = batch["image"]
            for layer in network:
                x = layer(x)
            loss = ops.mean(ops.softmax_with_cross_entropy(x, batch["label"]))
            adam.minimize(loss)
        return loss.data.item()

    def theirs(torch: Any) -> Step:
        first, second, third = (_torch_linear(torch, layer) for layer in network)
        model = torch.nn.Sequential(first, torch.nn.Tanh(), second, torch.nn.Tanh(), third)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
        return _torch_step(torch, lambda batch: model(torch.from_numpy(batch["image"])), optimizer)

    return _compare("MLP training step on a tape", "PyTorch", 0.8, ours, theirs, batches, settings)


def _compare(
    work: str,
    peer: str,
    target: float,
    ours: Step,
    theirs: Callable[[Any], Step],
    batches: list[Any],
    settings: Settings,
) -> Row:
    steps, note = {"ours": ours}, ""
    if is_installed("torch"):
        import torch

        steps[peer] = theirs(torch)
        losses = [[step(batch) for batch in batches[:20]] for step in steps.values()]
        np.testing.assert_allclose(*losses, rtol=2e-3, err_msg=f"{work}: the losses differ from those of {peer}")
        note = f"losses differ by at most {np.abs(np.subtract(*losses)).max():.0e}"
    contenders = {name: lambda step=step: len(list(map(step, batches))) for name, step in steps.items()}
    figures = rates(contenders, settings.rounds)
    return Row(work, peer, figures["ours"], figures.get(peer), "steps/s", target, note=note)


def _torch_linear(torch: Any, layer: layers.Linear) -> Any:
    linear = torch.nn.Linear(*layer.weight.spec.shape)
    linear.load_state_dict({"weight": torch.tensor(layer.weight.data.T), "bias": torch.tensor(np.asarray(layer.bias))})
    return linear


def _torch_step(torch: Any, scores: Callable[[Any], Any], optimizer: Any) -> Step:
    def step(batch: Any) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(scores(batch), torch.from_numpy(batch["label"]))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _reader_op(name: str, settings: Settings) -> Row:
    work = workload(name, settings)
    contenders = {
        "executor": work.contender(work.native(), _read_through_executor),
        "stream": work.contender(work.native()),
    }
    took = race(contenders, settings.rounds)
    return Row.of_epochs(f"Reader op and Executor, {name}", "stream()", took["executor"], took["stream"], target=0.7)


def _read_through_executor(path: Path, batch_size: int, shuffle: bool) -> Iterator[dict[str, Any]]:
    with rt.Program() as program:
        reader = ops.create_recordio_file_reader(path)
        fields = ops.read(ops.batch(ops.shuffle(reader) if shuffle else reader, batch_size))
    executor, fetch = rt.Executor(rt.Scope()), list(fields.values())
    with contextlib.suppress(rk.EndOfData):
        while True:
            yield dict(zip(fields, executor.run(program, fetch=fetch), strict=True))
