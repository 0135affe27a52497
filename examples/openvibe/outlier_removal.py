"""For OpenViBE's Python 3 scripting box: prune through `outlierbox serve`. Needs only pyzmq.

Inputs and outputs: Stimulations, then one Streamed matrix per class.
Optional settings: "Mode" (training or online), "Start trigger", "Port" and "Timeout (s)".

OpenViBE runs this file among its own classes, whose names begin with OV, and takes `box` from it.
All scripting boxes share these globals, and each of them runs this file again.
"""

# ruff: noqa: F821
import json
import struct
from collections import deque
from os import urandom
from time import monotonic

import zmq

outlierbox_boxes = globals().get("outlierbox_boxes", [])  # those that are playing


class OutlierboxConnection:
    """The sockets to one `outlierbox serve`. A vector is (class_number, start, end, bytes)."""

    # magic, version, bytes per value, flags, rows, width, batch number; no sender or sequence
    HEADER = struct.Struct("<3sBBBxxIIQ16x")
    FLAG_HAS_TIMES = 1
    MAX_BLOCK_BYTES = 1 << 20
    CONNECT_TIMEOUT_SECONDS = 2.0

    def __init__(self, port, timeout, is_labelled, session=None):
        self.port = port
        self.timeout = timeout
        self.is_labelled = is_labelled
        self.session = session
        self.was_reset = False
        self.sockets = []
        self.features = self.connect(zmq.PUSH, port)
        self.notices = self.connect(zmq.PULL, port + 3)
        self.control = self.connect(zmq.REQ, port + 4)
        self.results = None

    def connect(self, socket_type, port):
        socket = zmq.Context.instance().socket(socket_type)
        socket.sndhwm = 0  # sending never blocks the player
        socket.linger = 0
        socket.immediate = socket_type == zmq.REQ  # writable only while connected
        socket.connect(f"tcp://127.0.0.1:{port}")
        self.sockets.append(socket)
        return socket

    def connect_results(self):
        """Connect once and stay connected: the box could send a batch to a socket that closes."""
        self.results = self.results or self.connect(zmq.PULL, self.port + 2)

    def close(self):
        for socket in self.sockets:
            socket.close()

    def is_connected(self, timeout=0):
        return bool(self.control.poll(1000 * timeout, zmq.POLLOUT))

    def require_connection(self):
        if not self.is_connected(min(self.timeout, self.CONNECT_TIMEOUT_SECONDS)):
            raise ConnectionRefusedError(f"outlierbox serve --port {self.port} is not running")

    def get_status(self):
        self.require_connection()
        self.control.send_json({"type": "status"})
        return next(m for m in self.iterate_messages(self.control) if m["type"] == "status")

    def send_block(self, vectors):
        class_numbers, _, times, rows = zip(*vectors)  # noqa: B905 (Python 3.7 has no `strict`)
        header = self.HEADER.pack(
            b"OBX", 1, 8, self.FLAG_HAS_TIMES, len(rows), len(rows[0]) // 8, 0
        )
        trailer = {"label": class_numbers if self.is_labelled else None, "session": self.session}
        sections = [struct.pack(f"<{len(times)}d", *times), json.dumps(trailer).encode()]
        self.features.send(b"".join([header, *rows, *sections]))

    def decode_block(self, frame):
        _, _, itemsize, flags, row_count, width, batch_number = self.HEADER.unpack_from(frame)
        offset = self.HEADER.size + row_count * width * itemsize
        times = ()
        if flags & self.FLAG_HAS_TIMES:
            times = struct.unpack_from(f"<{row_count}d", frame, offset)
        indices = struct.unpack_from(f"<{row_count}q", frame, offset + 8 * len(times))
        row_format = f"<{width}{'d' if itemsize == 8 else 'f'}"
        rows = struct.iter_unpack(row_format, memoryview(frame)[self.HEADER.size : offset])
        rows_by_index = dict(zip(indices, rows))  # noqa: B905
        return {"type": "block", "batch": batch_number, "times": times, "rows": rows_by_index}

    def receive(self, socket):
        frame = socket.recv()
        message = self.decode_block(frame) if frame.startswith(b"OBX") else json.loads(frame)
        if message.get("requested") and message.get("session") == self.session:
            self.was_reset = True
        if message["type"] == "alarm":
            print("outlierbox: alarm:", message["message"])
        return message

    def iterate_messages(self, socket):
        """Yield the messages of `socket` and the notices. Raise ConnectionError when they stop."""
        error_message = ""
        deadline = monotonic() + self.timeout
        while monotonic() < deadline:
            ready = zmq.select([socket, self.notices], [], [], min(self.timeout, 0.1))[0]
            if not ready:
                self.require_connection()
                continue
            message = self.receive(ready[0])
            if message["type"] == "error":
                error_message = f"; its last error: {message['message']}"
            elif message["type"] == "block":
                deadline = monotonic() + self.timeout
            yield message
        raise ConnectionError(
            f"outlierbox serve --port {self.port} gave no result in {self.timeout:g} s"
            + error_message
        )


