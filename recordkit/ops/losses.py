"""Cross entropies. A hard label is an integer of any dtype, with or without a dimension of 1 for the classes."""

from __future__ import annotations

import numpy as np

from recordkit.errors import UsageError
from recordkit.ops.activations import logistic, softmax_grad
from recordkit.ops.checks import axis_of, require_float, require_integer, require_shape, require_within
from recordkit.runtime import Spec, register_op
from recordkit.runtime.spec import shape_text, shapes_agree
from recordkit.runtime.symbols import Operand, Result
from recordkit.tensor.lod import LoDTensor


def cross_entropy(input: Operand, label: Operand, soft_label: bool = False, ignore_index: int = -100) -> Result:
    """`-log(input[label])` for each row of probabilities, in a last dimension of 1.

    A soft label is a row of probabilities too. A hard label of `ignore_index` gives no loss and no gradient.
    """
    return _cross_entropy(input, label, soft_label=soft_label, ignore_index=ignore_index)


@register_op("cross_entropy", outputs=["Y"])
def _cross_entropy(x: LoDTensor, label: LoDTensor, *, soft_label: bool = False, ignore_index: int = -100) -> np.ndarray:
    with np.errstate(divide="ignore"):  # a probability of 0 for the right class is an infinite loss
        if soft_label:
            return _soft_loss(np.log(x.data), label.data, -1)
        classes, counts = _hard_labels(label, x.shape, -1, ignore_index)
        return -np.log(np.where(counts, x.data[_at_classes(classes, -1)], 1))


@_cross_entropy.infer
def _infer_cross_entropy(x: Spec, label: Spec, soft_label: bool) -> Spec:
    return _loss_spec("X", x, label, soft_label, -1)


@_cross_entropy.grad("X")
def _cross_entropy_grad(
    dy: LoDTensor, x: LoDTensor, label: LoDTensor, soft_label: bool, ignore_index: int
) -> np.ndarray:
    if soft_label:
        weights = label.data
    else:
        classes, counts = _hard_labels(label, x.shape, -1, ignore_index)
        weights = (np.arange(x.shape[-1]) == classes) & counts
    return -dy.data * weights / np.where(weights != 0, x.data, 1)


@_cross_entropy.grad("Label")
def _cross_entropy_grad_label(dy: LoDTensor, x: LoDTensor) -> np.ndarray:
    return -dy.data * np.log(x.data)


def softmax_with_cross_entropy(
    logits: Operand,
    label: Operand,
    soft_label: bool = False,
    ignore_index: int = -100,
    return_softmax: bool = False,
    axis: int = -1,
) -> Result:
    """`cross_entropy(softmax(logits), label)`, but faster, and exact for logits of any size.

    With `return_softmax` it gives the loss and the softmax.
    """
    loss, softmax = _softmax_loss(logits, label, soft_label=soft_label, ignore_index=ignore_index, axis=axis)
    return (loss, softmax) if return_softmax else loss


@register_op("softmax_with_cross_entropy", outputs=["Loss", "Softmax"])
def _softmax_loss(
    logits: LoDTensor, label: LoDTensor, *, soft_label: bool = False, ignore_index: int = -100, axis: int = -1
) -> tuple[np.ndarray, np.ndarray]:
    logs = _log_softmax(logits.data, axis)
    if soft_label:
        return _soft_loss(logs, label.data, axis), np.exp(logs)
    classes, counts = _hard_labels(label, logs.shape, axis, ignore_index)
    return np.where(counts, -logs[_at_classes(classes, axis)], 0), np.exp(logs)


@_softmax_loss.infer
def _infer_softmax_loss(logits: Spec, label: Spec, soft_label: bool, axis: int) -> tuple[Spec, Spec]:
    return _loss_spec("Logits", logits, label, soft_label, axis), logits


@_softmax_loss.grad("Logits")
def _softmax_loss_grad(
    dloss: LoDTensor | None,
    dsoftmax: LoDTensor | None,
    softmax: LoDTensor,
    label: LoDTensor,
    soft_label: bool,
    ignore_index: int,
    axis: int,
) -> np.ndarray:
    if dloss is None:
        gradient = np.zeros_like(softmax.data)
    elif soft_label:
        gradient = dloss.data * (softmax.data * label.data.sum(axis, keepdims=True) - label.data)
    else:
        classes, counts = _hard_labels(label, softmax.shape, axis, ignore_index)
        weights = dloss.data * counts
        gradient = softmax.data * weights
        gradient[_at_classes(classes, axis)] -= weights
    return gradient if dsoftmax is None else gradient + softmax_grad(dsoftmax, softmax, axis)


