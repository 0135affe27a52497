"""The bounds of each session under `then_gate`, which `gates.json` keeps through a crash."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ..._utils.filesystem import make_private_directory, write_atomically
from ...core import Bounds

GATES_FILE_NAME = "gates.json"
MAX_STORED_GATES = 256
UNNAMED_SESSION = ""


class _GatesDocument(Struct):
    """`bounds` are the texts of bounds files by session name. `active` is the gate in use."""

    bounds: dict[str, str] = field(name="bounds", default_factory=dict)
    active: str | None = field(name="active", default=None)


class GateStore:
    """Bounds by the name of their calibration's session. Without `directory`, only in memory."""

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / GATES_FILE_NAME if directory else None
        self._document = _GatesDocument()

    @property
    def active_session(self) -> str | None:
        """The calibration by which the box is gating; None while it collects."""
        return self._document.active

    def load_file(self) -> str:
        """Read the file if there is one. Return an error message if it is damaged, or else ""."""
        if self._path and self._path.exists():
            try:
                self._document = msgspec.json.decode(self._path.read_bytes(), type=_GatesDocument)
                for session_name in self._document.bounds:
                    self.find_bounds(session_name)
            except ValueError as error:
                self._document = _GatesDocument()
                return f"{self._path} is damaged, so every session calibrates again: {error}"
        return ""

    def find_bounds(self, session_name: str) -> Bounds | None:
        text = self._document.bounds.get(session_name)
        return Bounds.from_json(text.encode()) if text else None

    def set_bounds(self, session_name: str, bounds: Bounds | None) -> None:
        """Replace the bounds of a session; None deletes them."""
        texts = dict(self._document.bounds)
        texts.pop(session_name, None)
        if bounds:
            texts[session_name] = bounds.to_json().decode()
        if len(texts) > MAX_STORED_GATES:
            del texts[next(iter(texts))]
        self._save_document(_GatesDocument(texts, self._document.active))

    def set_active_session(self, session_name: str | None) -> None:
        self._save_document(_GatesDocument(self._document.bounds, session_name))

    def clear(self) -> None:
        self._document = _GatesDocument()
        if self._path:
            self._path.unlink(missing_ok=True)

    def _save_document(self, document: _GatesDocument) -> None:
        if self._path and document != self._document:
            make_private_directory(self._path.parent)
            with write_atomically(self._path, private=True) as path, path.open("wb") as file:
                file.write(msgspec.json.encode(document))
                file.flush()
                os.fsync(file.fileno())
        self._document = document
