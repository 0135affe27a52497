"""The wire format of release 0.2.0, which wrote every file in data/wire."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

from outlierbox.stream.protocol import codec, control, messages
from outlierbox.stream.protocol.identifiers import ClientRole, make_routing_id
from outlierbox.stream.protocol.limits import MessageLimits

DATA_DIRECTORY = Path(__file__).parent / "data" / "wire"
LIMITS = MessageLimits()
VALUES = [[0.5, -1.25, 3.0], [4.0, np.inf, -6.5]]
SENDER_ID, SEQUENCE = 0x0102030405060708, 0x1112131415161718

COMPLETION = messages.Completion(
    "OVTK_StimulationId_Beep", 33282, 3, 20, 9, "few kept", "S01", "2025-03-07T10:42:17.250+01:00"
)
DROP = messages.Drop("OVTK_StimulationId_Artifact", 33538, 41, "Fp1 is NaN", 12.5, "left", 7)
SENDER_STATE = control.SenderState(11, True, 12, "too wide", "aside.npz", "other.npz", "S01")
# Every field has a value other than its default, so that every key is on the wire.
JSON_MESSAGES = {
    "trigger": messages.Trigger(20, 12.5, "aside.npz", "S01"),
    "stimulation": messages.Stimulation(20, 12.5, "aside.npz", "S01", "OVTK_GDF_Left", 769),
    "reset": messages.Reset(),
    "completion": COMPLETION,
    "error": messages.Error("too wide"),
    "set aside": messages.SetAside("reset", 70, "aside.npz", "S01", True),
    "alarm": messages.AlarmNotice("C3 is flat", "flat", "C3", 12.5, True),
    "drop": DROP,
    "status": control.StatusRequest(),
    "peek": control.Peek(1, 2, 3),
    "resend": control.ResendRequest(2),
    "ask": control.AckRequest(1),
    "goodbye": control.SenderDisconnect(1, True),
    "fetch": control.FetchBatch(1, 2, 3, 4, "S01", 0.5, 6),
    "follow": control.FetchGated(1, 0.25),
    "leave": control.ReceiverDisconnect(1, 2, 3),
    "receipt": control.Acknowledgement(1, SENDER_STATE),
    "stalled": control.InputStalled(1, "disk full", True),
    "hello": control.ConnectAck(1),
    "passed over": control.BatchesExpired(1, [2, 3], "not taken"),
    "part": control.BatchChunk(1, 2, COMPLETION, 4, 8, True),
    "no batch": control.FetchTimeout(1),
    "passed": control.GatedReply(1, 42, [DROP]),
    "peeked": control.PeekReply(1, 2, 3, 4, {"received": 5}),
    "refusal": control.Rejection(1, "two consumers", True, 2),
    "left": control.DisconnectAck(1),
    "resent": control.ResendAck("on offer again"),
}


def read_frame(name):
    return (DATA_DIRECTORY / name).read_bytes()


def read_json_message(name):
    return json.loads(read_frame("messages.json"))[name]


def make_full_vectors():
    """Return float32 vectors with every optional part of a binary message."""
    vectors = messages.Vectors.from_array(
        np.float32(VALUES), [12.5, np.nan], ["rêve", None], [7, -8]
    )
    vectors.index = np.array([4, 9], "<i8").tobytes()
    vectors.batch_number = 3
    vectors.session = "S01"
    return vectors


def encode_frames():
    full_frame = codec.encode_binary(make_full_vectors())
    codec.write_sequence_header(full_frame, SENDER_ID, SEQUENCE, True)
    trigger_frame = codec.encode_binary(JSON_MESSAGES["trigger"])
    codec.write_sequence_header(trigger_frame, SENDER_ID, SEQUENCE, False)
    return {
        "float32_all_flags.bin": full_frame,
        "float64_no_flags.bin": codec.encode_binary(messages.Vectors.from_array(np.array(VALUES))),
        "trigger.bin": trigger_frame,
        "kept_vectors.jsonl": b"\n".join(codec.encode_json_rows(make_full_vectors())),
    }


@pytest.mark.parametrize("name", JSON_MESSAGES)
def test_json_message_is_encoded_with_frozen_keys(name):
    assert json.loads(codec.encode_json(JSON_MESSAGES[name])) == read_json_message(name)


@pytest.mark.parametrize("name", JSON_MESSAGES)
def test_frozen_json_message_is_decoded(name):
    expected = JSON_MESSAGES[name]
    assert msgspec.convert(read_json_message(name), type(expected)) == expected


@pytest.mark.parametrize(
    "name", ["float32_all_flags.bin", "float64_no_flags.bin", "trigger.bin", "kept_vectors.jsonl"]
)
def test_encoded_frame_equals_frozen_bytes(name):
    assert encode_frames()[name] == read_frame(name)


def test_frozen_frame_with_all_flags_is_decoded():
    frame = read_frame("float32_all_flags.bin")
    ((vectors, sender_id, sequence),) = codec.decode_frames([frame], LIMITS)
    assert (sender_id, sequence) == (SENDER_ID, SEQUENCE)
    np.testing.assert_array_equal(vectors.to_array(), np.float32(VALUES), strict=True)
    assert vectors.get_row_metadata() == ([12.5, None], ["rêve", None], [7, -8])
    assert np.frombuffer(vectors.index, "<i8").tolist() == [4, 9]
    assert vectors.batch_number == 3
    assert vectors.session == "S01"
    assert vectors.is_late


def test_frozen_frame_without_flags_is_decoded():
    vectors = codec.decode_frame(read_frame("float64_no_flags.bin"), LIMITS)
    assert vectors == messages.Vectors.from_array(np.array(VALUES))


def test_frozen_binary_trigger_is_decoded():
    ((trigger, sender_id, sequence),) = codec.decode_frames([read_frame("trigger.bin")], LIMITS)
    assert (sender_id, sequence) == (SENDER_ID, SEQUENCE)
    assert isinstance(trigger, messages.Trigger)
    assert msgspec.structs.astuple(trigger) == (20, 12.5, "aside.npz", "S01")


@pytest.mark.parametrize("extra_fields", [{}, {"unknown": 1}])
def test_documented_json_vector_is_decoded(extra_fields):
    fields = {"values": [0.3, 1.2], "time": 12.5, "label": "left", "group": 7, "session": "S01"}
    frame = json.dumps({"type": "features"} | fields | extra_fields).encode()
    ((vectors, _, _),) = codec.decode_frames([frame], LIMITS)
    assert vectors.to_array().tolist() == [[0.3, 1.2]]
    assert vectors.get_row_metadata() == ([12.5], ["left"], [7])
    assert vectors.session == "S01"


def test_routing_ids_are_unchanged():
    assert make_routing_id(ClientRole.SENDER, SENDER_ID) == b"S\1\2\3\4\5\6\7\x08"
    assert make_routing_id(ClientRole.RECEIVER, SENDER_ID) == b"R\1\2\3\4\5\6\7\x08"
