"""One fitted rule of a chain."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from .._utils.types import FloatArray
from .labels import Label
from .limits import Limits
from .repair_transform import RepairTransform
from .rule_selection import RuleSelection

if TYPE_CHECKING:
    from .rules import Rule


@dataclass(frozen=True)
class Stage:
    """A rule with the limits that it fitted. A stage without limits accepts every row.

    Attributes
    ----------
    rule : Rule or None
        None if the stage was loaded from a file, and `rule_text` names no built-in rule.
    rule_text : str
        The rule's text form. Under `cv`, both are those of the selected candidate.
    shared_limits : Limits or None
        The limits for unlabelled rows, and for classes that are not in `class_limits`.
    class_limits : mapping of label to Limits
    is_reusable : bool
        False if the rule evaluated the labels themselves, so that it cannot check new rows.
    is_fixed : bool
        True if the user gave the limits, so that drift tracking must not move them.
    transform : RepairTransform or None
        The change to the values of the kept rows.
    selection : RuleSelection or None
        How `cv` selected `rule`.
    """

    rule: Rule | None
    rule_text: str
    shared_limits: Limits | None = None
    class_limits: Mapping[Label, Limits] = field(default_factory=dict)
    is_reusable: bool = True
    is_fixed: bool = False
    transform: RepairTransform | None = None
    selection: RuleSelection | None = None

    def get_limits(self, label: Label | None) -> Limits | None:
        """Return the limits of the class `label`, or else the shared ones."""
        if label is None:
            return self.shared_limits
        return self.class_limits.get(label, self.shared_limits)

    def has_limits_for(self, label: Label | None) -> bool:
        """Return False if the stage has only per-class limits, and none for `label`."""
        return not self.class_limits or self.get_limits(label) is not None

    def apply_affine_transform(self, scale: FloatArray, offset: FloatArray) -> Stage:
        """Return the stage for values `x * scale + offset`. A fixed stage stays unchanged."""
        if self.is_fixed:
            return self
        stage = self.map_limits(lambda limits: limits.apply_affine_transform(scale, offset))
        if self.transform is None:
            return stage
        return replace(stage, transform=self.transform.apply_affine_transform(scale, offset))

    def map_limits(self, function: Callable[[Limits], Limits]) -> Stage:
        """Return a copy with `function` applied to the shared limits and to each class's."""
        return replace(
            self,
            shared_limits=None if self.shared_limits is None else function(self.shared_limits),
            class_limits={label: function(limits) for label, limits in self.class_limits.items()},
        )
