"""The record of which candidate the rule `cv` selected, and why."""

from msgspec import Struct, field

from .._utils.formatting import escape_control_characters


class RuleSelection(Struct, frozen=True, forbid_unknown_fields=True):
    """The outcome of one `cv` step. Each `name` is a stored key, and must not change.

    Attributes
    ----------
    rule_text : str
        The text form of the `cv` rule.
    selected_rule : str
        The text form of the rule that was applied.
    scores : dict of str to float or None
        Each candidate's held-out AUC, from 0 to 1. None if it left too few rows to train on.
        Empty if cross-validation was not possible.
    reason : str
        Why `selected_rule` was selected, as a sentence.
    """

    rule_text: str = field(name="rule")
    selected_rule: str = field(name="selected_rule")
    scores: dict[str, float | None] = field(name="scores")
    reason: str = field(name="reason")

    def format_line(self) -> str:
        """Return the selected rule, the reason and the scores as one line."""
        line = f"cv selected {self.selected_rule}. {self.reason}"
        scores = [
            f"{rule} {'too few rows' if score is None else format(score, '.1%')}"
            for rule, score in self.scores.items()
        ]
        return escape_control_characters(f"{line} AUC: {', '.join(scores)}." if scores else line)
