"""Common spatial patterns (CSP): spatial filters whose output power separates the classes."""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import make_slices
from .._utils.errors import InputError
from .._utils.types import Array, FloatArray

# One matrix product per window would be dominated by the overhead of the BLAS call.
WINDOWS_PER_PRODUCT = 32
# Weight of the scaled identity in each class covariance; a chosen value, not an estimate.
# It also restores the rank that an average reference removes.
COVARIANCE_SHRINKAGE = 0.05
# A filter with a smaller fraction of the total power outputs only rounding error.
MIN_POWER_FRACTION = 1e-12


def fit_csp(windows: Sequence[FloatArray], labels: Array, filter_count: int) -> FloatArray:
    """Fit CSP filters by one-versus-rest generalized eigendecomposition.

    In round-robin order, each class contributes the remaining filter in which it has the largest
    fraction of the total power. With two classes, these are the eigenvectors from alternating
    ends of the spectrum. A filter without output, such as the sum of average-referenced channels,
    comes last.

    Parameters
    ----------
    windows : sequence of ndarray, each of shape (channels, samples)
        Band-passed windows. Those with a non-finite sample are ignored.
    labels : ndarray, shape (windows,)
    filter_count : int

    Returns
    -------
    filters : ndarray, shape (filter_count, channels)
        Each row has unit norm.

    Raises
    ------
    ValueError
        If `filter_count` exceeds the channel count, or a class has no usable window.
    """
    from scipy.linalg import eigh

    channel_count = len(windows[0])
    if filter_count > channel_count:
        raise InputError(f"cannot fit {filter_count} CSP filters to {channel_count} channels")
    scatters = []
    for label in np.unique(labels):
        class_windows = [windows[index] for index in np.flatnonzero(labels == label).tolist()]
        scatters.append(_estimate_class_scatter(class_windows, label))

    covariances = [_shrink_scatter(scatter) for scatter in scatters]
    total_covariance = sum(covariances)
    # `eigh` returns the eigenvectors as columns, in ascending order of eigenvalue.
    ranked_filters = [eigh(covariance, total_covariance)[1].T[::-1] for covariance in covariances]
    interleaved = np.stack(ranked_filters, axis=1).reshape(-1, channel_count)
    interleaved /= np.linalg.norm(interleaved, axis=1, keepdims=True)
    total_scatter = np.sum(scatters, axis=0)
    powers = (interleaved @ total_scatter * interleaved).sum(axis=1)
    is_null = powers < MIN_POWER_FRACTION * total_scatter.trace()
    filters: FloatArray = interleaved[is_null.argsort(kind="stable")[:filter_count]]
    return filters


def _estimate_class_scatter(windows: Sequence[FloatArray], label: object) -> FloatArray:
    """Return the mean scatter matrix of the finite `windows`."""
    channel_count = len(windows[0])
    with np.errstate(all="ignore"):
        finite = [window for window in windows if np.isfinite(np.einsum("ij,ij", window, window))]
    scatter = np.zeros((channel_count, channel_count))
    if finite:
        for batch in make_slices(len(finite), WINDOWS_PER_PRODUCT):
            samples = np.concatenate(finite[batch], axis=1)
            scatter += samples @ samples.T
    if not scatter.trace() > 0:
        raise InputError(f"every window of class {label} is flat or has missing samples")
    return scatter / len(finite)


def _shrink_scatter(scatter: FloatArray) -> FloatArray:
    ridge: FloatArray = scatter.trace() / len(scatter) * np.eye(len(scatter))
    return (1 - COVARIANCE_SHRINKAGE) * scatter + COVARIANCE_SHRINKAGE * ridge
