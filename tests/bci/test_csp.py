import numpy as np
import pytest

from outlierbox.bci.csp import fit_csp


@pytest.mark.parametrize("class_count", [2, 3])
def test_filters_recover_class_specific_sources(class_count):
    rng = np.random.default_rng(0)
    mixing, _ = np.linalg.qr(rng.normal(size=(6, 6)))
    labels = np.arange(60) % class_count
    windows = [mixing @ (rng.normal(size=(6, 100)) * (1 + 2 * np.eye(6)[:, [k]])) for k in labels]
    windows[0][0, 0] = np.nan

    filters = fit_csp(windows, labels, class_count)

    np.testing.assert_allclose(np.abs(filters @ mixing), np.eye(6)[:class_count], atol=0.15)


@pytest.mark.parametrize("average_reference", [False, True])
def test_filters_match_mne(average_reference):
    decoding = pytest.importorskip("mne.decoding")
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 2
    source_scales = np.array([[3, 2, 1, 1, 1, 1], [1, 1, 1, 1, 1.5, 2.5]])
    sources = rng.normal(size=(60, 6, 128)) * source_scales[labels, :, None]
    windows = rng.normal(size=(6, 6)) @ sources
    windows -= windows.mean(axis=2, keepdims=True)
    if average_reference:
        windows -= windows.mean(axis=1, keepdims=True)
    mne_csp = decoding.CSP(4, reg=0.05, component_order="alternate", rank="full")
    expected = mne_csp.fit(windows, labels).filters_[:4]
    expected = expected / np.linalg.norm(expected, axis=1, keepdims=True)

    filters = fit_csp(list(windows), labels, 4)

    signs = np.sign(np.sum(filters * expected, axis=1, keepdims=True))
    np.testing.assert_allclose(filters * signs, expected, atol=1e-6)


def test_null_space_of_average_reference_is_not_selected():
    labels = np.arange(40) % 2
    windows = np.random.default_rng(0).normal(size=(40, 4, 64))
    windows[labels == 0, 0] *= 5
    windows -= windows.mean(axis=1, keepdims=True)

    filters = fit_csp(list(windows), labels, 3)

    assert (filters @ windows).std(axis=(0, 2)).min() > 0.1
