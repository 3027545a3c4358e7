"""Berkeley TestFloat vectors: rows of operands, result and exception flags."""

import gzip

import numpy as np

OVERFLOW_FLAG = 0x04


def read_vectors(shared, name):
    with gzip.open(shared / "testfloat" / f"{name}.txt.gz", "rt") as lines:
        rows = np.array([[int(word, 16) for word in line.split()] for line in lines], np.uint64)
    return rows[:, :-2], rows[:, -2], rows[:, -1] & OVERFLOW_FLAG != 0


def as_floats(bits, width):
    return bits.astype(f"u{width // 8}").view(f"f{width // 8}")


def assert_same_floats(got, expected, width):
    """Bits must agree, except that any NaN matches any other."""
    got, expected = (
        np.where(np.isnan(as_floats(x, width)), 1 << 40, x.astype(np.int64))
        for x in (got, expected)
    )
    np.testing.assert_array_equal(got, expected)
