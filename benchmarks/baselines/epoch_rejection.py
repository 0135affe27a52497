"""autoreject and pyRiemann's potatoes, each as a function from epochs in µV to a keep mask."""

import math

import mne
import numpy as np
from autoreject import get_rejection_threshold
from pyriemann.artifact_detection import Potato, PotatoField
from pyriemann.estimation import Covariances
from scipy import signal

mne.set_log_level("error")
MAX_POTATO_CHANNELS = 12  # a potato is insensitive in more dimensions
POTATO_GROUP_CHANNELS = 8
MAX_OCULAR_HZ = 7
MIN_MUSCLE_HZ = 20


def compute_covariances(epochs):
    return Covariances("oas").transform(epochs.astype(np.float64))


def run_autoreject(epochs, rate, band=None):
    """Apply autoreject's global threshold, which needs no electrode positions."""
    info = mne.create_info(epochs.shape[1], rate, "eeg")
    thresholds = get_rejection_threshold(
        mne.EpochsArray(epochs / 1e6, info), random_state=0, verbose=False
    )
    return np.ptp(epochs, axis=2).max(axis=1) / 1e6 <= thresholds["eeg"]


def run_potato(epochs, rate, band):
    matrices = compute_covariances(_subsample_channels(epochs))
    return Potato().fit(matrices).predict(matrices).astype(bool)


def run_potato_field(epochs, rate, band):
    """Use one potato for the lower half of `band`, and one for the upper half."""
    low, middle, high = np.geomspace(*band, 3)
    matrices = []
    for sub_band in (low, middle), (middle, high):
        filtered = mne.filter.filter_data(epochs, rate, *sub_band, method="iir")
        matrices.append(compute_covariances(_subsample_channels(filtered)))
    return PotatoField(len(matrices)).fit(matrices).predict(matrices).astype(bool)


def run_grouped_potato_field(epochs, rate, band):
    """Use a broadband potato, and an ocular-band and a muscle-band one per group of channels."""
    views = [_subsample_channels(epochs)]
    group_count = math.ceil(epochs.shape[1] / POTATO_GROUP_CHANNELS)
    for cutoff, filter_type in (MAX_OCULAR_HZ, "lowpass"), (MIN_MUSCLE_HZ, "highpass"):
        sos = signal.butter(2, cutoff, filter_type, fs=rate, output="sos")
        views += np.array_split(signal.sosfiltfilt(sos, epochs), group_count, axis=1)
    matrices = list(map(compute_covariances, views))
    return PotatoField(len(matrices)).fit(matrices).predict(matrices).astype(bool)


def _subsample_channels(epochs):
    return epochs[:, :: math.ceil(epochs.shape[1] / MAX_POTATO_CHANNELS)]


PEERS = {"autoreject": run_autoreject, "Potato": run_potato, "PotatoField": run_potato_field}