class OutlierboxBatches(OutlierboxConnection):
    """Vectors under a session name that no other run has, so that they never join others."""

    def __init__(self, port, timeout, is_labelled, vectors=()):
        super().__init__(port, timeout, is_labelled, f"openvibe-{urandom(6).hex()}")
        self.vectors = list(vectors)
        self.sent_count = 0
        self.pruned_count = 0

    def flush(self):
        """Send the vectors that were added since the last call, and read the waiting notices."""
        while self.sent_count < len(self.vectors):
            row_count = 1 + self.MAX_BLOCK_BYTES // len(self.vectors[0][3])
            block = self.vectors[self.sent_count : self.sent_count + row_count]
            self.send_block(block)
            self.sent_count += len(block)
        while self.notices.poll(0):
            self.receive(self.notices)

    def prune(self):
        """Return the completion, and (vector, values as returned) for each kept vector."""
        self.flush()
        settings = self.get_status()["settings"]
        if settings["gate"]:
            raise ValueError(
                f"outlierbox serve --port {self.port} was started with --gate, so it ignores "
                "triggers. Restart it without --gate, or set Mode to online"
            )
        if settings["then_gate"] and self.pruned_count:
            raise ConnectionError("under --then-gate, each calibration needs a new session")
        self.connect_results()
        self.features.send_json({"type": "trigger", "session": self.session})
        completion, rows = self.receive_batch()
        # With --accumulate, the box prunes the earlier batches again.
        is_accumulated = completion["received"] == len(self.vectors)
        batch = self.vectors if is_accumulated else self.vectors[self.pruned_count :]
        if completion["received"] != len(batch):
            raise ConnectionError(f"the box got {completion['received']} of {len(batch)} vectors")
        return completion, [(batch[index], rows[index]) for index in sorted(rows)]

    def receive_batch(self):
        """Return this session's completion and its rows by index. Other batches are ignored."""
        completion = None
        batches = {}
        for message in self.iterate_messages(self.results):
            if message["type"] == "block":
                # By index, since a box that restarts now sends the batch from its start.
                batches.setdefault(message["batch"], {}).update(message["rows"])
            elif "received" in message and message.get("session") == self.session:
                completion = message
            if completion and len(batches.get(completion["batch"], ())) >= completion["count"]:
                break
        return completion, batches.get(completion["batch"], {})


class OutlierboxGate(OutlierboxConnection):
    """Has no session name, because under --then-gate a new name starts a new calibration."""

    def require_gate(self):
        self.connect_results()
        if self.get_status()["state"] != "gating":
            raise ConnectionError(
                f"outlierbox serve --port {self.port} has no limits for online mode. Start it with "
                "--gate BOUNDS, or with --then-gate before the training scenario"
            )

    def filter_vector(self, vector):
        """Return the values that the gate passes on, or None if it drops `vector`."""
        self.send_block([vector])
        end_time = vector[2]
        for message in self.iterate_messages(self.results):
            if message["type"] == "block" and not message["batch"]:
                if message["times"] == (end_time,):
                    return message["rows"].popitem()[1]
            elif "reason" in message and message.get("time") == end_time:
                break
        return None


class OutlierboxPort(deque):
    """A FIFO queue like OpenViBE's ports, whose methods are written in Python and cost more."""

    pop = deque.popleft


