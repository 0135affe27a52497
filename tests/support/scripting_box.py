"""A stand-in for OpenViBE's Python 3 scripting box, which follows a log of the real box's calls.

The box runs a script among globals that all such boxes share, and takes `box` from them. It adds
the ports and fills `setting` from its third setting on. At each tick it calls `process` once
without a chunk, and then once per chunk, in the order of the inputs. An output item that is not a
chunk is an error, which stops the player.
"""

import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[2] / "examples/openvibe"
SCRIPTING_BOX_CLASS_ID = "(0x5dc4f669, 0xd3fd4d63)"
# Its `process` fails on any other type, feature vectors included.
PORT_TYPES = {
    "(0x6f752dd0, 0x082a321e)": "Stimulations",
    "(0x544a003e, 0x6dcba5f6)": "StreamedMatrix",
}


class PlayerError(Exception):
    """OpenViBE would have logged an error and stopped the scenario."""


@dataclass
class OVChunk:
    startTime: float
    endTime: float


class OVStimulationHeader(OVChunk):
    pass


class OVStimulationEnd(OVChunk):
    pass


class OVStreamedMatrixEnd(OVChunk):
    pass


@dataclass
class OVStreamedMatrixHeader(OVChunk):
    dimensionSizes: list
    dimensionLabels: list

    def getBufferElementCount(self):
        return math.prod(self.dimensionSizes)


@dataclass
class OVStimulation:
    identifier: int
    date: float
    duration: float


class OVStimulationSet(list, OVChunk):
    def __init__(self, startTime, endTime):
        OVChunk.__init__(self, startTime, endTime)


class OVStreamedMatrixBuffer(list, OVChunk):
    def __init__(self, startTime, endTime, bufferElements):
        OVChunk.__init__(self, startTime, endTime)
        self[:] = bufferElements


class Port:
    """A FIFO queue of chunks, with only the methods that OpenViBE's ports have."""

    def __init__(self, type_name):
        chunks = deque()
        self.append = chunks.append
        self.pop = chunks.popleft
        self.type = lambda: type_name
        self._chunks = chunks

    def __len__(self):
        return len(self._chunks)


class OVBox:
    def __init__(self):
        self.input = []
        self.output = []
        self.setting = {}
        self._currentTime = 0.0

    def getCurrentTime(self):
        return self._currentTime


def make_script_globals():
    classes = {name: value for name, value in globals().items() if name.startswith("OV")}
    codes = {"OVTK_StimulationId_Train": 0x8201, "OVTK_StimulationId_Number_00": 0}
    return classes | {"OpenViBE_stimulation": codes}


def find_scripting_box(scenario):
    return scenario.find(f"Boxes/Box[AlgorithmClassIdentifier='{SCRIPTING_BOX_CLASS_ID}']")


class Player:
    """Plays the scripting box of an example scenario. `outputs` has each output's chunks."""

    def __init__(self, script_globals=None, scenario="outlier-removal.xml", **settings):
        script_globals = script_globals or make_script_globals()
        box_element = find_scripting_box(ElementTree.parse(EXAMPLE_DIRECTORY / scenario))
        _, (_, script), *default_settings = (
            (setting.findtext("Name"), setting.findtext("Value"))
            for setting in box_element.iter("Setting")
        )
        script = script.replace("${Player_ScenarioDirectory}", str(EXAMPLE_DIRECTORY))
        exec(compile(Path(script).read_bytes(), script, "exec"), script_globals)
        self.box = script_globals["box"]
        for ports, tag in (self.box.input, "Input"), (self.box.output, "Output"):
            ports += [
                Port(PORT_TYPES[port.findtext("TypeIdentifier")]) for port in box_element.iter(tag)
            ]
        self.outputs = [[] for _ in self.box.output]
        self.box.setting.update(
            default_settings, **{name: str(value) for name, value in settings.items()}
        )
        self.box.initialize()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.box.uninitialize()

    def call_process(self, time, input_index=None, chunk=None):
        self.box._currentTime = time
        if chunk is not None:
            self.box.input[input_index].append(chunk)
        self.box.process()
        for port, output_chunks in zip(self.box.output, self.outputs, strict=True):
            while port:
                output_chunk = port.pop()
                if not isinstance(output_chunk, OVChunk):
                    raise PlayerError(f"unexpected output {output_chunk!r}")
                output_chunks.append(output_chunk)

    def run_tick(self, codes=(), *features, seconds=1 / 16):
        """Deliver a stimulation chunk that starts with `codes`, then each class's `features`."""
        start_time = self.box._currentTime
        time = start_time + seconds
        stimulations = OVStimulationSet(start_time, time)
        stimulations += [OVStimulation(code, start_time, 0.0) for code in codes]
        self.call_process(time)
        for input_index, chunks in enumerate([[stimulations], *features]):
            for chunk in chunks:
                self.call_process(time, input_index, chunk)
