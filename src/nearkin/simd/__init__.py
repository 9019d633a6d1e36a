"""SIMD vectors as Numba values, so that a kernel is written once for every CPU."""

from nearkin.simd.access import (
    LANES,
    load,
    load_across,
    load_eight,
    load_like,
    load_some,
    prefetch,
    rows_across,
    store,
    store_some,
)
from nearkin.simd.arithmetic import (
    convert,
    larger,
    like,
    ones_in_common,
    power,
    rint,
    smaller,
    sqrt,
    where,
)
from nearkin.simd.byte_sums import SIGNED_LIMIT, add_byte_gaps, add_byte_products
from nearkin.simd.lanes import (
    bits,
    lane,
    lane_max,
    lane_numbers,
    lane_sum,
    least_lane,
    lowest_bit,
    shift_in,
)
from nearkin.simd.rough_power import ROUGH_ERROR, rough_power
from nearkin.simd.vector import Vec

__all__ = [
    "LANES",
    "ROUGH_ERROR",
    "SIGNED_LIMIT",
    "Vec",
    "add_byte_gaps",
    "add_byte_products",
    "bits",
    "convert",
    "lane",
    "lane_max",
    "lane_numbers",
    "lane_sum",
    "larger",
    "least_lane",
    "like",
    "load",
    "load_across",
    "load_eight",
    "load_like",
    "load_some",
    "lowest_bit",
    "ones_in_common",
    "power",
    "prefetch",
    "rint",
    "rough_power",
    "rows_across",
    "shift_in",
    "smaller",
    "sqrt",
    "store",
    "store_some",
    "where",
]
