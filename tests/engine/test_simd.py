"""Each vector operation alone, against NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin._compile.simd.access import LANES, load, masked_load, masked_store, store, transpose
from nearkin._compile.simd.arithmetic import (
    ROUGH_ERROR,
    broadcast,
    maximum,
    minimum,
    ones_in_common,
    rint,
    rough_power,
    sqrt,
    where,
)
from nearkin._compile.simd.byte_sums import (
    BYTE_BIAS,
    SIGNED_LIMIT,
    add_byte_differences,
    add_byte_products,
)
from nearkin._compile.simd.lanes import (
    any_within,
    compress,
    count_bits,
    lane,
    lane_max,
    lane_sum,
    least_lane,
    merge_lanes,
    movemask,
    shift_in,
    sort_lanes,
)

pytestmark = pytest.mark.portable

A, B = np.random.default_rng(0).normal(0, 9, size=(2, LANES))


@numba.njit
def lane_by_lane(a_values, b_values, out):
    a, b = load(a_values, 0), load(b_values, 0)
    results = (
        a + b,
        2 - a,
        a * b,
        a / b,
        sqrt(abs(a)),
        rint(a),
        maximum(a, b),
        minimum(a, b),
        where(a > b, a, 7),
        broadcast(a, 3),
        shift_in(a, b),
    )
    for index, result in enumerate(results):
        store(out[index], 0, result)
    return movemask(a <= b), movemask(a != b), lane(a, 5), lane_max(b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_rounds_as_numpy_does_and_nan_gives_way(dtype):
    a, b, out = A.astype(dtype), B.astype(dtype), np.empty((11, LANES), dtype)
    a[:3] = np.nan, b[1], 2.5

    at_most, differ, sixth, largest = lane_by_lane(a, b, out)

    assert_array_equal(out[:6], [a + b, 2 - a, a * b, a / b, np.sqrt(abs(a)), np.rint(a)])
    assert_array_equal(out[6:9], [np.fmax(a, b), np.fmin(a, b), np.where(a > b, a, 7)])
    assert_array_equal(out[9:], [np.full(LANES, 3), np.r_[a[-1], b[:-1]]])
    assert [at_most, differ] == [mask @ 2 ** np.arange(LANES) for mask in (a <= b, a != b)]
    assert (sixth, largest) == (a[5], b.max())


@numba.njit
def sum_of_products(a, b):
    x, y = load(a, 0), load(b, 0)
    return lane_sum(x * y + x)


def test_float64_is_never_fused_and_is_summed_by_halves():
    """A reference distance depends on both to be the same on every CPU."""
    for a, b in np.random.default_rng(0).normal(size=(50, 2, LANES)):
        terms = a * b + a
        while len(terms) > 1:
            terms = np.add(*np.split(terms, 2))
        assert sum_of_products(a, b) == terms[0]


@numba.njit
def copy_some(source, count, whole, part):
    store(whole, 0, masked_load(source, 1, count))
    masked_store(part, 1, count, load(source, 1))


def test_partial_loads_and_stores_stop_at_their_count():
    source = np.arange(1.0, LANES + 4)
    for count in range(LANES + 3):
        whole, part, moved = np.empty(LANES), np.zeros(LANES + 3), min(count, LANES)
        copy_some(source, count, whole, part)
        assert_array_equal(whole, np.pad(source[1 : 1 + moved], (0, LANES - moved)))
        assert_array_equal(part, np.pad(source[1 : 1 + moved], (1, LANES + 2 - moved)))


@numba.njit
def least(values):
    return least_lane(load(values, 0))


def test_least_lane_passes_over_nan():
    for at in range(LANES):
        values = np.resize(np.float32([np.nan, np.inf, 1.001, 7]), LANES)
        values[at] = 1
        assert least(values) == at


@numba.njit
def sort_both(values):
    first, second = load(values, 0), load(values, LANES)
    low, high = merge_lanes(sort_lanes(first), sort_lanes(second))
    store(values, 0, low)
    store(values, LANES, high)


def test_sorting_and_merging():
    choices = np.float32([-np.inf, -1, 0, 0.5, 2, 3, 4, 5, np.inf])
    for values in np.random.default_rng(0).choice(choices, (300, 2 * LANES)):
        wanted = np.sort(values)
        sort_both(values)
        assert_array_equal(values, wanted)


@numba.njit
def keep_between(values, low, high):
    vector = load(values, 0)
    mask = (vector > low) & (vector < high)
    store(values, 0, compress(mask, vector))
    return count_bits(movemask(mask)), any_within(vector, low)


@pytest.mark.parametrize(("low", "high"), [(-99, 99), (-5, 6), (0, 99), (50, 60)])
def test_compress_keeps_the_chosen_lanes_in_order(low, high):
    values = A.astype(np.float32)
    wanted, any_lower = values[(values > low) & (values < high)], (values <= low).any()

    assert keep_between(values, low, high) == (len(wanted), any_lower)
    assert_array_equal(values[: len(wanted)], wanted)


@numba.njit
def compress_each(masks, values, out):
    for row in range(len(masks)):
        store(out[row], 0, compress(load(masks[row], 0) > 0, load(values, 0)))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_compress_with_every_mask(dtype):
    masks = np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1
    out = np.empty(masks.shape, dtype)

    compress_each(masks.astype(np.float32), np.arange(LANES, dtype=dtype), out)

    assert_array_equal(out[np.arange(LANES) < masks.sum(axis=1)[:, None]], masks.nonzero()[1])


@numba.njit
def transpose_corner(source, target):
    transpose(source, 1, source.shape[1], target, 2, target.shape[1])


def test_transpose():
    source = np.arange(LANES * (LANES + 1), dtype=np.int32).reshape(LANES, -1)
    target = np.zeros((LANES, LANES + 2), np.int32)

    transpose_corner(source, target)

    assert_array_equal(target, np.pad(source[:, 1:].T, ((0, 0), (2, 0))))


@numba.njit
def add_products(total, unsigned, signed):
    sums = add_byte_products(load(total, 0), load(unsigned, 0), load(signed, 0))
    store(total, 0, sums)


@numba.njit
def add_gaps(total, first, second):
    sums = add_byte_differences(load(total, 0), load(first, 0), load(second, 0))
    store(total, 0, sums)


@numba.njit
def count_common(out, first, second):
    store(out, 0, ones_in_common(load(first, 0), load(second, 0)))


def test_byte_products_are_exact_up_to_the_limit():
    rng, limit = np.random.default_rng(0), SIGNED_LIMIT
    unsigned = rng.integers(256, size=(LANES, 4), dtype=np.uint8)
    signed = rng.integers(-limit, limit + 1, size=(LANES, 4), dtype=np.int8)
    unsigned[:2], signed[0], signed[1] = 255, limit, -limit
    total = np.full(LANES, -9, np.int32)

    add_products(total, unsigned.view(np.int32), signed.view(np.int32))

    counted = unsigned.astype(int) - (128 - BYTE_BIAS)
    assert_array_equal(total, (counted * signed).sum(axis=1) - 9)


def test_byte_gaps_and_common_bits():
    first, second = np.random.default_rng(0).integers(256, size=(2, LANES, 8), dtype=np.uint8)
    first[:2], second[0], second[1] = 255, 0, 255
    gaps, common = np.full((2, LANES), 9, np.int64)

    add_gaps(gaps, first.view(np.int64), second.view(np.int64))
    count_common(common, first.view(np.int64), second.view(np.int64))

    assert_array_equal(gaps, abs(first.astype(int) - second).sum(axis=1) + 9)
    assert_array_equal(common, np.bitwise_count(first & second).sum(axis=1))


@numba.njit
def rough_powers(values, p, out):
    for at in range(0, len(values), LANES):
        store(out, at, rough_power(load(values, at), p))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [0.001, 1 / 12, 0.5, 0.999, 1.001, 3.0, 7.3, 12.0])
def test_rough_power_keeps_its_bound(p, dtype):
    reach = 120 / max(p, 1)
    exponents = np.r_[np.linspace(-reach, reach, 2**16), np.linspace(-1, 1, 2**16)]
    values = np.exp2(exponents).astype(dtype)
    out = np.empty_like(values)

    rough_powers(values, p, out)

    error = np.abs(np.log(out / values.astype(np.float64) ** p)).max()
    assert error <= np.log1p(ROUGH_ERROR) * max(p, 1)


def test_rough_power_keeps_zero_and_stays_finite():
    values, out = np.resize(np.float32([0, 1e-45, 1e-30, 3e38]), LANES), np.empty(LANES, np.float32)

    rough_powers(values, 12.0, out)

    assert out[0] == 0
    assert out[1:3].max() <= 2.0**-120 < 2.0**120 <= out[3] < np.inf
