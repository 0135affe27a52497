import ast
import json
import runpy
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.formats.openvibe import read_features, read_stimulations
from outlierbox.stream.protocol.stimulations import STIMULATION_CODES
from tests.support import scripting_box as openvibe
from tests.support.boxes import FEATURES_IN, RawZmqClient, find_free_port, wait_until
from tests.support.scripting_box import Player, PlayerError

TRAIN = 0x8201
ARTIFACT = 0x8302
LEFT = 0x301
SHORT_TIMEOUT = {"Timeout (s)": 0.05}
X = np.random.default_rng(0).normal(size=(300, 3))
X[7, 1] = np.nan


def make_chunks(values):
    """Return a header, and one buffer of a second per row."""
    column_count = values.shape[1]
    return [
        openvibe.OVStreamedMatrixHeader(0, 0, [column_count], [""] * column_count),
        *(
            openvibe.OVStreamedMatrixBuffer(index, index + 1, row)
            for index, row in enumerate(values.tolist())
        ),
    ]


def compute_kept_rows(values):
    return values[ob.prune(values).keep].tolist()


def get_vectors(player, class_number=1):
    return [chunk for chunk in player.outputs[class_number] if isinstance(chunk, list)]


def get_times(chunks):
    return [(chunk.startTime, chunk.endTime) for chunk in chunks]


def get_stimulations(player):
    return [
        (stimulation.identifier, stimulation.date)
        for chunk in player.outputs[0]
        if isinstance(chunk, list)
        for stimulation in chunk
    ]


def play_batch(player, *values_by_class):
    """Deliver the vectors, then the trigger, then a second in which the completion is due."""
    player.run_tick([], *map(make_chunks, values_by_class))
    player.run_tick([TRAIN])
    player.run_tick(seconds=1)


def wait_until_buffered(player, operator, row_count):
    wait_until(lambda: player.run_tick() or operator.get_status()["buffered"] == row_count)


def parse_logged_chunk(fields):
    """Return the input index and the chunk of an entry in the real scripting box's call log."""
    input_index = fields.pop("input")
    chunk_class = getattr(openvibe, fields.pop("type"))
    items = fields.pop("items", None)
    if chunk_class is openvibe.OVStreamedMatrixBuffer:
        return input_index, chunk_class(**fields, bufferElements=items)
    chunk = chunk_class(**fields)
    for item in items or []:
        chunk.append(openvibe.OVStimulation(**item))
    return input_index, chunk


def test_recorded_calls_give_output_of_original_box(shared):
    directory = shared / "openvibe/player"
    _, *calls, _ = map(json.loads, (directory / "small-calls.jsonl").read_text().splitlines())
    input_stimulation_chunks = []
    with ob.Box(port=0, rule=ob.Quantile(0.1, 0.9)) as box, Player(Port=box.port) as player:
        for call in calls:
            input_index, chunk = None, None
            if call["chunks"]:
                [(input_index, chunk)] = map(parse_logged_chunk, call["chunks"])
            if input_index == 0:
                input_stimulation_chunks.append(chunk)
            player.call_process(call["time"], input_index, chunk)

    expected = read_features(directory / "small-kept-by-box.ov")
    assert get_vectors(player) == expected["C3", "C4"].to_numpy().tolist()
    assert get_times(get_vectors(player)) == expected["Time", "End Time"].rows()
    [completion] = read_stimulations(directory / "small-kept-by-box.ov")
    assert get_stimulations(player) == [(completion.code, completion.date)]
    assert get_times(player.outputs[0]) == get_times(input_stimulation_chunks)
    assert isinstance(player.outputs[0][-1], openvibe.OVStimulationEnd)
    assert isinstance(player.outputs[1][-1], openvibe.OVStreamedMatrixEnd)


def test_completion_is_dated_from_trigger_and_follows_vectors(box_port):
    with Player(Port=box_port) as player:
        player.run_tick([LEFT], make_chunks(X), seconds=1)
        assert get_vectors(player) == []
        # This chunk covers the completion's date. Its vectors miss the trigger.
        player.run_tick([TRAIN], make_chunks(X[:200] + 5)[1:], seconds=1)
        assert (get_vectors(player), get_stimulations(player)) == (compute_kept_rows(X), [])
        rows = np.flatnonzero(ob.prune(X).keep)
        assert get_times(get_vectors(player)) == [(index, index + 1) for index in rows]

        player.outputs[1].clear()
        player.run_tick([TRAIN], seconds=1)
        player.run_tick([TRAIN], seconds=1)
        player.run_tick(seconds=1)
    assert get_vectors(player) == compute_kept_rows(X[:200] + 5)
    assert get_stimulations(player) == [(TRAIN, 1.5), (TRAIN, 2.5), (TRAIN, 3.5)]
    assert isinstance(player.outputs[0][0], openvibe.OVStimulationHeader)
    assert get_times(player.outputs[0][1:]) == [(index, index + 1) for index in range(5)]


