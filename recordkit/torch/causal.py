"""Batches as the arguments of a causal language model in `transformers`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from recordkit.arguments import whole_number
from recordkit.errors import BadValueError, UsageError
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor, first_null
from recordkit.tensor.offsets import join_ranges, row_offsets
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.cast import cast

_IGNORED = -100


class CausalLM:
    """A `collate_fn`, `data_collator` or `map` function for packed rows. A batch that is not packed becomes one row.

    Each piece is attended to and predicted alone, so the loss is that of the same records one by one.

    >>> inputs = CausalLM("tokens")(Batch({"tokens": [[[5, 6], [7, 8]], [[9]]]}))
    >>> inputs["labels"].tolist(), inputs["position_ids"].tolist()
    ([[-100, 6, -100, 8], [-100, -100, -100, -100]], [[0, 1, 0, 1], [0, 0, 1, 0]])

    Args:
        tokens: The field of token ids.
        mask: An equally long field that is 0 at the tokens which are not to be learned.
        pad_id: What fills the shorter rows. No real token attends to it, so any id of the vocabulary will do.
    """

    def __init__(self, tokens: str, mask: str | None = None, pad_id: int = 0) -> None:
        self._tokens, self._mask, self._pad_id = tokens, mask, whole_number("pad_id", pad_id, least=0)

    def __call__(self, batch: Batch | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        tokens = self._field(batch, self._tokens)
        is_packed = len(tokens.lod) > 1 and len(tokens)
        row_lengths = np.diff(row_offsets(tokens.lod)) if is_packed else np.array([len(tokens.data)])
        pieces = np.diff(tokens.lod[-1])
        # A model cannot take an empty batch, which a rank gets when there are too few records to go round.
        width, longest = max(int(row_lengths.max()), 1), max(int(pieces.max(initial=0)), 1)
        is_real = np.arange(width) < row_lengths[:, None]
        ids, positions = np.full(is_real.shape, self._pad_id, np.int64), np.empty(is_real.shape, np.int64)
        ids[is_real], positions[is_real] = tokens.data, tokens.positions()
        # The padding is pieces of its own, none longer than a real one, so that it stays within the model's context.
        positions[~is_real] = join_ranges(np.zeros_like(row_lengths), width - row_lengths) % longest
        is_learned = is_real & (positions > 0)
        if self._mask is not None:
            is_learned[is_real] &= self._mask_of(batch, self._mask, tokens)
        bounds = torch.from_numpy(np.append(np.flatnonzero(positions == 0), ids.size).astype(np.int32))
        return {
            "input_ids": torch.from_numpy(ids),
            "labels": torch.from_numpy(np.where(is_learned, ids, _IGNORED)),
            "position_ids": torch.from_numpy(positions),
            # Eager and SDPA attention find the pieces from the positions, but only with no cache and no mask.
            "use_cache": False,
            # FlashAttention does so only in a batch of one row, and takes these otherwise.
            "cu_seq_lens_q": bounds,
            "cu_seq_lens_k": bounds,
            "max_length_q": longest,
            "max_length_k": longest,
        }

    def __repr__(self) -> str:
        return f"CausalLM({self._tokens!r}, mask={self._mask!r}, pad_id={self._pad_id})"

    def _mask_of(self, batch: Batch | Sequence[Mapping[str, Any]], name: str, tokens: LoDTensor) -> np.ndarray:
        mask = self._field(batch, name)
        if len(mask.lod) != len(tokens.lod) or not all(map(np.array_equal, mask.lod, tokens.lod)):
            names = [self._tokens, name]
            raise UsageError(
                f"{name!r} is not as long as {self._tokens!r}. To cut them together, pass length_of={names}."
            )
        return mask.data != 0

    def _field(self, batch: Batch | Sequence[Mapping[str, Any]], name: str) -> LoDTensor:
        if isinstance(batch, Batch):
            field = batch[name]
        elif isinstance(batch, list | tuple) and all(isinstance(each, Mapping) and name in each for each in batch):
            field = LoDTensor.from_list([each[name] for each in batch])  # ConcatDataset fetches records one by one.
        else:
            raise UsageError(
                f"CausalLM was given no records with the field {name!r}, but {batch!r:.80}. Trainer hands a collator "
                "only the names of the fields, unless it has TrainingArguments(remove_unused_columns=False)."
            )
        if len(field.type.shape) == 1 and not field.type.levels:  # Rows of one fixed length are sequences too.
            field = cast(field, FieldType.of(field.type.element, 1), name)
        if not field.type.levels or field.type.shape or field.type.is_blob or field.dtype.kind not in "biu":
            raise UsageError(f"CausalLM takes sequences of whole numbers, but {name!r} is {field.type}.")
        if (row := first_null(field)) is not None:
            raise BadValueError(
                name, row, "a null is no token. Leave it out with filter().", f"record {row} of a batch"
            )
        return field
