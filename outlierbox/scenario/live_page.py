"""Serve the monitor's live page during a run."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..core import PruneOptions

if TYPE_CHECKING:
    from ..monitor import Feed

logger = logging.getLogger(__name__)

URL_LOG_FORMAT = "The live page is at %s"


@dataclass(frozen=True)
class LivePage:
    """The settings of the live page.

    Attributes
    ----------
    enabled : bool
        If False, `watch_box` and `open_feed` serve nothing.
    port : int
        The page's HTTP port; 0 for the default.
    command : sequence of str
        The command line of this run, which the page shows with alternative rules.
    """

    enabled: bool = False
    port: int = 0
    command: Sequence[str] = ()

    @contextmanager
    def watch_box(self, box_port: int, options: PruneOptions | None = None) -> Iterator[None]:
        """Serve the page of the box on `box_port`, previewing `options` or else the box's own."""
        if not self.enabled:
            yield
            return
        from ..monitor import watching

        command = list(self.command)
        if options is None:
            page = watching(box_port, page_port=self.port, command=command)
        else:
            page = watching(
                box_port,
                page_port=self.port,
                command=command,
                rule=options.rule,
                per_class=options.per_class,
                whole_groups=options.whole_groups,
            )
        with page as url:
            logger.info(URL_LOG_FORMAT, url)
            yield

    @contextmanager
    def open_feed(self, title: str, options: PruneOptions) -> Iterator[Feed | None]:
        """Serve a page for vectors that pass through no box; yield None if it is disabled."""
        if not self.enabled:
            yield None
            return
        from ..monitor import Feed

        with Feed(
            title,
            port=self.port,
            command=self.command,
            names=options.names,
            rule=options.rule,
            per_class=options.per_class,
            whole_groups=options.whole_groups,
        ) as feed:
            logger.info(URL_LOG_FORMAT, feed.url)
            yield feed


NO_LIVE_PAGE = LivePage()
