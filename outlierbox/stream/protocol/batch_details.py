"""What a closed batch records about its pruning. Journals store it, and clients receive it."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct, field

from ..._utils.types import Array, BoolArray
from ...core import Bounds, PruneOptions
from ...core.summary import ClassCount
from .messages import Vectors

type RepairFunction = Callable[[Array], tuple[Array, BoolArray]]


class BatchDetails(Struct, kw_only=True):
    """The settings with which a batch was pruned, and the outcome.

    `bounds` is the text of a bounds file; empty for an empty batch or a rule without such a file.
    """

    rule: str = field(name="rule")
    names: list[str] = field(name="names")
    exempt: list[str | int] = field(name="exempt")
    per_class: bool = field(name="per_class")
    whole_groups: bool = field(name="whole_groups")
    bounds: str = field(name="bounds")
    warnings: list[str] = field(name="warnings")
    classes: list[ClassCount] = field(name="classes")

    def load_bounds(self) -> Bounds | None:
        return Bounds.from_json(self.bounds.encode()) if self.bounds else None

    def to_prune_options(self) -> PruneOptions:
        return PruneOptions(self.rule, self.names, self.per_class, self.whole_groups, self.exempt)


@dataclass(frozen=True)
class BatchSummary:
    """The outcome of a trigger, as `Sender.trigger(wait=True)` returns it.

    Attributes
    ----------
    number : int
        The batch number.
    received, kept : int
        The vector counts before and after pruning.
    classes : list of ClassCount
        The `label`, `received` and `kept` of each class. Empty without labels.
    warnings : list of str
        The warnings of the batch.
    """

    number: int
    received: int
    kept: int
    classes: list[ClassCount]
    warnings: list[str]


def repair_vectors(vectors: Vectors, repair_block: RepairFunction) -> Vectors:
    """Return `vectors` with the values that `repair_block` gives, and the changed rows marked."""
    values, changed_mask = repair_block(vectors.to_array())
    repaired = vectors.replace_values(values)
    repaired.repaired = changed_mask.tolist() if changed_mask.any() else None
    return repaired
