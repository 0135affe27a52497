"""Override the settings of a scenario, as the options of `outlierbox run` do."""

from collections.abc import Sequence

from msgspec import structs

from ..._utils.errors import InvalidParameterError
from .schema import ClassifySettings, FileSource, PruneSettings, Scenario, ZeroMqSource


def apply_overrides(
    scenario: Scenario,
    *,
    source_paths: Sequence[str] = (),
    port: int | None = None,
    model: str | None = None,
    follow: bool | None = None,
    output_directory: str | None = None,
    rule: str | None = None,
    per_class: bool = False,
    whole_groups: bool = False,
) -> Scenario:
    """Return a validated copy of `scenario`. An argument left at its default changes nothing."""
    source = scenario.source
    features = scenario.features
    if source_paths:
        if scenario.has_lsl_features:
            features = None  # the cues only label live vectors, and saved ones have labels
        file_source = source if isinstance(source, FileSource) else FileSource()
        source = structs.replace(file_source, paths=list(source_paths))
    if port is not None:
        if not isinstance(source, ZeroMqSource):
            raise InvalidParameterError(
                "port", 'is for a source of type "zeromq", or an OpenViBE scenario'
            )
        source = structs.replace(source, port=port)

    output = scenario.output
    if output_directory is not None:
        output = structs.replace(output, folder=output_directory)
    return Scenario(
        source=source,
        features=features,
        classify=_override_classify(scenario.classify, model, follow),
        prune=_override_prune(scenario, rule, per_class, whole_groups),
        train=scenario.train,
        output=output,
    )


def _override_classify(
    settings: ClassifySettings | None, model: str | None, follow: bool | None
) -> ClassifySettings | None:
    for parameter, value in ("model", model), ("follow", follow):
        if value is None:
            continue
        if settings is None:
            raise InvalidParameterError(parameter, "is for a scenario with a [classify] table")
        settings = structs.replace(settings, **{parameter: value})
    return settings


def _override_prune(
    scenario: Scenario, rule: str | None, per_class: bool, whole_groups: bool
) -> PruneSettings:
    for parameter, value in (
        ("rule", rule),
        ("per_class", per_class),
        ("whole_groups", whole_groups),
    ):
        if value and scenario.classify:
            raise InvalidParameterError(parameter, "is for training; a model has its own bounds")
    settings = scenario.prune
    return PruneSettings(
        rule=rule or settings.rule,
        per_class=per_class or settings.per_class,
        whole_groups=whole_groups or settings.whole_groups,
        keep_bad_channels=settings.keep_bad_channels,
    )
