"""This kernel puts a decoded image into its batch."""

from __future__ import annotations

import numpy as np

from recordkit.kernels import compiled


@compiled
def place_pixels(rgbx: bytes, width: int, mirrors: bool, is_planar: bool, out: np.ndarray) -> None:
    """Copy three of each pixel's four bytes to the flat uint8 `out`: side by side, or else a plane for each colour."""
    pixels = np.frombuffer(rgbx, np.uint8).reshape(-1, width, 4)[:, :: -1 if mirrors else 1, :3]
    out[:] = (pixels.transpose(2, 0, 1) if is_planar else pixels).reshape(-1)
