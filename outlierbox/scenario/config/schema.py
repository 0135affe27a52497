"""The tables and keys of a scenario, and the valid combinations. See docs/scenarios.md.

An error in a table's `__post_init__` starts with the key; the loader prepends the table name.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from ..._utils.errors import InputError, prefix_errors
from ...bci.features import FeatureSettings, Hertz
from ...bci.rule_input import validate_eeg_rule
from ...core import PruneOptions, as_rule
from ...core.bounds import NOT_REUSABLE_MESSAGE
from ...stream.protocol.endpoints import DEFAULT_PORT
from ...stream.protocol.stimulations import TRAIN, parse_stimulation

type NonEmptyText = Annotated[str, Meta(min_length=1)]

# A box binds five consecutive ports.
MAX_FIRST_PORT = 65531
# The keys of `FileSource` that apply to recordings; all others are for feature tables.
RECORDING_KEYS = ("paths", "stream", "rate", "label", "header")


class _TomlTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class FileSource(_TomlTable, frozen=True):
    """`type = "files"`: recordings if the scenario has `[features]`, otherwise feature tables."""

    paths: list[NonEmptyText] = field(name="paths", default_factory=list)
    stream: NonEmptyText | None = field(name="stream", default=None)
    rate: Hertz | None = field(name="rate", default=None)
    label: NonEmptyText | None = field(name="label", default=None)
    group: NonEmptyText | None = field(name="group", default=None)
    columns: list[NonEmptyText] = field(name="columns", default_factory=list)
    ignore: list[NonEmptyText] = field(name="ignore", default_factory=list)
    sheet: NonEmptyText | None = field(name="sheet", default=None)
    separator: NonEmptyText | None = field(name="separator", default=None)
    header: Annotated[int, Meta(ge=0)] | None = field(name="header", default=None)
    variable: NonEmptyText | None = field(name="variable", default=None)
    transpose: bool | None = field(name="transpose", default=None)

    def list_table_keys(self) -> list[str]:
        """Return the keys that are set and apply only to feature tables."""
        return [
            info.encode_name
            for info in msgspec.structs.fields(self)
            if info.encode_name not in RECORDING_KEYS and getattr(self, info.name) not in (None, [])
        ]


class SimulatedSource(_TomlTable, frozen=True):
    """`type = "simulated"`: motor imagery, or an oddball paradigm for an ERP."""

    seed: Annotated[int, Meta(ge=0)] = field(name="seed", default=0)
    trials: Annotated[int, Meta(ge=10, le=2000)] = field(name="trials", default=80)


class ZeroMqSource(_TomlTable, frozen=True):
    """`type = "zeromq"`: feature vectors that another program sends to a box."""

    port: Annotated[int, Meta(ge=0, le=MAX_FIRST_PORT)] = field(name="port", default=DEFAULT_PORT)
    trigger: NonEmptyText | int = field(name="trigger", default=TRAIN)
    names: list[NonEmptyText] = field(name="names", default_factory=list)

    def __post_init__(self) -> None:
        with prefix_errors("trigger"):
            parse_stimulation(self.trigger)


class LslSource(_TomlTable, frozen=True):
    """`type = "lsl"`: a stream of EEG or feature vectors, and a stream of markers."""

    stream: NonEmptyText = field(name="stream")
    markers: NonEmptyText | None = field(name="markers", default=None)
    carries: Literal["eeg", "features"] = field(name="carries", default="eeg")
    trigger: NonEmptyText | int = field(name="trigger", default=TRAIN)
    wait: Annotated[float, Meta(gt=0, le=86400)] = field(name="wait", default=60.0)


type Source = FileSource | SimulatedSource | ZeroMqSource | LslSource

SOURCE_TYPES: dict[str, type[Source]] = {
    "files": FileSource,
    "simulated": SimulatedSource,
    "zeromq": ZeroMqSource,
    "lsl": LslSource,
}


class PruneSettings(_TomlTable, frozen=True):
    """The `[prune]` table. `Scenario.rule` resolves a `rule` of None."""

    rule: NonEmptyText | None = field(name="rule", default=None)
    per_class: bool = field(name="per_class", default=False)
    whole_groups: bool = field(name="whole_groups", default=False)
    keep_bad_channels: bool = field(name="keep_bad_channels", default=False)

    def __post_init__(self) -> None:
        with prefix_errors("rule"):
            if self.rule and not as_rule(self.rule).is_reusable:
                raise InputError(NOT_REUSABLE_MESSAGE)


class TrainSettings(_TomlTable, frozen=True):
    """The `[train]` table."""

    classifier: Literal["lda", "none"] = field(name="classifier", default="lda")
    hold_out: Literal["auto", "run", "trial"] = field(name="hold_out", default="auto")


class ClassifySettings(_TomlTable, frozen=True):
    """The `[classify]` table."""

    model: NonEmptyText = field(name="model")
    speed: Annotated[float, Meta(ge=0, le=1e6)] = field(name="speed", default=0.0)
    follow: bool = field(name="follow", default=True)
    cues: list[str | int] = field(name="cues", default_factory=list)


class OutputSettings(_TomlTable, frozen=True):
    """The `[output]` table."""

    folder: NonEmptyText = field(name="folder", default="results")
    report: bool = field(name="report", default=True)
    openvibe: bool = field(name="openvibe", default=False)
    lsl: NonEmptyText | None = field(name="lsl", default=None)


class Scenario(_TomlTable, frozen=True):
    """A validated pipeline that trains a model, applies a saved one, or bridges LSL streams.

    Each attribute is one table of the TOML file, whose keys are that table's attributes.

    Attributes
    ----------
    source : FileSource, SimulatedSource, ZeroMqSource or LslSource
    features : FeatureSettings or None
        None if the source provides labelled feature vectors, and with `classify`.
    prune : PruneSettings
    train : TrainSettings
    classify : ClassifySettings or None
        If set, the scenario applies a saved model instead of training one.
    output : OutputSettings

    Raises
    ------
    ValueError
        If the tables are inconsistent. The message starts with the key to change.
    """

    source: Source
    features: FeatureSettings | None = None
    prune: PruneSettings = PruneSettings()
    train: TrainSettings = TrainSettings()
    classify: ClassifySettings | None = None
    output: OutputSettings = OutputSettings()

    def __post_init__(self) -> None:
        if self.has_lsl_features and self.features and self.features.is_erp:
            raise InputError("features.kind: an ERP needs EEG, but the source carries features")
        if self.classify:
            if self.output.openvibe:
                raise InputError("output.openvibe: only a scenario that trains exports its LDA")
        elif self.train.classifier == "none":
            self._validate_bridge()
        else:
            self._validate_training()

    @property
    def rule(self) -> str:
        """The text of `prune.rule`, or of the default rule."""
        if self.prune.rule:
            return self.prune.rule
        if not (self.output.openvibe or self.train.classifier == "none"):
            return "cv"
        # Another program classifies the online vectors, and would not repair them.
        is_erp = self.features and self.features.is_erp
        return "amplitude" if is_erp else "auto"

    @property
    def prune_options(self) -> PruneOptions:
        """The pruning options that `[prune]` sets."""
        return PruneOptions(
            rule=self.rule, per_class=self.prune.per_class, whole_groups=self.prune.whole_groups
        )

    @property
    def is_live(self) -> bool:
        """Whether the source is a stream, which cannot be read a second time."""
        return isinstance(self.source, LslSource | ZeroMqSource)

    @property
    def has_lsl_features(self) -> bool:
        """Whether the source is an LSL stream of feature vectors."""
        return isinstance(self.source, LslSource) and self.source.carries == "features"

    def _validate_bridge(self) -> None:
        if not (isinstance(self.source, LslSource) and self.has_lsl_features):
            raise InputError(
                'train.classifier: "none" is for an LSL source that carries "features"; '
                "to prune anything else without training, use outlierbox prune or serve"
            )
        if not self.source.markers:
            raise InputError("source.markers: name the LSL stream that carries the trigger")
        if not self.output.lsl:
            raise InputError("output.lsl: name the LSL stream that is to carry the kept vectors")
        if self.prune.whole_groups:
            raise InputError("prune.whole_groups: the bridge prunes vector by vector")
        if self.prune.per_class and not (self.features and self.features.cues):
            raise InputError("prune.per_class: vectors need features.cues to get their classes")

    def _validate_training(self) -> None:
        source = self.source
        features = self.features
        if self.output.lsl:
            raise InputError("output.lsl: a scenario that trains has nothing to publish")
        if self.output.openvibe and as_rule(self.rule).can_repair:
            raise InputError(
                f"output.openvibe: the rule {self.rule} can repair the classifier's input, and "
                "OpenViBE's LDA file cannot hold that transform; use a rule that only discards, "
                'such as "auto" or "cv:none,auto"'
            )
        if features and not self.has_lsl_features:
            with prefix_errors("prune.rule"):
                validate_eeg_rule(self.rule)
        if isinstance(source, ZeroMqSource) and features:
            raise InputError("features: vectors from ZeroMQ are features already; remove the table")
        needs_cues = features or isinstance(source, SimulatedSource | LslSource)
        class_count = len(set(features.cue_classes.values())) if features else 0
        if needs_cues and class_count < 2:
            raise InputError('features.cues: name the cues of two or more classes: ["T1", "T2"]')
        if isinstance(source, LslSource) and not source.markers:
            raise InputError("source.markers: name the LSL stream that carries the cues")
        if self.has_lsl_features and features and features.csp:
            raise InputError("features.csp: CSP needs EEG, but the source carries features")
        if self.has_lsl_features and features and features.bands:
            raise InputError("features.bands: a filter needs EEG, but the source carries features")
        if isinstance(source, FileSource) and features and source.list_table_keys():
            raise InputError(
                f"source.{min(source.list_table_keys())}: this key is for feature tables; "
                "for recordings, set features.cues and features.channels"
            )
        if self.train.hold_out == "run" and not isinstance(source, FileSource):
            raise InputError('train.hold_out: "run" needs two or more files')
