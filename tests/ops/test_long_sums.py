"""Rounding errors must not grow with a row's length. Equal values make them all lean one way."""

import numpy as np
import pytest
from ops_support import checked, on, run

from lanewise import ops


def repeated(value, shape, dtype):
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.array(value, dtype), shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 2**28), (256, 2**17)], ids=str)
def test_a_sum_is_as_accurate_as_a_pairwise_one(shape, dtype):
    a = repeated(0.1, shape, dtype)
    exact = a[0, 0] * shape[1]  # the length is a power of two
    np.testing.assert_allclose(ops.sum(a, -1), exact, rtol=2 * np.finfo(dtype).eps)


def test_a_long_sum_keeps_infinities_and_nan(device):
    a = np.full((128, 140_000), 0.1, np.float32)
    a[0, 5] = a[2, 5] = np.inf
    a[1, 70_000] = a[2, 70_000] = -np.inf
    a[3, 9], a[4] = np.nan, 3e38
    found = run(device, ops.sum, a, -1)
    np.testing.assert_array_equal(found[:5], [np.inf, -np.inf, np.nan, np.nan, np.inf])
    np.testing.assert_allclose(found[5:], 140_000 * float(a[5, 0]), rtol=1e-6)


@on("cpu32 cpu64")
def test_running_sums_stay_accurate(device):
    a = repeated(0.1, 2**22, np.float32)
    exact = np.arange(1, a.size + 1) * float(a[0])
    np.testing.assert_allclose(run(device, ops.cumsum, a), exact, rtol=6e-7)


@pytest.mark.parametrize("rise", [0, 1e-3])
def test_a_softmax_stays_accurate(rise):
    a = np.linspace(-0.1, rise - 0.1, 2**23 + 12_345, dtype=np.float32)
    if not rise:  # else the maximum, and so the scale of the total, changes at every step
        a[0] = 0
    weights = np.exp(a.astype(np.float64))
    np.testing.assert_allclose(ops.softmax(a), weights / weights.sum(), rtol=1e-6)


def test_clean_under_the_checker():
    with checked("sm_90") as (device, _):
        device.multiprocessors = 0  # so that one block takes the whole row
        found = run(device, ops.sum, repeated(0.1, 2**18, np.float32))
    assert found == np.float32(0.1) * 2**18
