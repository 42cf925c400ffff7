"""Batches as PyTorch tensors, and streams as loaders and IterableDatasets."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError:
    raise ModuleNotFoundError("PyTorch is not installed. Run: pip install torch", name="torch") from None

from recordkit.torch.causal import CausalLM
from recordkit.torch.dataset import StreamDataset
from recordkit.torch.loader import Loader
from recordkit.torch.tensors import Ragged, collate, from_field

__all__ = ["CausalLM", "Loader", "Ragged", "StreamDataset", "collate", "from_field"]
