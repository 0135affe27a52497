"""The settings in force: those of the startup, changed by `set_rule` and by column names."""

from msgspec.structs import replace

from ..._utils.errors import InputError, format_parameter
from ...core import as_rule
from ..protocol.control import Reprune, SetRule
from ..storage.closed_batch import ClosedBatch
from .notifications import logger
from .open_batch import OpenBatch
from .settings import Settings, get_changed_settings
from .validation import check_rule_for_buffer


class RuleSettings:
    """Derives the settings of the open `batch` from `startup_settings` and its metadata."""

    def __init__(self, startup_settings: Settings, batch: OpenBatch) -> None:
        self.startup_settings = startup_settings
        self._batch = batch
        self._settings = startup_settings
        self._applied_change: SetRule | None = None
        self._applied_names: list[str] = []
        box = batch.metadata.box
        if box.rule_change and box.startup_rule != startup_settings.to_rule_request():
            self.discard_changes()
        elif box.rule_change:
            logger.info("%s, as set before the crash", self.format_rule())

    @property
    def settings(self) -> Settings:
        metadata = self._batch.metadata
        change = metadata.box.rule_change
        if change is not self._applied_change or metadata.names != self._applied_names:
            self._settings = self.startup_settings.replace_unchecked(
                names=self.startup_settings.names or metadata.names,
                **(get_changed_settings(change) if change else {}),
            )
            self._applied_change = change
            self._applied_names = metadata.names
        return self._settings

    def set_rule(self, request: SetRule) -> None:
        """Apply `request` and log it in the journal, or raise InputError and change nothing."""
        if self.startup_settings.gate is not None:
            raise InputError(f"a box with {format_parameter('gate')} has its rule from the bounds")
        changes = _parse_changes(request)
        settings = self.settings.replace_unchecked(**changes)
        if request.exempt is None and not self._batch.buffer.row_count:
            # An earlier request may have exempted names that only the next vectors will bring.
            settings = settings.replace_unchecked(exempt=self.startup_settings.exempt)
        check_rule_for_buffer(settings, self._batch.buffer)
        box = self._batch.metadata.box
        box.rule_change = replace(box.rule_change or SetRule(), **changes)
        box.startup_rule = self.startup_settings.to_rule_request()
        self._batch.log_metadata()

    def discard_changes(self) -> None:
        box = self._batch.metadata.box
        box.rule_change = box.startup_rule = None

    def get_reprune_settings(self, request: Reprune, source: ClosedBatch) -> Settings:
        """Return the settings that `source` was pruned with, changed by `request`."""
        settings = self.settings.replace_unchecked(names=self.startup_settings.names, width=None)
        if source.details:
            settings = settings.replace_unchecked(**vars(source.details.to_prune_options()))
        settings = settings.replace_unchecked(**_parse_changes(request))
        check_rule_for_buffer(settings, source.buffer)
        return settings

    def format_rule(self) -> str:
        """Describe the pruning settings, such as "the rule is auto, per class"."""
        settings = self.settings
        clauses = [f"the rule is {as_rule(settings.rule)}"]
        if settings.per_class:
            clauses.append("per class")
        if settings.whole_groups:
            clauses.append("by whole groups")
        if settings.exempt:
            clauses.append(f"exempting {','.join(map(str, settings.to_status().exempt))}")
        return ", ".join(clauses)


def _parse_changes(request: SetRule | Reprune) -> dict[str, object]:
    if request.rule is not None:
        as_rule(request.rule)  # `Settings` would take an empty rule for the default
    return get_changed_settings(request)
