"""Recurrent layers and attention, forward and backward, beside PyTorch's on padded and on packed batches."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import recordkit as rk
from benchmarks.harness import Row, Settings, is_installed, medians
from benchmarks.workloads import workload
from recordkit import layers, ops
from recordkit import runtime as rt

SEQUENCES, LONGEST, WIDTH, HEADS, BATCHES = 64, 400, 128, 4, 4

Pass = Callable[[], list[Any]]
"""Computes one batch's output, and the gradients of its inputs and parameters, and returns them in that order."""


def sequence_models(settings: Settings) -> Iterator[Row]:
    random, lengths = np.random.default_rng(0), workload("tokens", settings).load()["tokens"].lengths
    batches = [np.clip(random.choice(lengths, SEQUENCES), 1, LONGEST) for _ in range(settings.scaled(BATCHES))]
    for kind in "LSTM", "GRU":
        yield _compare(kind, 2.5, [recurrent_passes(kind, lengths) for lengths in batches], settings)
    yield _compare("Attention", 2, [attention_passes(lengths) for lengths in batches], settings)


def recurrent_passes(kind: str, lengths: np.ndarray) -> dict[str, Pass]:
    """The whole layer, with its projection. PyTorch's batches are padded or packed before they are timed."""
    layer, (x, dout) = getattr(layers, kind)(WIDTH, WIDTH), _random_sequences(lengths, 2)
    passes = {"ours": functools.partial(_on_tape, layer, [x], layer.parameters(), dout)}
    if not is_installed("torch"):
        return passes
    import torch

    peer = getattr(torch.nn, kind)(WIDTH, WIDTH)
    if kind == "LSTM":  # A GRU does the same amount of work in both, but resets its state at another place.
        order = np.arange(4 * WIDTH).reshape(4, WIDTH)[[1, 2, 0, 3]].ravel()
        weights = [it.data.T[order] for it in (layer.input_weight, layer.weight, layer.bias)] + [np.zeros(4 * WIDTH)]
        peer.load_state_dict(dict(zip(peer.state_dict(), map(torch.tensor, weights), strict=True)))
    padded, padded_dout = (torch.tensor(it.to_padded()).transpose(0, 1).contiguous() for it in (x, dout))
    packed, packed_dout = (
        torch.nn.utils.rnn.pack_padded_sequence(it, torch.tensor(lengths), enforce_sorted=False)
        for it in (padded, padded_dout)
    )
    padded.requires_grad_(), packed.data.requires_grad_()

    def on_padded() -> list[Any]:
        out = peer(padded)[0]
        dx, *rest = torch.autograd.grad(out, [padded, *peer.parameters()], padded_dout)
        return [out.transpose(0, 1), dx.transpose(0, 1), *rest]

    def on_packed() -> list[Any]:
        out = peer(packed)[0].data
        return [out, *torch.autograd.grad(out, [packed.data, *peer.parameters()], packed_dout.data)]

    if kind == "LSTM":
        _require_same(passes["ours"]()[:2], on_padded()[:2])
    return passes | {"padded": on_padded, "packed": on_packed}


def attention_passes(lengths: np.ndarray) -> dict[str, Pass]:
    """PyTorch's mask covers the keys alone, which lets it use its fused kernel."""
    *inputs, dout = _random_sequences(lengths, 4)
    passes = {"ours": functools.partial(_on_tape, lambda *x: ops.sequence_attention(*x, HEADS), inputs, [], dout)}
    if not is_installed("torch"):
        return passes
    import torch

    *qkv, padded_dout = (
        torch.tensor(it.to_padded()).unflatten(2, (HEADS, -1)).transpose(1, 2).contiguous().requires_grad_()
        for it in (*inputs, dout)
    )
    mask = torch.tensor(np.arange(lengths.max()) < lengths[:, None])[:, None, None]

    def on_padded() -> list[Any]:
        out = torch.nn.functional.scaled_dot_product_attention(*qkv, mask)
        return [it.transpose(1, 2) for it in (out, *torch.autograd.grad(out, qkv, padded_dout))]

    _require_same(passes["ours"](), on_padded())
    return passes | {"padded": on_padded}


def _random_sequences(lengths: np.ndarray, count: int) -> list[rk.LoDTensor]:
    rows = np.random.default_rng(1).standard_normal((count, lengths.sum(), WIDTH), np.float32)
    return [rk.LoDTensor.from_lengths(part, lengths) for part in rows]


def _on_tape(model: Callable[..., Any], inputs: list[Any], parameters: list[Any], dout: rk.LoDTensor) -> list[Any]:
    with rt.Tape() as tape:
        out = model(*inputs)
    return [out, *tape.gradient(out, inputs + parameters, dout)]


def _require_same(ours: list[rk.LoDTensor], padded: list[Any]) -> None:
    for got, want in zip(ours, padded, strict=True):
        present = np.arange(want.shape[1]) < got.lengths[:, None]
        np.testing.assert_allclose(got.data, want.detach().flatten(2).numpy()[present], rtol=1e-3, atol=1e-4)


def _compare(work: str, target: float, batches: list[dict[str, Pass]], settings: Settings) -> Row:
    def seconds_per_batch(name: str) -> float:
        time.sleep(0.2)  # Both libraries' threads spin for a while after their work, which would slow the other.
        start = time.perf_counter()
        for passes in batches:
            passes[name]()
        return (time.perf_counter() - start) / len(batches)

    took = medians({name: functools.partial(seconds_per_batch, name) for name in batches[0]}, settings.rounds)
    note = ", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in took.items())
    ours, theirs = 1 / took.pop("ours"), 1 / min(took.values()) if took else None
    peer = "PyTorch, padded" if work == "Attention" else "PyTorch, the quicker of padded and packed"
    return Row(f"{work}, forward and backward", peer, ours, theirs, "batches/s", target, note=note)