@pytest.mark.parametrize("has_end_chunk", [False, True])
def test_completion_is_sent_after_input_ends(box_port, has_end_chunk):
    with Player(Port=box_port) as player:
        player.run_tick([], make_chunks(X), seconds=1)
        player.run_tick([TRAIN], seconds=0.125)
        if has_end_chunk:
            player.call_process(1.125, 0, openvibe.OVStimulationEnd(1.125, 1.125))
        assert get_stimulations(player) == []
        player.call_process(3)
    assert get_stimulations(player) == [(TRAIN, 1.5)]
    assert isinstance(player.outputs[0][-1], openvibe.OVStimulationEnd) == has_end_chunk


def test_each_class_is_pruned_to_its_own_output():
    with (
        ob.Box(port=0, per_class=True) as box,
        Player(scenario="two-classes.xml", Port=box.port) as player,
    ):
        play_batch(player, X, X[:200] + 5)
    assert get_vectors(player, 1) == compute_kept_rows(X)
    assert get_vectors(player, 2) == compute_kept_rows(X[:200] + 5)
    assert len(get_stimulations(player)) == 1


def test_empty_class_blocks_all_classes_until_it_has_vectors(capsys):
    with (
        ob.Box(port=0, per_class=True) as box,
        Player(scenario="two-classes.xml", Port=box.port) as player,
    ):
        play_batch(player, X, X[:0])
        assert (get_vectors(player), get_stimulations(player)) == ([], [])
        assert "class 2 has no kept vector" in capsys.readouterr().out
        play_batch(player, X[:0], X + 5)
    assert get_vectors(player, 1) == compute_kept_rows(X)
    assert len(get_stimulations(player)) == 1


def test_classes_of_different_width_stop_scenario(box_port, capsys):
    with Player(scenario="two-classes.xml", Port=box_port) as player, pytest.raises(PlayerError):
        play_batch(player, X, X[:, :2])
    assert "class 2 has 2 features, but another has 3" in capsys.readouterr().out


def test_failed_box_blocks_completions_of_its_scenario_only(box_port):
    script_globals = openvibe.make_script_globals()
    missing_port = find_free_port()
    with (
        Player(script_globals, Port=box_port) as left,
        Player(script_globals, Port=missing_port, **SHORT_TIMEOUT) as right,
    ):

        def play_trigger():
            for codes, seconds in ([TRAIN], 0.125), ([], 1):
                left.run_tick(codes, seconds=seconds)
                right.run_tick(codes, seconds=seconds / 100)  # within its timeout

        left.run_tick([], make_chunks(X))
        right.run_tick([], make_chunks(X + 5))
        play_trigger()
        assert get_stimulations(left) == []

        with ob.Box(port=0) as box, Player(script_globals, Port=box.port) as other_scenario:
            play_batch(other_scenario, X)
        assert len(get_stimulations(other_scenario)) == 1

        right.box.connection.timeout = 30
        with ob.Box(port=missing_port):
            play_trigger()
    assert get_vectors(left) == compute_kept_rows(X)
    assert get_vectors(right) == compute_kept_rows(X + 5)
    assert len(get_stimulations(left)) == 1


@pytest.mark.parametrize("row_counts", [(300, 0), (0, 300)])
def test_box_without_vectors_blocks_completion_of_other_class(box_port, row_counts):
    script_globals = openvibe.make_script_globals()
    with (
        ob.Box(port=0) as second_box,
        Player(script_globals, Port=box_port) as left,
        Player(script_globals, Port=second_box.port) as right,
    ):
        for player, row_count in zip((left, right), row_counts, strict=True):
            player.run_tick([], make_chunks(X[:row_count]))
        for codes in [TRAIN], [], []:
            left.run_tick(codes, seconds=1)
            right.run_tick(codes, seconds=1)
    assert get_stimulations(left) == get_stimulations(right) == []


@pytest.mark.parametrize("end_chunk", [None, openvibe.OVStimulationEnd(1, 1)])
def test_failed_trigger_is_error_when_input_ends(end_chunk, capsys):
    port = find_free_port()
    with Player(Port=port, **SHORT_TIMEOUT) as player:
        player.run_tick([], make_chunks(X))
        player.run_tick([TRAIN])
        with pytest.raises(PlayerError):
            player.call_process(1, 0, end_chunk)
    assert (get_vectors(player), get_stimulations(player)) == ([], [])
    assert f"outlierbox serve --port {port} is not running" in capsys.readouterr().out


