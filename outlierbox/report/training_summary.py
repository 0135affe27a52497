"""The training results at the top of a scenario's report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..core.labels import Label
from ..core.summary import ClassCount


@dataclass(frozen=True)
class HeldOutScore:
    """One cross-validated metric. All values are between 0 and 1.

    Attributes
    ----------
    name : str
        Such as "balanced accuracy".
    value : float
        The score with pruning.
    without_pruning : float
    chance : float
        The expected score of random guessing.
    noise : float, optional
        A smaller difference between `value` and `without_pruning` may be sampling error.
    chance_limit : float, optional
        The highest score that guessing plausibly reaches with this many trials.
    """

    name: str
    value: float
    without_pruning: float
    chance: float
    noise: float | None = None
    chance_limit: float | None = None


@dataclass(frozen=True)
class TrainingSummary:
    """The results of training a classifier, for the `training` parameter of `Report`.

    Attributes
    ----------
    scores : sequence of HeldOutScore
        The first one is the headline.
    validation : str
        A description of the cross-validation.
    trials : sequence of ClassCount
        Received and kept trials per class. Those lost to bad spans are received and not kept.
    bad_channels : sequence of str
        One sentence per channel.
    methods : str
        A paragraph for the methods section of a paper.
    blinks : mapping of label to int
        The number of trials that contain a blink, per class.
    warnings : sequence of str
    """

    scores: Sequence[HeldOutScore]
    validation: str
    trials: Sequence[ClassCount]
    bad_channels: Sequence[str]
    methods: str
    blinks: Mapping[Label, int] = field(default_factory=dict)
    warnings: Sequence[str] = ()
