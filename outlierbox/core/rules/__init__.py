"""The built-in rules, their registry, and the parser of their text form.

Each rule computes its limits (bounds, thresholds) in its method `fit`.
"""

import re
from functools import lru_cache

from ..._utils.errors import InputError
from ..table import ColumnName
from .adaptive import Adaptive
from .amplitude import Amplitude
from .auto import Auto
from .base import Alternatives, Chain, LimitRule, Rule, TrainingRows
from .cross_validated import CrossValidated
from .fences import IQR, ModZScore, ZScore
from .keep_share import KeepShare
from .mahalanobis import Mahalanobis
from .mislabelled import Mislabelled
from .no_pruning import NoPruning
from .quantile import Quantile
from .repair import Repair

__all__ = [
    "ALL_RULES",
    "COMPARED_RULES",
    "IQR",
    "RULES",
    "Adaptive",
    "Alternatives",
    "Amplitude",
    "Auto",
    "Chain",
    "CrossValidated",
    "KeepShare",
    "LimitRule",
    "Mahalanobis",
    "Mislabelled",
    "ModZScore",
    "NoPruning",
    "Quantile",
    "Repair",
    "Rule",
    "RuleLike",
    "TrainingRows",
    "ZScore",
    "as_rule",
]

RuleLike = Rule | Chain | str  # not a `type` statement, which `isinstance` would reject

# The rules that discard outliers of any table, by name. `amplitude` applies only to amplitudes.
RULES: dict[str, type[Rule]] = {
    rule.name: rule
    for rule in (
        Quantile,
        ZScore,
        ModZScore,
        IQR,
        Adaptive,
        KeepShare,
        Auto,
        Mahalanobis,
        Mislabelled,
    )
}
ALL_RULES = RULES | {rule.name: rule for rule in (Amplitude, NoPruning, Repair, CrossValidated)}
# The rules that `compare` scores by default.
COMPARED_RULES = (*RULES, Repair.name, CrossValidated.name)

# A plus sign before a digit belongs to a number, as in 1e+3.
_CHAIN_SEPARATOR = re.compile(r"\+(?!\d)")
# A comma before the name of a rule separates candidates of `cv`. After a candidate with arguments,
# `none` is ambiguous, and `_split_candidates` decides.
_CANDIDATE_SEPARATOR = re.compile(rf",(?=\s*(?:{'|'.join(ALL_RULES)})\s*(?:[:,]|$))", re.IGNORECASE)


def as_rule(rule: RuleLike) -> Rule | Chain:
    """Convert the text form of a rule to an object.

    Parameters
    ----------
    rule : str, Rule or Chain
        Text such as `"quantile:0.02,0.95"`, `"zscore:3,C3=2/4"` or `"auto+mislabelled"`.
        An object is returned unchanged.

    Returns
    -------
    Rule or Chain

    Raises
    ------
    ValueError
        If the text names no rule, or has invalid arguments.
    """
    if isinstance(rule, Rule | Chain):
        return rule
    if not isinstance(rule, str):
        raise InputError(
            f"rule must be text such as 'auto' or an object such as Auto(), got {rule!r}"
        )
    return _parse_chain(rule)


@lru_cache
def _parse_chain(text: str) -> Rule | Chain:
    rules = [_parse_rule(rule_text) for rule_text in _CHAIN_SEPARATOR.split(text)]
    return rules[0] if len(rules) == 1 else Chain(tuple(rules))


def _split_candidates(text: str) -> list[str]:
    """Split the arguments of `cv`. In `zscore:3,none`, `none` is the open side of `zscore`."""
    candidates: list[str] = []
    for part in _CANDIDATE_SEPARATOR.split(text):
        is_none = part.partition(",")[0].strip().lower() == NoPruning.name
        if is_none and candidates and ":" in candidates[-1]:
            candidates[-1] += f",{part}"
        else:
            candidates.append(part)
    return candidates


def _parse_rule(text: str) -> Rule:
    """Parse `name:argument,argument,key=argument/argument`."""
    name, _, argument_text = (part.strip() for part in text.partition(":"))
    if name.lower() not in ALL_RULES:
        raise InputError(f"there is no rule {name!r}; the rules are {', '.join(ALL_RULES)}")
    if name.lower() == CrossValidated.name and argument_text:
        return CrossValidated(_split_candidates(argument_text))
    arguments: list[str] = []
    named_arguments: dict[ColumnName, list[str]] = {}
    for argument in argument_text.split(",") if argument_text else ():
        key, _, value = (part.strip() for part in argument.rpartition("="))
        if key:
            named_arguments[key] = [side.strip() for side in value.lower().split("/")]
        else:
            arguments.append(value.lower())
    try:
        return ALL_RULES[name.lower()].from_text(arguments, named_arguments)
    except TypeError:
        raise InputError(f"rule {text!r} has too many numbers") from None
    except ValueError as error:
        raise InputError(f"rule {text!r}: {error}") from None
