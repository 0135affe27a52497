"""Serve a box with the settings of an OpenViBE scenario's Outlier removal box."""

import logging
from contextlib import suppress

from .._utils.types import PathLike
from ..core.rules import Quantile
from ..stream import Box
from ..stream.protocol.endpoints import DEFAULT_PORT
from .live_page import NO_LIVE_PAGE, LivePage
from .output.result import RunResult

logger = logging.getLogger(__name__)


def serve_openvibe(
    path: PathLike, port: int | None = None, monitor: LivePage = NO_LIVE_PAGE
) -> RunResult:
    """Serve a box with the quantiles and trigger of an OpenViBE scenario, until Ctrl-C.

    Parameters
    ----------
    path : str or path-like
        An OpenViBE scenario (`.xml` or `.mxs`). Its other boxes are not run.
    port : int, optional
        The first of the box's five ports; 5560 by default, and 0 for any free ones.
    monitor : LivePage
        Whether and where to serve the live page.

    Returns
    -------
    RunResult
        Its `facts` has `lower`, `upper`, `trigger` and `port`.

    Raises
    ------
    ValueError
        If the file has no valid Outlier removal box.
    """
    from ..formats.openvibe import read_box_settings

    settings = read_box_settings(path)
    rule = Quantile(settings.lower, settings.upper)
    first_port = DEFAULT_PORT if port is None else port
    with Box(first_port, rule=rule, trigger=settings.trigger) as box, monitor.watch_box(box.port):
        logger.info("Serving %s on port %d; the trigger is %s.", rule, box.port, settings.trigger)
        with suppress(KeyboardInterrupt):
            box.wait()
        facts = {
            "lower": settings.lower,
            "upper": settings.upper,
            "trigger": settings.trigger,
            "port": box.port,
        }
        return RunResult("", facts)
