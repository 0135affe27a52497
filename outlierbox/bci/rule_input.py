"""Which values of an EEG window a rule is applied to.

`repair` and `cv` take the input of the LDA: the transform must act on it, and the selection must
score it. The other rules only discard, so they take values that identify an electrode.
"""

from .._utils.errors import InputError
from ..core import Bounds, RuleLike, as_rule
from ..core.rules import Amplitude, CrossValidated
from .features import FeatureSettings

CSP_TRAINING_RULE = "auto"
"""Selects the windows on which CSP is fitted, if the scenario's rule takes the CSP outputs."""

GATE_RULE = "auto"
"""Sets the online limits of a model that would otherwise accept every finite vector."""


def needs_gate_limits(bounds: Bounds) -> bool:
    """Return whether the default rule, `cv`, selected a candidate that rejects no outlier."""
    return bounds.rule == "cv" and bounds.selected_rule != GATE_RULE


def takes_lda_input(rule: RuleLike) -> bool:
    """Return whether `rule` includes `repair` or `cv`."""
    steps = as_rule(rule).get_steps()
    return any(step.can_repair or isinstance(step, CrossValidated) for step in steps)


def takes_csp_outputs(rule: RuleLike, settings: FeatureSettings) -> bool:
    """Return whether `rule` is applied to the power of each CSP filter's output."""
    return settings.csp > 0 and takes_lda_input(rule)


def takes_amplitudes(rule: RuleLike, settings: FeatureSettings) -> bool:
    """Return whether `rule` is applied to each channel's amplitude instead of its features."""
    return not takes_lda_input(rule) and (settings.is_erp or includes_amplitude_rule(rule))


def includes_amplitude_rule(rule: RuleLike) -> bool:
    """Return whether `rule` is `amplitude`, or has it as a step or as a candidate of `cv`."""
    return any(
        isinstance(candidate, Amplitude)
        for step in as_rule(rule).get_steps()
        for candidate in (step.candidates if isinstance(step, CrossValidated) else [step])
    )


def get_rule_columns(rule: RuleLike, settings: FeatureSettings) -> list[str]:
    """Return the names of the values to which `rule` is applied."""
    if takes_csp_outputs(rule, settings):
        return [f"CSP {number}" for number in range(1, settings.csp + 1)]
    return settings.channels if takes_amplitudes(rule, settings) else settings.feature_names


def validate_eeg_rule(rule: RuleLike) -> None:
    """Raise `InputError` if the steps of `rule` need different values of a window."""
    if takes_lda_input(rule) and includes_amplitude_rule(rule):
        raise InputError(
            f"{rule} cannot be applied to EEG, because amplitude takes each channel's amplitude, "
            "and repair and cv take the features. Use one of them; the gate applies amplitude "
            "under every rule"
        )
