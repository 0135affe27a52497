"""Read and write the LDA configuration of OpenViBE's Classifier trainer and processor boxes."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.errors import InputError, prefix_errors
from ..._utils.filesystem import write_atomically
from ..._utils.types import FloatArray, PathLike
from ...stream.protocol.stimulations import STIMULATION_CODES, format_stimulation, parse_stimulation
from .documents import read_xml

logger = logging.getLogger(__name__)

ROOT_TAG = "OpenViBE-Classifier-Box"
FORMAT_VERSION = "4"
NATIVE_STRATEGY_ID = "(0xffffffff, 0xffffffff)"
LDA_ALGORITHM_ID = "(0x2ba17a3c, 0x1bd46d84)"
FIRST_LABEL_CODE = STIMULATION_CODES["OVTK_StimulationId_Label_01"]


def write_lda(
    path: PathLike, classes: Iterable[str | int], weights: ArrayLike, biases: ArrayLike
) -> list[str]:
    """Write a classifier whose scores are `weights @ x + biases`, for the Classifier processor.

    Parameters
    ----------
    path : str or Path
        Replaced atomically.
    classes : iterable of str or int
        At least two class labels.
    weights : array-like, shape (class_count, feature_count)
    biases : array-like, shape (class_count,)

    Returns
    -------
    list of str
        The stimulation that OpenViBE sends for each class: the class itself if all classes are
        distinct stimulations, or else `OVTK_StimulationId_Label_01` onwards.

    Raises
    ------
    ValueError
        If the shapes do not match `classes`, or a value is not finite.
    """
    classes = list(classes)
    weights, biases = _validate_coefficients(len(classes), weights, biases)
    stimulations = _assign_stimulations(classes)
    root = Element(ROOT_TAG, FormatVersion=FORMAT_VERSION)
    SubElement(root, "Strategy-Identifier", {"class-id": NATIVE_STRATEGY_ID}).text = "Native"
    SubElement(root, "Algorithm-Identifier", {"class-id": LDA_ALGORITHM_ID}).text = "LDA"
    stimulation_list = SubElement(root, "Stimulations")
    lda = SubElement(SubElement(root, "OpenViBE-Classifier"), "LDA", version="1")
    SubElement(lda, "Classes").text = " ".join(map(str, range(len(classes))))
    config_list = SubElement(lda, "Class-config-list")
    for index, stimulation in enumerate(stimulations):
        entry = SubElement(stimulation_list, "Class-Stimulation", {"class-id": str(index)})
        entry.text = stimulation
        config = SubElement(config_list, "Class-config")
        # OpenViBE would read a trailing space as one more weight.
        SubElement(config, "Weights").text = " ".join(map(str, weights[index].tolist()))
        SubElement(config, "Bias").text = str(float(biases[index]))
    indent(root, "\t")
    with write_atomically(path) as temporary_path:
        ElementTree(root).write(temporary_path, "utf-8")
    return stimulations


def read_lda(path: PathLike) -> tuple[list[str], FloatArray, FloatArray]:
    """Read an LDA that `write_lda` or OpenViBE's Classifier trainer wrote.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    classes : list of str
        The stimulation of each class.
    weights : ndarray, shape (class_count, feature_count)
    biases : ndarray, shape (class_count,)

    Raises
    ------
    ValueError
        If the file is damaged, or is not a native LDA of format version 4.
    """
    with prefix_errors(path):
        root = read_xml(Path(path), ROOT_TAG)
        configs = root.findall("OpenViBE-Classifier/LDA/Class-config-list/Class-config")
        if root.get("FormatVersion") != FORMAT_VERSION or not configs:
            raise InputError(f"the file is not a native LDA of format version {FORMAT_VERSION}")
        classes = [(element.text or "").strip() for element in root.iter("Class-Stimulation")]
        weights = [config.findtext("Weights", "").split() for config in configs]
        weight_counts = sorted(set(map(len, weights)))
        if len(weight_counts) > 1:
            raise InputError(
                "the classes differ in their number of weights, "
                f"from {weight_counts[0]} to {weight_counts[-1]}"
            )
        biases = [config.findtext("Bias", "") for config in configs]
        return classes, *_validate_coefficients(len(classes), weights, biases)


def _validate_coefficients(
    class_count: int, weights: ArrayLike, biases: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """Return `weights` and `biases` as float64 arrays with one row or entry per class."""
    weights = np.asarray(weights, np.float64)
    biases = np.asarray(biases, np.float64)
    has_valid_shapes = (
        weights.ndim == 2
        and weights.size > 0
        and biases.shape == weights.shape[:1] == (class_count,)
    )
    if class_count < 2 or not has_valid_shapes:
        raise InputError(
            "an LDA needs at least 2 classes, each with a row of weights and a bias; got "
            f"{class_count} classes, weights of shape {weights.shape} and {biases.size} biases"
        )
    if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
        raise InputError("weights and biases must be finite, got NaN or infinity")
    return weights, biases


def _assign_stimulations(classes: Sequence[str | int]) -> list[str]:
    """Return a distinct stimulation name for each of `classes`."""
    try:
        codes = [parse_stimulation(label) for label in classes]
    except ValueError:
        codes = []
    if len(set(codes)) == len(classes):
        return [format_stimulation(code) for code in codes]
    # OpenViBE would silently map every unknown name to the same code.
    names = [format_stimulation(FIRST_LABEL_CODE + index) for index in range(len(classes))]
    pairs = (f"{label} is {name}" for label, name in zip(classes, names, strict=True))
    logger.info("In OpenViBE, class %s.", ", ".join(pairs))
    return names