def test_earlier_sessions_are_not_in_output(box_port):
    script_globals = openvibe.make_script_globals()
    with ob.Sender(port=box_port, session="earlier") as sender:
        sender.send(X[:100] + 200)
        sender.trigger()
    with RawZmqClient(box_port) as other_client:
        other_client.send_vectors(X[:100] + 100)
        other_client.send_trigger(FEATURES_IN)
        wait_until(lambda: other_client.get_status()["batches"] == 2)
        with Player(script_globals, Port=box_port) as stopped_player:
            stopped_player.run_tick([], make_chunks(X[:50] + 50))
            wait_until_buffered(stopped_player, other_client, 50)
        with Player(script_globals, Port=box_port) as player:
            play_batch(player, X)
    assert get_vectors(player) == compute_kept_rows(X)


@pytest.mark.parametrize("accumulate", [False, True])
def test_reset_discards_buffered_vectors(accumulate, capsys):
    with (
        ob.Box(port=0, accumulate=accumulate) as box,
        RawZmqClient(box.port) as operator,
        Player(Port=box.port) as player,
    ):
        player.run_tick([], make_chunks(X[:100] + 100))
        wait_until_buffered(player, operator, 100)
        operator[FEATURES_IN].send_json({"type": "reset"})
        wait_until(lambda: player.run_tick() or "The 100 vectors so far" in capsys.readouterr().out)
        play_batch(player, X)
    assert get_vectors(player) == compute_kept_rows(X)


def test_reset_of_one_box_discards_vectors_of_all_classes(box_port, capsys):
    script_globals = openvibe.make_script_globals()
    with (
        ob.Box(port=0) as second_box,
        RawZmqClient(box_port) as operator,
        Player(script_globals, Port=box_port) as left,
        Player(script_globals, Port=second_box.port) as right,
    ):
        for player in left, right:
            player.run_tick([], make_chunks(X[:100] + 100))
        wait_until_buffered(left, operator, 100)
        operator[FEATURES_IN].send_json({"type": "reset"})
        wait_until(lambda: left.run_tick() or "The 100 vectors so far" in capsys.readouterr().out)
        for player in left, right:
            play_batch(player, X)
    assert get_vectors(left) == get_vectors(right) == compute_kept_rows(X)


def test_accumulated_batch_includes_earlier_vectors():
    with ob.Box(port=0, accumulate=True) as box, Player(Port=box.port) as player:
        play_batch(player, X[:100])
        play_batch(player, X[100:])
    assert get_vectors(player) == compute_kept_rows(X[:100]) + compute_kept_rows(X)


def test_rapid_triggers_lose_no_batch(box_port):
    with Player(Port=box_port) as player:
        for _ in range(20):
            play_batch(player, X[10:40])
    with RawZmqClient(box_port) as operator:
        assert operator.get_status()["batches"] == 20  # a retry would add one
    assert get_vectors(player) == 20 * compute_kept_rows(X[10:40])


def test_reset_between_plays_does_not_affect_second(box_port):
    script_globals = openvibe.make_script_globals()
    with RawZmqClient(box_port) as operator:
        with Player(script_globals, Port=box_port) as stopped_player:
            stopped_player.run_tick([], make_chunks(X[:50] + 50))
            wait_until_buffered(stopped_player, operator, 50)
        operator[FEATURES_IN].send_json({"type": "reset"})
        wait_until(lambda: operator.get_status()["buffered"] == 0)
        with Player(script_globals, Port=box_port) as player:
            player.run_tick([], make_chunks(X[:100]))
            wait_until_buffered(player, operator, 100)
            play_batch(player, X[100:])
    assert get_vectors(player) == compute_kept_rows(X)


def test_vectors_are_resent_after_box_restart():
    port = find_free_port()
    with Player(Port=port) as player:
        with ob.Box(port=port), RawZmqClient(port) as operator:
            player.run_tick([], make_chunks(X[:100]))
            wait_until_buffered(player, operator, 100)
        with ob.Box(port=port):
            play_batch(player, X[100:])
    assert get_vectors(player) == compute_kept_rows(X)


def test_online_mode_filters_by_limits_of_training_scenario():
    with ob.Box(port=0, then_gate=True, per_class=True) as box:
        with Player(scenario="two-classes.xml", Port=box.port) as training:
            play_batch(training, X, X + 20)
        with Player(scenario="online.xml", Port=box.port) as player:
            live_values = np.array([[0.5] * 3, [500] * 3, [np.nan] * 3, [20] * 3])
            player.run_tick([TRAIN], make_chunks(live_values), seconds=4)
            player.run_tick()
    assert get_vectors(player) == [[0.5] * 3, [20] * 3]
    assert get_times(get_vectors(player)) == [(0, 1), (1, 4)]
    assert get_stimulations(player) == [(ARTIFACT, 2), (ARTIFACT, 3)]