class OutlierboxBox(OVBox):
    COMPLETION_DELAY_SECONDS = 0.5  # after the trigger's date, as in the Outlier removal box
    # Player time for the kept vectors to pass the boxes downstream before the completion does.
    VECTOR_LEAD_SECONDS = 0.25
    # A stimulation leaves in a chunk of its own if no input chunk has covered its date by then.
    MAX_STIMULATION_DELAY_SECONDS = 1.0
    # In real time. Fast-forwarded vectors form large blocks, and live ones leave at once.
    FLUSH_INTERVAL_SECONDS = 0.05
    # The kernel's names that the scripting box's table lacks, after "OVTK_StimulationId_".
    EXTRA_CODES = (
        *((f"Button{number}_Pressed", 0x8010 + 2 * number) for number in range(1, 5)),
        *((f"Button{number}_Released", 0x8011 + 2 * number) for number in range(1, 5)),
        ("TrainCompleted", 0x8207),
        ("Reset", 0x8208),
        ("ThresholdPassed_Positive", 0x8209),
        ("ThresholdPassed_Negative", 0x8210),
        ("NoArtifact", 0x8301),
        ("Artifact", 0x8302),
    )

    def __init__(self):
        OVBox.__init__(self)
        self.connection = None
        self.port = None
        self.has_started = False
        self.is_aborted = False
        self.error_message = None  # of the last trigger, if it failed
        self.row_struct = None
        self.emitted_classes = set()
        self.gap_start_times = {}  # by class number
        self.next_flush_time = 0.0
        self.connect_deadline = monotonic() + OutlierboxConnection.CONNECT_TIMEOUT_SECONDS
        self.silence_start_time = None
        self.input_chunks = []  # of stimulations, which the output has yet to mirror
        self.pending_stimulations = []
        self.hold_until = 0.0
        self.output_end_time = 0.0

    def initialize(self):
        try:
            self.read_settings()
            for ports in self.input, self.output:
                ports[:] = [OutlierboxPort() for _ in ports]
            self.numbered_inputs = list(enumerate(self.input))
            # OpenViBE initializes all boxes of a scenario before it plays any of them.
            peers = [other for other in outlierbox_boxes if not other.has_started]
            self.scenario_boxes = peers[0].scenario_boxes if peers else []
            self.scenario_boxes.append(self)
            outlierbox_boxes.append(self)
            connection_class = OutlierboxGate if self.is_online else OutlierboxBatches
            self.connection = connection_class(self.port, self.timeout, len(self.input) > 2)
            if self.is_online:
                self.connection.require_gate()
            self.output[0].append(OVStimulationHeader(0.0, 0.0))
        except Exception as error:
            self.abort_scenario(error)

    def process(self):
        if self.is_aborted:
            return
        self.has_started = True
        try:
            if not self.is_online and monotonic() >= self.next_flush_time:
                self.flush_vectors()
            for index, port in self.numbered_inputs:
                while port:
                    self.silence_start_time = None
                    if index:
                        self.handle_features(index, port.pop())
                    else:
                        self.handle_stimulations(port.pop())
            if self.input_chunks or self.pending_stimulations:
                self.emit_stimulations()
            if self.error_message:
                self.require_input()
        except Exception as error:
            self.abort_scenario(error)

    def uninitialize(self):
        if self in outlierbox_boxes:
            outlierbox_boxes.remove(self)
        if self.connection:
            if not self.is_online:
                self.connection.flush()
            self.connection.close()

    def abort_scenario(self, error):
        """Make OpenViBE log an error and stop the player.

        The scripting box logs an exception as information and plays on, but it fails on an output
        item that is not a chunk.
        """
        print(f"outlierbox: ERROR: {error}. Stopping the scenario.")
        self.is_aborted = True
        for port in self.output:
            port.append(None)

    def require_input(self):
        """After a failed trigger, raise once no further trigger can be expected."""
        if self.silence_start_time is None:
            self.silence_start_time = self.getCurrentTime()
        elif self.getCurrentTime() > self.silence_start_time + self.timeout:
            raise ConnectionError(f"the input has ended, and {self.error_message}")

    def read_settings(self):
        expected_types = ["Stimulations"] + ["StreamedMatrix"] * max(len(self.input) - 1, 1)
        for ports in self.input, self.output:
            if [port.type() for port in ports] != expected_types:
                raise ValueError(
                    "inputs and outputs must both be Stimulations, then a Streamed matrix per class"
                )
        mode = self.setting.get("Mode", "training").strip().lower()
        if mode not in ("training", "online"):
            raise ValueError(f"Mode must be training or online, got {mode!r}")
        self.is_online = mode == "online"
        self.codes = {f"OVTK_StimulationId_{name}": code for name, code in self.EXTRA_CODES}
        self.codes.update(OpenViBE_stimulation)
        self.trigger = self.parse_setting(
            "Start trigger",
            "OVTK_StimulationId_Train",
            lambda text: self.codes[text] if text in self.codes else int(text, 0),
            "a stimulation's name or decimal code",
        )
        self.timeout = self.parse_setting("Timeout (s)", "15", float, "a number")
        self.port = self.parse_setting("Port", "5560", int, "an integer")
        if not (self.timeout > 0 and 0 < self.port < 65532):
            raise ValueError("Timeout (s) must be greater than 0, and Port from 1 to 65531")
        if any(abs(self.port - other.port) < 5 for other in outlierbox_boxes):
            raise ValueError(
                f"another scripting box uses port {self.port}. Give one box an input per class, "
                "or give each its own outlierbox serve, at least 5 ports apart"
            )

    def parse_setting(self, name, default, parse, description):
        text = self.setting.get(name, default).strip()
        try:
            return parse(text)
        except ValueError:
            raise ValueError(f"{name} must be {description}, got {text!r}") from None

    def handle_features(self, class_number, chunk):
        if isinstance(chunk, OVStreamedMatrixBuffer):
            row = self.row_struct.pack(*chunk[:])  # a plain list unpacks faster than a subclass
            vector = (class_number, chunk.startTime, chunk.endTime, row)
            if self.is_online:
                self.gate_vector(vector)
            else:
                self.connection.vectors.append(vector)
            return
        if isinstance(chunk, OVStreamedMatrixHeader):
            width = chunk.getBufferElementCount()
            self.row_struct = self.row_struct or struct.Struct(f"<{width}d")
            if self.row_struct.size != 8 * width:
                raise ValueError(
                    f"class {class_number} has {width} features, "
                    f"but another has {self.row_struct.size // 8}"
                )
        self.output[class_number].append(chunk)

    def handle_stimulations(self, chunk):
        if isinstance(chunk, OVStimulationSet):
            for stimulation in chunk:
                if stimulation.identifier == self.trigger and not self.is_online:
                    self.handle_trigger(stimulation.date)
        elif isinstance(chunk, OVStimulationHeader):
            return
        elif self.error_message:
            raise ConnectionError(f"the stimulations have ended, and {self.error_message}")
        self.input_chunks.append(chunk)

    def gate_vector(self, vector):
        """A passed vector also spans the drops before it, or OpenViBE warns of a gap in time."""
        class_number, start_time, end_time, _ = vector
        values = self.connection.filter_vector(vector)
        start_time = self.gap_start_times.pop(class_number, start_time)
        if values is None:
            self.gap_start_times[class_number] = start_time
            code = self.codes["OVTK_StimulationId_Artifact"]
            self.pending_stimulations.append(OVStimulation(code, end_time, 0.0))
        else:
            self.output[class_number].append(OVStreamedMatrixBuffer(start_time, end_time, values))

    def flush_vectors(self):
        self.next_flush_time = monotonic() + self.FLUSH_INTERVAL_SECONDS
        self.connection.flush()
        if self.connection.was_reset:
            # A class on another port would otherwise keep the abandoned calibration's vectors.
            for other in self.list_peers():
                other.connection.was_reset = True
                other.restart_session()
        if self.connect_deadline and monotonic() > self.connect_deadline:
            self.connect_deadline = None
            if not (self.error_message or self.connection.is_connected()):
                print(f"outlierbox: no box answers yet. Start: outlierbox serve --port {self.port}")

    def restart_session(self):
        """Resend the unpruned vectors, as the box may have restarted. A reset discards them."""
        previous = self.connection
        vectors = previous.vectors[previous.pruned_count :]
        if previous.was_reset:
            print(f"outlierbox: reset. The {len(vectors)} vectors so far are not passed on.")
            vectors = []
        previous.close()
        self.connection = OutlierboxBatches(self.port, self.timeout, previous.is_labelled, vectors)

    def handle_trigger(self, date):
        """The player waits for this, so that fast-forwarding cannot skip the response."""
        self.flush_vectors()
        try:
            completion, kept = self.prune_with_retry()
            self.require_all_classes(kept)
        except (ConnectionError, ValueError) as error:
            self.restart_session()
            self.error_message = f"nothing was passed on: {error}"
            print(
                f"outlierbox: ERROR: {self.error_message}. "
                f"The next trigger tries these {len(self.connection.vectors)} vectors again."
            )
            return
        self.error_message = None
        self.connection.pruned_count = len(self.connection.vectors)
        for (class_number, start_time, end_time, _), values in kept:
            self.output[class_number].append(OVStreamedMatrixBuffer(start_time, end_time, values))
        self.hold_until = self.getCurrentTime() + self.VECTOR_LEAD_SECONDS
        completion_date = date + self.COMPLETION_DELAY_SECONDS
        self.pending_stimulations.append(OVStimulation(self.trigger, completion_date, 0.0))
        counts = f"kept {len(kept)} of {completion['received']} vectors."
        print("outlierbox:", counts, completion.get("warning") or "")

    def prune_with_retry(self):
        try:
            return self.connection.prune()
        except ConnectionRefusedError:
            raise
        except ConnectionError:
            self.restart_session()
            return self.connection.prune()

    def require_all_classes(self, kept):
        """Raise if a class would reach the trainer empty, since it accepts that silently."""
        classes = self.emitted_classes | {vector[0] for vector, _ in kept}
        missing_classes = set(range(1, len(self.input))) - classes
        if classes and missing_classes:
            raise ValueError(f"class {min(missing_classes)} has no kept vector")
        self.emitted_classes = classes

    def list_peers(self):
        """Return the scenario's boxes, including this one, that train at the same trigger."""
        return [
            other
            for other in self.scenario_boxes
            if other.trigger == self.trigger and not other.is_online
        ]

    def find_scenario_error(self):
        """With a scripting box per class, one's completion must not train without the others."""
        peers = self.list_peers()
        if not self.emitted_classes and any(other.emitted_classes for other in peers):
            self.error_message = f"the class on port {self.port} has no kept vector"
        return next((other.error_message for other in peers if other.error_message), None)

    def emit_stimulations(self):
        """Send one chunk for each input chunk, as the Outlier removal box does."""
        pending = self.pending_stimulations
        error_message = pending and not self.is_online and self.find_scenario_error()
        now = self.getCurrentTime()
        if now < self.hold_until:  # meanwhile, the other boxes handle the same trigger
            return
        if error_message:
            print(f"outlierbox: ERROR: the trigger is held back, because {error_message}.")
            pending.clear()
        for chunk in self.input_chunks:
            if isinstance(chunk, OVStimulationSet):
                self.emit_stimulation_set(chunk.endTime)
                continue
            if pending:
                self.emit_stimulation_set(max(now, pending[-1].date + self.VECTOR_LEAD_SECONDS))
            end_time = max(chunk.endTime, self.output_end_time)
            self.output[0].append(OVStimulationEnd(end_time, end_time))
        self.input_chunks = []
        if pending and now > pending[0].date + self.MAX_STIMULATION_DELAY_SECONDS:
            self.emit_stimulation_set(now)

    def emit_stimulation_set(self, end_time):
        """Send the chunk up to `end_time`, with the pending stimulations dated before that."""
        pending = self.pending_stimulations
        if end_time <= self.output_end_time and not (pending and pending[0].date < end_time):
            return
        chunk = OVStimulationSet(self.output_end_time, max(end_time, self.output_end_time))
        while pending and pending[0].date < end_time:
            chunk.append(pending.pop(0))
        self.output[0].append(chunk)
        self.output_end_time = chunk.endTime


box = OutlierboxBox()
