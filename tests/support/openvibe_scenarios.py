"""Minimal OpenViBE scenario XML with Outlier removal boxes."""

from xml.sax.saxutils import escape

TRAIN = "OVTK_StimulationId_Train"


def make_box_xml(lower="0.02", upper="0.95", trigger=TRAIN, attribute=("(0x1, 0x2)", "")):
    """Return an Outlier removal box. `attribute` is an (identifier, value) pair."""
    settings = "".join(
        f"<Setting><DefaultValue>0.5</DefaultValue><Value>{escape(value)}</Value></Setting>"
        for value in (lower, upper, trigger)
    )
    return (
        "<Box><Name>Renamed</Name>"
        "<AlgorithmClassIdentifier>(0x09E41B92, 0x4291b612)</AlgorithmClassIdentifier>"
        f"<Settings>{settings}</Settings><Attributes><Attribute><Identifier>{attribute[0]}"
        f"</Identifier><Value>{attribute[1]}</Value></Attribute></Attributes></Box>"
    )


def make_scenario_xml(*boxes, **variables):
    """Return a scenario with `boxes`, in which `variables` define each `$var{name}`."""
    settings = "".join(
        f"<Setting><Name>{name}</Name><Value>{value}</Value></Setting>"
        for name, value in variables.items()
    )
    return (
        f"<OpenViBE-Scenario><Settings>{settings}</Settings>"
        f"<Boxes>{''.join(boxes)}</Boxes></OpenViBE-Scenario>"
    )
