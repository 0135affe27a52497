"""A Hypothesis strategy for tables that are edge cases for selection, and reference results."""

import numpy as np
from hypothesis import strategies as st

COLUMN_GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n) * 100,
    "skewed": lambda rng, n: rng.lognormal(size=n) * 10,
    "ascending": lambda rng, n: np.sort(rng.normal(size=n)) * 100,
    "descending": lambda rng, n: np.arange(n, 0.0, -1),
    "periodic": lambda rng, n: np.arange(n) % rng.integers(2, 200) * 1.0,
    "tied": lambda rng, n: rng.integers(0, rng.integers(1, 40), n) * 1.0,
    "mostly zero": lambda rng, n: rng.normal(size=n) * 50 * (rng.random(n) < rng.random()),
    "constant": lambda rng, n: np.full(n, 7.0),
}
MEMORY_LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1],
}
LARGE_SHAPES = [(5000, 30), (20_011, 33), (140_000, 1), (150_001, 5), (4100, 270)]


@st.composite
def table_strategy(draw, dtypes=("f8", "f4", ">f8", "f2", "i8", "i4", "i2", "u8")):
    """Draw a 2-D array of any size, dtype and layout. Column 0 may have non-finite values."""
    row_count, column_count = draw(
        st.tuples(st.integers(0, 300), st.integers(1, 6)) | st.sampled_from(LARGE_SHAPES)
    )
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kinds = draw(st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=4))
    generators = [COLUMN_GENERATORS[kinds[index % len(kinds)]] for index in range(column_count)]
    X = np.column_stack([generate_column(rng, row_count) for generate_column in generators])
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    with np.errstate(over="ignore"):
        X = (np.abs(X) if dtype.kind == "u" else X).astype(dtype)
    if dtype.kind == "f":
        is_non_finite = rng.random(row_count) < draw(st.sampled_from([0, 0, 0.01, 0.6, 1]))
        X[is_non_finite, 0] = rng.choice([np.nan, np.inf, -np.inf], is_non_finite.sum())
    return MEMORY_LAYOUTS[draw(st.sampled_from(list(MEMORY_LAYOUTS)))](X)


def get_finite_columns(X):
    return [column[np.isfinite(column)].astype(float) for column in X.T]


def compute_expected_keep_mask(X, low, high):
    X = X.astype(float)
    return (np.isfinite(X) & (low <= X) & (high >= X)).all(axis=1)
