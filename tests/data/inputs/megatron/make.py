"""The pairs in this folder were written by this script, run here with megatron-core 0.16.1 and PyTorch."""

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder


def write(name, dtype, documents, multimodal=False, loose=(), merged=()):
    builder = IndexedDatasetBuilder(f"{name}.bin", dtype, multimodal)
    for sequences in documents:
        tokens, lengths = [token for each in sequences for token in each], [len(each) for each in sequences]
        builder.add_document(tokens, lengths, list(range(len(sequences))))
    for sequence in loose:
        builder.add_item(torch.tensor(sequence))
    for other in merged:
        builder.add_index(other)
    builder.finalize(f"{name}.idx")


for name in ("uint8", "int8", "int16", "uint16", "int32", "int64", "float32", "float64"):
    most = 1 << 24 if name.startswith("float") else np.iinfo(name).max
    write(name, getattr(np, name), [[[1, 2, most]], [[4]], [[5, 6]]])
write("sentences", np.uint16, [[[1, 2], [3]], [], [[4], [], [5, 6]], [[7]]])
write("multimodal", np.int32, [[[1, 2], [3]], [[4]]], multimodal=True)
write("loose", np.int32, [[[1, 2]]], loose=[[3], [4, 5]])
write("merged", np.uint16, [], merged=["uint16", "sentences"])
write("empty", np.int32, [])
