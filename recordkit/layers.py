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
from recordkit.arguments import count_or_none, one_of, whole_number
from recordkit.errors import UsageError
from recordkit.ops.checks import size_of
from recordkit.ops.layouts import add_channel_bias
from recordkit.ops.windows import Sizes
from recordkit.runtime import Parameter, Spec, Symbol, parameter
from recordkit.runtime.randomness import generator_for
from recordkit.runtime.spec import shape_text, shapes_agree, spec_of
from recordkit.runtime.symbols import Operand, Result
from recordkit.runtime.values import as_value
from recordkit.tensor.dense import Tensor

__all__ = ["CRF", "GRU", "LSTM", "BatchNorm", "Conv2D", "Embedding", "Layer", "LayerNorm", "Linear", "SelfAttention"]

_ACTIVATIONS = ("relu", "tanh", "sigmoid", "softmax")
_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


class Layer:
    """What the layers share. `act` is None, "relu", "tanh", "sigmoid" or "softmax"."""

    def __init__(self, name: str | None = None, act: str | None = None) -> None:
        kind = type(self).__name__.lower()
        self.name = name or f"{kind}_{next(_numbers[kind])}"
        self._act = None if act is None else getattr(ops, one_of("act", act, _ACTIVATIONS))

    def parameters(self) -> list[Parameter]:
        """The trainable ones, with those of the layers that this one holds, alone or in lists or dicts."""
        return list(dict.fromkeys(_parameters_in(self, set())))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.parameters()})"

    def _activated(self, x: Operand) -> Result:
        return self._act(x) if self._act else x

    def _weight(self, shape: Sequence[int], fan: int, role: str = "weight") -> Parameter:
        """Glorot's uniform initialisation, where `fan` counts the inputs and the outputs that an element meets."""
        random = generator_for(self.name if role == "weight" else f"{self.name}.{role}")
        values = random.random([whole_number("A size", size, least=1) for size in shape], np.float32)
        values -= 0.5
        values *= 2 * math.sqrt(6 / fan)
        return parameter(f"{self.name}.{role}", values)

    def _constant(self, role: str, size: int, value: float, trainable: bool = True) -> Parameter:
        values = np.full(whole_number("A size", size, least=1), value, np.float32)
        return parameter(f"{self.name}.{role}", values, trainable)


class Linear(Layer):
    """`x @ weight + bias`, for `x` of any rank. The LoD stays.

    It takes all but the first dimension if together they have `input_dim` elements, and otherwise the fewest last ones
    that do. So `[B, 1, D]` gives `[B, output_dim]`, unless `num_flatten_dims=2` says how many dimensions to keep.

    >>> Linear(784, 10)(np.zeros((5, 28, 28), np.float32)).shape, Linear(28, 10)(np.zeros((5, 3, 28), np.float32)).shape
    ((5, 10), (5, 3, 10))
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        *,
        bias: bool = True,
        act: str | None = None,
        name: str | None = None,
        num_flatten_dims: int | None = None,
    ) -> None:
        super().__init__(name, act)
        self.weight = self._weight((input_dim, output_dim), input_dim + output_dim)
        self.bias = self._constant("bias", output_dim, 0) if bias else None
        self._kept = count_or_none("num_flatten_dims", num_flatten_dims)

    def __call__(self, x: Operand) -> Result:
        x = _with_columns(x)
        shape = spec.shape if (spec := _spec_of(x)) else ()
        if len(shape) == 1 and not self._kept:
            product = ops.matmul(x, self.weight)
        else:
            product = ops.mul(x, self.weight, self._kept or self._dimensions_to_keep(shape))
        return self._activated(product if self.bias is None else ops.elementwise_add(product, self.bias))

    def _dimensions_to_keep(self, shape: Sequence[int]) -> int:
        if len(shape) <= 2:
            return 1
        choices = [1, *range(len(shape) - 1, 1, -1)]
        return next((kept for kept in choices if size_of(shape[kept:]) == self.weight.spec.shape[0]), 1)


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


class LayerNorm(Layer):
    """`ops.layer_norm` over the last dimension, or the last several, with its scale (`weight`) and `bias`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        *,
        epsilon: float = 1e-5,
        act: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, act)
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        size = math.prod(whole_number("A size", size, least=1) for size in shape)
        self.weight, self.bias = self._constant("weight", size, 1), self._constant("bias", size, 0)
        self._shape, self._epsilon = tuple(shape), epsilon

    def __call__(self, x: Operand) -> Result:
        # The op counts only the elements, so it would take the dimensions in any order, or mix the rows of sequences.
        axis = -len(self._shape)
        if (spec := _spec_of(x)) and not shapes_agree(spec.shape[bool(spec.lod_level) :][axis:], self._shape):
            raise UsageError(f"{self.name!r} normalises rows that end in {shape_text(self._shape)}, and got {spec}.")
        return self._activated(ops.layer_norm(x, self.weight, self.bias, axis, self._epsilon))