@_softmax_loss.grad("Label")
def _softmax_loss_grad_label(dloss: LoDTensor | None, logits: LoDTensor, axis: int) -> np.ndarray:
    return np.zeros_like(logits.data) if dloss is None else -dloss.data * _log_softmax(logits.data, axis)


def sigmoid_cross_entropy_with_logits(
    x: Operand, label: Operand, ignore_index: int = -100, normalize: bool = False
) -> Result:
    """The binary cross entropy of each `sigmoid(x)` and its label, which lies from 0 to 1.

    A label of `ignore_index` gives no loss. `normalize` divides by the number of the others.
    """
    return _sigmoid_loss(x, label, ignore_index=ignore_index, normalize=normalize)


@register_op("sigmoid_cross_entropy_with_logits")
def _sigmoid_loss(x: LoDTensor, label: LoDTensor, *, ignore_index: int = -100, normalize: bool = False) -> np.ndarray:
    targets, weights = _binary_labels(x, label, ignore_index, normalize)
    return weights * (np.maximum(x.data, 0) - x.data * targets + np.log1p(np.exp(-np.abs(x.data))))


@_sigmoid_loss.infer
def _infer_sigmoid_loss(x: Spec, label: Spec) -> Spec:
    require_float("X", x)
    if not (shapes_agree((*label.shape, 1), x.shape) or shapes_agree(label.shape, (*x.shape, 1))):
        require_shape("Label", label, x.shape, "as X does")
    return x


@_sigmoid_loss.grad("X")
def _sigmoid_loss_grad(
    dout: LoDTensor, x: LoDTensor, label: LoDTensor, ignore_index: int, normalize: bool
) -> np.ndarray:
    targets, weights = _binary_labels(x, label, ignore_index, normalize)
    return dout.data * weights * (logistic(x.data) - targets)


@_sigmoid_loss.grad("Label")
def _sigmoid_loss_grad_label(
    dout: LoDTensor, x: LoDTensor, label: LoDTensor, ignore_index: int, normalize: bool
) -> np.ndarray:
    return (-dout.data * _binary_labels(x, label, ignore_index, normalize)[1] * x.data).reshape(label.shape)


def _loss_spec(slot: str, scores: Spec, label: Spec, soft_label: bool, axis: int) -> Spec:
    require_float(slot, scores)
    axis = axis_of(axis, scores.rank)
    before, after = scores.shape[:axis], scores.shape[axis + 1 :]
    if soft_label:
        require_float("A soft Label", label)
        require_shape("A soft Label", label, scores.shape, f"as {slot} does")
    else:
        require_integer("Unless soft_label is set, Label", label)
        if not (shapes_agree(label.shape, (*before, 1, *after)) or shapes_agree(label.shape, before + after)):
            raise UsageError(
                f"Label has the shape {shape_text(label.shape)}, but the {shape_text(scores.shape)} of {slot} needs "
                f"{shape_text(before + after)} or {shape_text((*before, 1, *after))}: one label for each row of scores."
            )
    return scores.with_shape((*before, 1, *after), scores.lod_level if axis else 0)


def _hard_labels(label: LoDTensor, shape: tuple[int, ...], axis: int, ignored: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, 0 if it is ignored, and whether it counts. Both have a dimension of 1 at `axis`."""
    axis %= len(shape)
    labels = label.data.reshape(*shape[:axis], 1, *shape[axis + 1 :])
    counts = labels != ignored
    classes = labels * counts
    require_within("The label", classes, shape[axis], f"there are {shape[axis]} classes")
    return classes.astype(np.intp, copy=False), counts


def _at_classes(classes: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    """The index of each row's own class."""
    index: list[np.ndarray] = list(np.indices(classes.shape, sparse=True))
    index[axis] = classes
    return tuple(index)


def _log_softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    shifted = logits - logits.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _soft_loss(logs: np.ndarray, label: np.ndarray, axis: int) -> np.ndarray:
    return -(label * np.where(label != 0, logs, 0)).sum(axis, logs.dtype, keepdims=True)


def _binary_labels(x: LoDTensor, label: LoDTensor, ignored: int, normalize: bool) -> tuple[np.ndarray, np.ndarray]:
    """The labels in the shape and dtype of `x`, and the weight of each."""
    targets = label.data.astype(x.dtype, copy=False).reshape(x.shape)
    weights = (targets != ignored).astype(x.dtype)
    return targets, weights / max(int(np.count_nonzero(weights)), 1) if normalize else weights
