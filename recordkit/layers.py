"""Layers: parameters with the ops that use them. The same layer works eagerly, on a Tape and in any Program.

Parameters are float32, and are named after their layer: "linear_0.weight". Layers that are given no `name` are
numbered as they are made, so name them if a checkpoint is to fit a model that is built twice in one process.
Initial values follow from the name and from `rt.seed`.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from recordkit import ops
from recordkit.arguments import one_of, whole_number
from recordkit.ops.layouts import add_channel_bias
from recordkit.ops.windows import Sizes
from recordkit.runtime import Parameter, parameter
from recordkit.runtime.randomness import generator_for
from recordkit.runtime.symbols import Operand, Result

__all__ = ["BatchNorm", "Conv2D", "Embedding", "Layer", "Linear"]

_ACTIVATIONS = ("relu", "tanh", "sigmoid", "softmax")
_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


class Layer:
    """What the layers share. `act` is None, "relu", "tanh", "sigmoid" or "softmax"."""

    def __init__(self, name: str | None = None, act: str | None = None) -> None:
        kind = type(self).__name__.lower()
        self.name = name or f"{kind}_{next(_numbers[kind])}"
        self._act = None if act is None else getattr(ops, one_of("act", act, _ACTIVATIONS))

    def parameters(self) -> list[Parameter]:
        """The trainable ones."""
        return [value for value in vars(self).values() if isinstance(value, Parameter) and value.trainable]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.parameters()})"

    def _activated(self, x: Operand) -> Result:
        return self._act(x) if self._act else x

    def _weight(self, shape: Sequence[int], fan: int) -> Parameter:
        """Glorot's uniform initialisation, where `fan` counts the inputs and the outputs that an element meets."""
        values = generator_for(self.name).random([whole_number("A size", size, least=1) for size in shape], np.float32)
        values -= 0.5
        values *= 2 * math.sqrt(6 / fan)
        return parameter(f"{self.name}.weight", values)

    def _constant(self, role: str, size: int, value: float, trainable: bool = True) -> Parameter:
        values = np.full(whole_number("A size", size, least=1), value, np.float32)
        return parameter(f"{self.name}.{role}", values, trainable)


class Linear(Layer):
    """`x @ weight + bias`, where all but the first dimension of `x` are flattened. The LoD stays.

    >>> Linear(784, 10)(np.zeros((5, 28, 28), np.float32)).shape
    (5, 10)
    """

    def __init__(
        self, input_dim: int, output_dim: int, *, bias: bool = True, act: str | None = None, name: str | None = None
    ) -> None:
        super().__init__(name, act)
        self.weight = self._weight((input_dim, output_dim), input_dim + output_dim)
        self.bias = self._constant("bias", output_dim, 0) if bias else None

    def __call__(self, x: Operand) -> Result:
        product = ops.mul(x, self.weight)
        return self._activated(product if self.bias is None else ops.elementwise_add(product, self.bias))


class Embedding(Layer):
    """A row of `weight` for each id. See `ops.lookup_table`; a negative `padding_idx` counts from the end."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        is_sparse: bool = False,
        padding_idx: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.weight = self._weight((num_embeddings, embedding_dim), num_embeddings + embedding_dim)
        self._is_sparse = is_sparse
        self._padding_idx = padding_idx + num_embeddings if padding_idx is not None and padding_idx < 0 else padding_idx

    def __call__(self, ids: Operand) -> Result:
        return ops.lookup_table(self.weight, ids, self._is_sparse, self._padding_idx)


class Conv2D(Layer):
    """`ops.conv2d`, and a bias for each filter."""

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        act: str | None = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, act)
        height, width = filter_size if isinstance(filter_size, Sequence) else (filter_size, filter_size)
        shape = num_filters, num_channels // whole_number("groups", groups, least=1), height, width
        self.weight = self._weight(shape, (num_channels + num_filters) * height * width // groups)
        self.bias = self._constant("bias", num_filters, 0) if bias else None
        self._settings = stride, padding, dilation, groups, data_format

    def __call__(self, images: Operand) -> Result:
        filtered = ops.conv2d(images, self.weight, *self._settings)
        return self._activated(filtered if self.bias is None else add_channel_bias(filtered, self.bias))


class BatchNorm(Layer):
    """`ops.batch_norm`, with its scale (`weight`), `bias`, and running `mean` and `variance`."""

    def __init__(
        self,
        num_channels: int,
        *,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        act: str | None = None,
        data_layout: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, act)
        self.weight = self._constant("weight", num_channels, 1)
        self.bias = self._constant("bias", num_channels, 0)
        self.mean = self._constant("mean", num_channels, 0, trainable=False)
        self.variance = self._constant("variance", num_channels, 1, trainable=False)
        self._settings = momentum, epsilon, data_layout

    def __call__(self, x: Operand, is_test: bool = False) -> Result:
        """In a Program, `clone(for_test=True)` sets `is_test`."""
        return self._activated(
            ops.batch_norm(x, self.weight, self.bias, self.mean, self.variance, is_test, *self._settings)
        )