class _Recurrent(Layer):
    """Each direction projects its input by `input_weight`, and then has an op with `weight` and `bias`."""

    _GATE_BIASES: tuple[float, ...]

    def __init__(
        self, input_dim: int, hidden_dim: int, *, bidirectional: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.input_weight, self.weight, self.bias = self._direction("", input_dim, hidden_dim)
        self._directions = [(self.input_weight, self.weight, self.bias)]
        if bidirectional:
            self._directions.append(self._direction("reverse_", input_dim, hidden_dim))
            self.reverse_input_weight, self.reverse_weight, self.reverse_bias = self._directions[1]

    def __call__(self, x: Operand) -> Result:
        """The state at each row, with the LoD of `x`. The reverse direction's, if there is one, comes beside it."""
        if (spec := _spec_of(x)) and not (spec.lod_level and spec.dtype.kind == "f"):
            remedy = "Embed ids first" if spec.lod_level else "Use ops.sequence_unpad() or ops.lod_reset() first"
            raise UsageError(f"{self.name!r} takes sequences of floats with a LoD, not {spec}. {remedy}.")
        x = _with_columns(x)
        states = [
            self._states(ops.mul(x, input_weight), weight, bias, is_reverse=number > 0)
            for number, (input_weight, weight, bias) in enumerate(self._directions)
        ]
        return states[0] if len(states) == 1 else ops.concat(states, 1)

    def _direction(self, prefix: str, input_dim: int, hidden_dim: int) -> tuple[Parameter, Parameter, Parameter]:
        width = len(self._GATE_BIASES) * whole_number("hidden_dim", hidden_dim, least=1)
        return (
            self._weight((input_dim, width), input_dim + hidden_dim, f"{prefix}input_weight"),
            self._weight((hidden_dim, width), hidden_dim + width, f"{prefix}weight"),
            parameter(f"{self.name}.{prefix}bias", np.repeat(np.array(self._GATE_BIASES, np.float32), hidden_dim)),
        )

    def _states(self, projected: Operand, weight: Parameter, bias: Parameter, is_reverse: bool) -> Result:
        raise NotImplementedError


class LSTM(_Recurrent):
    """A projection and `ops.dynamic_lstm` without peepholes, which is PyTorch's LSTM. It starts from zeros.

    >>> from recordkit import LoDTensor
    >>> LSTM(8, 16, bidirectional=True)(LoDTensor(np.ones((5, 8), np.float32), [[0, 2, 2, 5]])).type
    'float32[*,32]'
    """

    _GATE_BIASES = 0, 0, 1, 0  # The forget gate starts open, so that gradients reach far back from the first step.

    def _states(self, projected: Operand, weight: Parameter, bias: Parameter, is_reverse: bool) -> Result:
        return ops.dynamic_lstm(projected, weight, bias, use_peepholes=False, is_reverse=is_reverse)[0]


class GRU(_Recurrent):
    """A projection and `ops.dynamic_gru`. It starts from zeros."""

    _GATE_BIASES = 0, 0, 0

    def _states(self, projected: Operand, weight: Parameter, bias: Parameter, is_reverse: bool) -> Result:
        return ops.dynamic_gru(projected, weight, bias, is_reverse=is_reverse)


class SelfAttention(Layer):
    """`ops.sequence_attention` between the Linear layers `query`, `key` and `value`, and `output`.

    Unless it is `causal` it does not see the order of the rows, so add an embedding of `positions()` to them.
    """

    def __init__(self, dim: int, heads: int = 1, causal: bool = False, *, name: str | None = None) -> None:
        super().__init__(name)
        if whole_number("dim", dim, least=1) % whole_number("heads", heads, least=1):
            raise UsageError(f"dim={dim} does not make {heads} equal heads. Choose a multiple of {heads}.")
        self.query, self.key, self.value, self.output = (
            Linear(dim, dim, name=f"{self.name}.{role}") for role in ("query", "key", "value", "output")
        )
        self._settings = heads, causal

    def __call__(self, x: Operand) -> Result:
        return self.output(ops.sequence_attention(self.query(x), self.key(x), self.value(x), *self._settings))


class CRF(Layer):
    """The `transition` scores of `ops.linear_chain_crf` and `ops.crf_decoding`, which start at zero."""

    def __init__(self, num_tags: int, *, name: str | None = None) -> None:
        super().__init__(name)
        tags = whole_number("num_tags", num_tags, least=1)
        self.transition = parameter(f"{self.name}.transition", np.zeros((tags + 2, tags), np.float32))

    def __call__(self, emission: Operand, label: Operand) -> Result:
        """The loss of each sequence: the negative log-likelihood of its labels."""
        return ops.linear_chain_crf(emission, self.transition, label)

    def decode(self, emission: Operand) -> Result:
        """The likeliest tags, as a column with the LoD of `emission`."""
        return ops.crf_decoding(emission, self.transition)


def _spec_of(x: Operand) -> Spec | None:
    """None for a symbol that only a run will describe."""
    if isinstance(x, Tensor | np.ndarray):  # A Tape would record the conversion of these.
        return Spec(x.shape, x.dtype, len(getattr(x, "lod", ())))
    return x.spec if isinstance(x, Symbol) else spec_of(as_value(x))


def _with_columns(x: Operand) -> Operand:
    """Sequences of single numbers, such as time series, as rows of one column."""
    spec = _spec_of(x)
    return ops.reshape(x, [0, 1]) if spec and spec.lod_level and spec.rank == 1 else x


def _parameters_in(value: object, seen: set[int]) -> Iterator[Parameter]:
    if isinstance(value, Parameter) and value.trainable:
        yield value
    elif isinstance(value, Layer | list | tuple | dict) and id(value) not in seen:
        seen.add(id(value))  # A layer may hold the one that holds it.
        parts = vars(value) if isinstance(value, Layer) else value
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _parameters_in(part, seen)
