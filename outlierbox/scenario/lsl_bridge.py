"""Run a scenario that prunes LSL feature vectors for another program, without training."""

from contextlib import suppress

from ..stream import Box
from .config import LslSource, Scenario
from .live_page import LivePage
from .output.result import RunResult


def run_lsl_bridge(scenario: Scenario, live_page: LivePage) -> RunResult:
    """Publish the kept vectors of each batch, until the stream closes or Ctrl-C."""
    from ..adapters.lsl import Inlet, Outlet, bridge

    source = scenario.source
    assert isinstance(source, LslSource) and scenario.output.lsl
    inlet = Inlet(source.stream, source.markers, wait=source.wait)
    outlet = Outlet(scenario.output.lsl, inlet.channels)
    with (
        Box(
            port=0, rule=scenario.rule, per_class=scenario.prune.per_class, names=inlet.channels
        ) as box,
        live_page.watch_box(box.port),
        suppress(KeyboardInterrupt),
    ):
        bridge(inlet, outlet, port=box.port, trigger=source.trigger, labelling=scenario.features)
    return RunResult("", {})
