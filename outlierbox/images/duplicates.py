"""Find exact and near duplicates from one fingerprint per image.

A fingerprint is a row of uint64: an XXH3 hash of the pixels, then a 256-bit perceptual hash. Zero
means that a hash is absent. Fingerprints are saved with the statistics, so their definition is
part of that file format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from xxhash import xxh3_64_intdigest

from .._utils.arrays import multiply_chunked
from .._utils.types import Array, IndexArray
from .flags import ItemKey

DCT_SIZE = 16  # frequencies per axis; each coefficient gives one bit
FINGERPRINT_WORD_COUNT = 1 + DCT_SIZE**2 // 64
# Taller images have runs of rows summed before the DCT, down to about this many rows.
MIN_REDUCED_ROW_COUNT = 64
# Bits, tuned: an image whose hash has fewer set bits has too little detail to compare.
MIN_SET_BIT_COUNT = 48
# Bits, tuned: from about 20, different products photographed in the same pose begin to match.
MAX_HAMMING_DISTANCE = 16
# Tuned: the neighbour search's trade-off between recall and time.
SORT_PASS_COUNT = 32
NEIGHBOUR_COUNT = 4


@dataclass(frozen=True)
class CopyGroup:
    """A set of images that are exact or near duplicates of one another.

    Attributes
    ----------
    keys : list of int or of tuple
        The key of each image, in ascending order.
    exact : bool
        True if all the images have identical decoded pixels.
    across : list of str
        The splits or data sets that contain the images. Empty unless there are several.
    """

    keys: list[ItemKey]
    exact: bool
    across: list[str]


def make_empty_fingerprints(image_count: int) -> Array:
    """Return fingerprints that match no image."""
    return np.zeros((image_count, FINGERPRINT_WORD_COUNT), np.uint64)


def compute_fingerprints(stack: Array, grey_planes: Array) -> Array:
    """Return a fingerprint per image. `grey_planes` has shape (image_count, height, width)."""
    fingerprints = make_empty_fingerprints(len(stack))
    seed = xxh3_64_intdigest(f"{stack.shape[1:]}{stack.dtype}".encode())
    fingerprints[:, 0] = [xxh3_64_intdigest(pixels.data, seed) for pixels in stack]
    if min(grey_planes.shape[1:]) >= DCT_SIZE:
        fingerprints[:, 1:] = _compute_perceptual_hashes(grey_planes)
    return fingerprints


def find_duplicate_rows(fingerprints: Array) -> list[IndexArray]:
    """Return the row indices of each connected group of two or more duplicates."""
    hashed_rows = np.flatnonzero(fingerprints[:, 0])
    _, first_indices, unique_indices = np.unique(
        fingerprints[hashed_rows, 0], return_index=True, return_inverse=True
    )
    unique_hashes = fingerprints[hashed_rows[first_indices], 1:]
    group_ids = _cluster_hashes(unique_hashes)[unique_indices]
    members = np.flatnonzero(np.bincount(group_ids)[group_ids] > 1)
    if not len(members):
        return []
    members = members[group_ids[members].argsort(kind="stable")]
    group_starts = np.flatnonzero(np.diff(group_ids[members])) + 1
    return np.split(hashed_rows[members], group_starts)


def encode_fingerprints(fingerprints: Array) -> list[str]:
    """Return each fingerprint as little-endian hexadecimal text."""
    return [row.tobytes().hex() for row in fingerprints.astype("<u8")]


def decode_fingerprints(hex_strings: Sequence[str]) -> Array:
    words = np.frombuffer(bytes.fromhex("".join(hex_strings)), "<u8")
    return words.reshape(len(hex_strings), FINGERPRINT_WORD_COUNT)


def _compute_perceptual_hashes(grey_planes: Array) -> Array:
    """Return the signs of the lowest DCT coefficients, as pHash does, but without resizing."""
    image_count, height, width = grey_planes.shape
    run_length = max(height // MIN_REDUCED_ROW_COUNT, 1)
    divisible_height = height // run_length * run_length
    runs = grey_planes[:, :divisible_height].reshape(image_count, -1, run_length, width)
    row_sums = runs.sum(axis=2, dtype=np.float32)
    if divisible_height < height:
        remainder = grey_planes[:, divisible_height:].sum(axis=1, dtype=np.float32, keepdims=True)
        row_sums = np.hstack([row_sums, remainder])
    if grey_planes.dtype.kind == "f":
        np.nan_to_num(row_sums, copy=False)
    row_spectra = multiply_chunked(row_sums.reshape(-1, width), _make_dct_basis(width, 1).T)
    spectra = _make_dct_basis(height, run_length) @ row_spectra.reshape(image_count, -1, DCT_SIZE)
    spectra = spectra.reshape(image_count, -1)
    spectra[:, 0] = 0  # the DC coefficient
    # A tuned dead band: in symmetric or smooth images, rounding would flip coefficients near 0.
    dead_band = np.abs(spectra).mean(axis=1, keepdims=True) / 50 + height * width / 1000
    return np.packbits(spectra > dead_band, axis=1).view("<u8")


@lru_cache(1024)
def _make_dct_basis(length: int, run_length: int) -> Array:
    """Return the DCT-II basis, averaged over runs of pixels: shape (DCT_SIZE, run_count)."""
    run_starts = np.arange(0, length, run_length)
    basis = np.cos(np.outer(np.arange(DCT_SIZE), (np.arange(length) + 0.5) * np.pi / length))
    run_means = np.add.reduceat(basis, run_starts, axis=1) / np.diff(run_starts, append=length)
    return np.asarray(run_means, np.float32)


def _cluster_hashes(hashes: Array) -> IndexArray:
    """Return a group ID per hash: connected components under `MAX_HAMMING_DISTANCE`.

    This is a multi-pass sorted-neighbourhood search, and so approximate. Each pass sorts by eight
    random bytes of the hash, which often makes similar hashes adjacent.
    """
    group_ids = np.arange(len(hashes))
    rows = np.flatnonzero(np.bitwise_count(hashes).sum(axis=1) >= MIN_SET_BIT_COUNT)
    hash_bytes = np.ascontiguousarray(hashes[rows]).view(np.uint8)
    rng = np.random.default_rng(0)
    for _ in range(SORT_PASS_COUNT):
        key_columns = rng.permutation(hash_bytes.shape[1])[:8]
        sort_keys = np.ascontiguousarray(hash_bytes[:, key_columns]).view("<u8")[:, 0]
        sorted_rows = rows[sort_keys.argsort()]
        words = np.ascontiguousarray(hashes[sorted_rows].T)
        edge_blocks = []
        for offset in range(1, NEIGHBOUR_COUNT + 1):
            distances = np.bitwise_count(words[:, offset:] ^ words[:, :-offset]).sum(0, np.uint16)
            matches = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)
            edge_blocks.append(group_ids[sorted_rows[np.array([matches, matches + offset])]])
        edges = np.hstack(edge_blocks)
        if (edges[0] != edges[1]).any():
            graph_shape = len(group_ids), len(group_ids)
            graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), graph_shape)
            group_ids = connected_components(graph, directed=False)[1][group_ids]
    return group_ids