def test_second_trigger_calibrates_gate_again_without_timeout():
    with ob.Box(port=0, rule="quantile", then_gate=True) as box, RawZmqClient(box.port) as operator:
        with Player(Port=box.port) as player:
            play_batch(player, X[:100])
            play_batch(player, X[100:])
        assert operator.get_status()["last_error"] is None
    assert get_vectors(player) == compute_kept_rows(X[:100]) + compute_kept_rows(X[100:])


def test_training_mode_reports_fixed_gate(capsys):
    with ob.Box(port=0, gate=ob.prune(X).bounds) as box, Player(Port=box.port) as player:
        play_batch(player, X)
    assert (get_vectors(player), get_stimulations(player)) == ([], [])
    assert "was started with --gate" in capsys.readouterr().out


def test_repaired_values_reach_trainer_and_online_classifier():
    values = X[10:].copy()
    values[0] *= 500
    expected = ob.prune(values, "repair").get_values().tolist()
    with ob.Box(port=0, rule="repair", then_gate=True) as box:
        with Player(Port=box.port) as training:
            play_batch(training, values)
        with Player(scenario="online.xml", Port=box.port) as online:
            online.run_tick([], make_chunks(values[:5]))
    assert expected[0] != values[0].tolist()
    assert get_vectors(training) == expected
    np.testing.assert_allclose(get_vectors(online), expected[:5])


def test_online_mode_without_gate_stops_scenario(box_port, capsys):
    with Player(scenario="online.xml", Port=box_port) as player, pytest.raises(PlayerError):
        player.run_tick([], make_chunks(X))
    assert "--gate BOUNDS" in capsys.readouterr().out


def test_online_mode_passes_nothing_after_box_stops():
    with ob.Box(port=0, gate=ob.prune(X, "auto").bounds) as box:
        player = Player(scenario="online.xml", Port=box.port)
    player.box.connection.timeout = 0.05
    with player, pytest.raises(PlayerError):
        player.run_tick([], make_chunks(X))
    assert get_vectors(player) == []


@pytest.mark.parametrize("name", ["Number_00", "TrainCompleted", "Button3_Released"])
def test_trigger_name_is_resolved(box_port, name):
    name = f"OVTK_StimulationId_{name}"
    with Player(Port=box_port, **{"Start trigger": name}) as player:
        player.run_tick([STIMULATION_CODES[name]])
        player.run_tick(seconds=1)
    assert get_stimulations(player) == [(STIMULATION_CODES[name], 0.5)]
    assert player.box.codes.items() <= STIMULATION_CODES.items()


@pytest.mark.parametrize(
    ("name", "value"), [("Start trigger", "Go"), ("Port", "0"), ("Mode", "live")]
)
def test_invalid_setting_stops_scenario(name, value, capsys):
    with Player(**{"Port": find_free_port(), name: value}) as player, pytest.raises(PlayerError):
        player.run_tick()
    assert name in capsys.readouterr().out


def test_two_scripts_cannot_share_port(box_port, capsys):
    script_globals = openvibe.make_script_globals()
    with (
        Player(script_globals, Port=box_port),
        Player(script_globals, Port=box_port) as second,
        pytest.raises(PlayerError),
    ):
        second.run_tick()
    assert "its own outlierbox serve" in capsys.readouterr().out


def test_example_scenarios_read_generated_files(tmp_path):
    runpy.run_path(openvibe.EXAMPLE_DIRECTORY / "make_features.py")["write_example_files"](tmp_path)
    names = {
        setting.findtext("Value").removeprefix("${Player_ScenarioDirectory}/")
        for path in openvibe.EXAMPLE_DIRECTORY.glob("*.xml")
        for setting in ElementTree.parse(path).iterfind(
            "Boxes/Box[Name='Generic stream reader']//Setting"
        )
    }
    assert names == {"left.ov", "right.ov", "features.ov"}
    for name in names:
        [trigger] = read_stimulations(tmp_path / name)
        assert trigger == (TRAIN, read_features(tmp_path / name)["End Time"].max() + 1, 0)


def test_script_needs_only_pyzmq_and_python_3_7():
    script = ast.parse(
        (openvibe.EXAMPLE_DIRECTORY / "outlier_removal.py").read_text(), feature_version=(3, 7)
    )
    modules = {
        node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
        for node in ast.walk(script)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert modules - sys.stdlib_module_names == {"zmq"}
