"""Rows that are wide enough for the vectorised loops, and for what those leave over."""

import numpy as np
import pytest

from recordkit.kernels import twin_of
from recordkit.kernels.rows import sum_segments
from recordkit.kernels.updates import adam_step

pytestmark = pytest.mark.parametrize("width", [7, 8, 63, 64, 65, 128, 1001])


def test_sums_of_picked_rows_agree_with_their_twin(width):
    rng = np.random.default_rng(width)
    arguments = rng.standard_normal((9, width), np.float32), rng.integers(-1, 9, 90), np.array([0, 0, 1, 50, 90, 90])
    np.testing.assert_allclose(sum_segments(*arguments), twin_of(sum_segments)(*arguments), atol=1e-4)


def test_adam_agrees_with_its_twin(width):
    rng = np.random.default_rng(width)
    found, grad = rng.random((3, 5, width), np.float32), rng.standard_normal((2, width), np.float32)
    expected = found.copy()
    for step, (param, means, squares) in [(adam_step, found), (twin_of(adam_step), expected)]:
        step(param, np.array([3, 1]), grad, means, squares, 0.1, 0.9, 0.99, 1e-3)
    np.testing.assert_allclose(found, expected, atol=1e-6)
