"""Lab Streaming Layer (LSL): receive and publish samples and markers, and bridge them to a box.

liblsl announces itself, and listens, on every network interface.
"""

from .bridging import bridge
from .inlet import Chunk, Inlet
from .outlet import Outlet

__all__ = ["Chunk", "Inlet", "Outlet", "bridge"]
