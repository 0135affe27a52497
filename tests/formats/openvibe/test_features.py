import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from polars.testing import assert_frame_equal

import outlierbox as ob
from outlierbox.formats.openvibe import (
    is_feature_file,
    read_features,
    read_stimulations,
    write_features,
)
from outlierbox.formats.openvibe import node_ids as ids
from outlierbox.formats.openvibe.ebml import ChildNodes, encode_node, encode_varint, iter_nodes
from outlierbox.formats.tables import read_table
from tests.support.corruption import corrupt_bytes, fuzz_reader, read_or_reject
from tests.support.reference_data import find_files

CURRENT_CSV = """Time:2,End Time,C3,C4,Event Id,Event Date,Event Duration
0.0,1.0,1.5,2.25,768,0.25,0.0
1.0,2.0,0.5,-3.0,769:770,1.0:1.5,0.0:2.0
2.0,3.0,nan,inf,,,
3.0,4.0,4.0,5.0,33281,3.5,0.0
"""
LEGACY_CSV = """Time (s);C3;C4
5.0000000000e-01;1.5000000000e+00;2.0000000000e+00
1.0000000000e+00;2.5000000000e+00;-1.2500000000e+01
"""
EVENTS = [(768, 0.25, 0), (769, 1, 0), (770, 1.5, 2), (33281, 3.5, 0)]


@pytest.fixture
def write_csv(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "in.csv").write_bytes(text.encode(encoding))
        return tmp_path / "in.csv"

    return save


@pytest.fixture
def frame(write_csv):
    return read_features(write_csv(CURRENT_CSV))


@pytest.fixture
def reference_directory(shared):
    return shared / "openvibe/files/generated"


def test_current_layout_has_times_features_and_events(frame):
    assert frame.columns == [
        "Time",
        "End Time",
        "C3",
        "C4",
        *CURRENT_CSV.split("\n")[0].split(",")[4:],
    ]
    assert frame.row(1) == (1, 2, 0.5, -3, "769:770", "1.0:1.5", "0.0:2.0")
    assert np.isnan(frame["C3"][2])
    assert frame["C4"][2] == np.inf


def test_legacy_layout_has_only_start_times(write_csv):
    columns = read_features(write_csv(LEGACY_CSV.replace("e+00", "e+000"))).to_dict(as_series=False)
    assert columns == {"Time": [0.5, 1], "C3": [1.5, 2.5], "C4": [2, -12.5]}


@pytest.mark.parametrize("text", [CURRENT_CSV, LEGACY_CSV])
def test_csv_round_trip_is_byte_identical(write_csv, tmp_path, text):
    write_features(read_features(write_csv(text)), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CURRENT_CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (CURRENT_CSV.replace("\n", "\r"), "utf-8"),
        (CURRENT_CSV.replace(",", "\t"), "utf-16"),
        (CURRENT_CSV.replace(",", ";").replace(".", ","), "cp1252"),
        (CURRENT_CSV.replace(",", ", "), "utf-8"),
        (CURRENT_CSV.replace("\n", ",,\n"), "utf-8"),
        (CURRENT_CSV.replace("\n", "\n\n,,,,,,\n"), "utf-8"),
        (CURRENT_CSV.replace("Time", "TIME").replace("Event", "event"), "utf-8"),
        (
            "".join('"' + line.replace(",", '","') + '"\n' for line in CURRENT_CSV.splitlines()),
            "utf-8",
        ),
        (f"Séance 3,,,\n\n{CURRENT_CSV}", "cp1252"),
        (CURRENT_CSV.rstrip(), "utf-8"),
    ],
)
def test_csv_dialect_reads_the_same(frame, write_csv, text, encoding):
    assert is_feature_file(write_csv(text, encoding))
    assert_frame_equal(read_features(write_csv(text, encoding)), frame)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CURRENT_CSV.replace("-3.0", "oops"), "line 3, column C4: 'oops' is not a number"),
        (CURRENT_CSV.replace("\n", "\n\n").replace("-3.0", ""), "line 5, column C4: .* missing"),
        (CURRENT_CSV.replace("1.0:1.5", "1.0"), "line 3: each event needs"),
        (CURRENT_CSV.replace("Time:2", "Time:3"), "declares 3 features and names 2"),
        (CURRENT_CSV.replace("2.25", "2,25"), "do not fit"),
        (CURRENT_CSV + "4.0,5.0,6.0,7.1", "cut short"),
        (LEGACY_CSV[:-5], "cut short"),
        ("Time:2Hz,Epoch,C3\n0,0,1\n", "no feature vectors"),
        ("", "not OpenViBE's CSV"),
    ],
)
def test_invalid_csv_is_rejected_with_cause(write_csv, text, message):
    with pytest.raises(ValueError, match=f"in.csv: .*{message}"):
        read_features(write_csv(text))


def test_empty_and_repeated_labels_get_unique_names(write_csv):
    frame = read_features(write_csv("Time:4,End Time,,a,a,Time\n0,1,2,3,4,5\n"))
    assert frame.columns[2:] == ["Feature 1", "a", "a_2", "Time_2"]


@pytest.mark.parametrize("suffix", [".csv", ".ov"])
@given(keep=arrays(bool, 4).filter(np.any))
def test_discarding_rows_keeps_all_events(frame, tmp_path, suffix, keep):
    output_path = tmp_path / f"out{suffix}"
    write_features(frame, output_path, keep)
    assert read_stimulations(output_path) == EVENTS
    assert_frame_equal(read_features(output_path)[:, :4], frame.filter(keep)[:, :4])


def test_events_move_to_next_kept_row(frame, tmp_path):
    write_features(frame, tmp_path / "out.csv", [False, True, True, False])
    assert read_features(tmp_path / "out.csv")["Event Id"].to_list() == ["768:769:770", "33281"]


def test_events_without_rows_need_ov_file(frame, tmp_path):
    with pytest.raises(ValueError, match="no row is left"):
        write_features(frame, tmp_path / "out.csv", [False] * 4)
    assert not (tmp_path / "out.csv").exists()
    write_features(frame, tmp_path / "out.ov", [False] * 4)
    assert read_stimulations(tmp_path / "out.ov") == EVENTS
    assert read_features(tmp_path / "out.ov").shape == (0, 7)


@pytest.mark.parametrize("name", ["out.csv", "legacy.csv", "out.ov"])
@settings(max_examples=20)
@given(values=arrays(np.float64, st.tuples(st.integers(0, 4), st.integers(1, 4))))
def test_values_round_trip_exactly(tmp_path, name, values):
    frame = pl.DataFrame({f"f{index}": column for index, column in enumerate(values.T)})
    write_features(
        frame.with_columns(Time=pl.row_index()) if "legacy" in name else frame, tmp_path / name
    )
    reloaded = read_features(tmp_path / name)
    np.testing.assert_array_equal(reloaded[frame.columns].to_numpy(), values)
    assert reloaded["Time"].to_list() == list(range(len(values)))


def test_labels_are_sanitized(tmp_path):
    frame = pl.DataFrame({"C3-µ": [1], "C3.µ": [2], "=énergie,1": [3]})
    write_features(frame, tmp_path / "out.csv")
    assert read_features(tmp_path / "out.csv").columns[2:5] == ["C3__", "C3___2", "_energie_1"]


@pytest.mark.parametrize(
    ("columns", "keep", "message"),
    [
        ({"a": [1.0], "label": ["left"]}, None, "label is not"),
        ({"a": [1.0]}, [0], "one bool for each"),
        ({"Time": [-1.0], "a": [1.0]}, None, "times from 0"),
        ({"Time": ["noon"], "a": [1.0]}, None, "number of seconds"),
        ({"Time": [1.0]}, None, "no feature column"),
    ],
)
def test_failed_write_keeps_existing_file(tmp_path, columns, keep, message):
    (tmp_path / "out.ov").write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        write_features(pl.DataFrame(columns), tmp_path / "out.ov", keep)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_varint_encoding_matches_openvibe():
    assert encode_varint(0x0A45DFA3).hex() == "1a45dfa3"
    assert encode_varint(0xF59505AB3684C8D8).hex() == "0040f59505ab3684c8d8"
    assert [encode_varint(size).hex() for size in (0, 126, 127)] == ["80", "fe", "407f"]


@given(node_id=st.integers(0, 2**64 - 1), payload=st.binary(max_size=200))
def test_node_round_trip(node_id, payload):
    assert list(iter_nodes(memoryview(encode_node(node_id, payload)))) == [(node_id, payload)]


def test_chunks_are_sorted_and_outlast_trigger(frame, tmp_path):
    write_features(frame, tmp_path / "out.ov")
    nodes = iter_nodes(memoryview((tmp_path / "out.ov").read_bytes()))
    end_times = [
        ChildNodes(chunk).parse_integer(ids.END_TIME) / 2**32
        for node_id, chunk in nodes
        if node_id == ids.CHUNK
    ]
    assert end_times == sorted(end_times)
    assert end_times[:2] == [0, 0]
    assert end_times[-1] > 3.5 + 0.5


def test_ov_truncated_inside_node_is_rejected(frame, tmp_path):
    path = tmp_path / "out.ov"
    write_features(frame.head(1), path)
    original = path.read_bytes()
    edges = np.cumsum(
        [
            len(encode_node(node_id, payload))
            for node_id, payload in iter_nodes(memoryview(original))
        ]
    )
    for length in set(range(len(original))) - set(edges.tolist()):
        assert read_or_reject(read_features, path, original[:length]) is None


def test_flipped_bit_never_loses_data_silently(frame, tmp_path):
    path = tmp_path / "out.ov"
    write_features(frame.head(2), path)
    original = path.read_bytes()
    for offset in range(len(original)):
        data = original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :]
        reloaded = read_or_reject(read_features, path, data)
        if reloaded is not None:
            assert (len(reloaded), len(read_stimulations(path))) == (2, 3), offset


def test_unknown_node_and_missing_preamble_are_accepted(frame, tmp_path):
    path = tmp_path / "out.ov"
    write_features(frame, path)
    nodes = [
        encode_node(node_id, payload)
        for node_id, payload in iter_nodes(memoryview(path.read_bytes()))
    ]
    path.write_bytes(b"".join([nodes[1], encode_node(0x1234, b"data"), *nodes[2:]]))
    assert_frame_equal(read_features(path), frame)


@pytest.mark.parametrize("name", ["out.csv", "legacy.csv", "out.ov"])
def test_corrupt_file_never_crashes_reader(frame, tmp_path, name):
    def read_detected_features(path):
        is_detected = is_feature_file(path)
        features = read_features(path)
        assert is_detected or name != "out.ov"
        return features

    path = tmp_path / name
    write_features(frame["Time", "C3"] if "legacy" in name else frame, path)
    for features in fuzz_reader(read_detected_features, path, corrupt_bytes(path.read_bytes()), 80):
        assert features.columns[0] == "Time"


def test_other_tables_are_not_feature_files(write_csv, tmp_path):
    assert is_feature_file(write_csv(LEGACY_CSV))
    assert not is_feature_file(write_csv("Time (s),C3,label\n0.5,1.0,left\n"))
    assert not is_feature_file(write_csv("Time,End Time,C3\n0,1,2\n"))
    assert not is_feature_file(write_csv(LEGACY_CSV.replace("C4", "Sampling Rate")))
    assert not is_feature_file(tmp_path / "absent.csv")


@pytest.mark.parametrize("text", [CURRENT_CSV, LEGACY_CSV])
def test_file_with_label_column_is_ordinary_table(write_csv, text):
    assert is_feature_file(write_csv(f"A title\n{text}"))
    separator = "," if text is CURRENT_CSV else ";"
    labelled = text.replace("\n", f"{separator}left\n").replace("left", "label", 1)
    assert not is_feature_file(write_csv(labelled))
    assert read_table(write_csv(labelled)).names == ["C3", "C4"]


def test_detection_imports_no_heavy_library(frame, tmp_path):
    write_features(frame, tmp_path / "out.ov")
    script = (
        "import sys; from outlierbox.formats.openvibe import is_feature_file as test;"
        "print(test('in.csv'), test('out.ov'), {'polars', 'scipy', 'zmq'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.strip() == "True True set()"


@pytest.mark.parametrize(
    ("name", "row_count", "value_sum", "event_count"),
    [
        ("features-left.ov", 147, 714.8984443, 25),
        ("features-right.ov", 147, 710.2299846, 25),
        ("features-left-pruned.ov", 129, 624.3267721, 1),
        ("features-left.csv", 147, 714.8984443, 21),
        ("features-left-legacy.csv", 147, 714.8984443, 0),
    ],
)
def test_openvibe_reference_features_are_read(
    reference_directory, name, row_count, value_sum, event_count
):
    frame = read_features(reference_directory / name)
    values = frame["Feature 1", "Feature 2"].to_numpy()
    assert (len(values), values.sum()) == (row_count, pytest.approx(value_sum, abs=1e-6))
    codes = frame.get_column("Event Id", default=pl.Series([], dtype=pl.String)).drop_nulls()
    assert sum(len(cell.split(":")) for cell in codes) == event_count


def test_detection_matches_openvibe_reference_files(shared):
    for path in find_files(shared / "openvibe/files", "*/*"):
        assert is_feature_file(path) == path.name.startswith("features"), path


@pytest.mark.parametrize("name", ["stimulations.csv", "stimulations-legacy.csv", "signal.csv"])
def test_openvibe_reference_stimulations_are_read(reference_directory, name):
    events = read_stimulations(reference_directory / name)
    assert (len(events), events[0], events[-1]) == (25, (768, 1, 0), (33281, 46, 0))
    np.testing.assert_allclose(
        events, read_stimulations(reference_directory / "signal.ov"), atol=1e-9
    )


def test_pruned_chunks_match_openvibe_output(reference_directory, tmp_path):
    def read_feature_chunks(path):
        nodes = iter_nodes(memoryview(path.read_bytes()))
        chunks = [payload for node_id, payload in nodes if node_id == ids.CHUNK]
        return [
            bytes(chunk)
            for chunk in chunks
            if ChildNodes(chunk).parse_integer(ids.STREAM_INDEX) == 1
        ]

    frame = read_features(reference_directory / "features-left.ov")
    keep = ob.prune(frame["Feature 1", "Feature 2"], "quantile:0.02,0.95").keep
    output_path = tmp_path / "out.ov"
    write_features(frame, output_path, keep)
    reference_path = reference_directory / "features-left-pruned.ov"
    assert read_feature_chunks(output_path) == read_feature_chunks(reference_path)
    assert output_path.read_bytes()[:300] == reference_path.read_bytes()[:300]


@pytest.mark.parametrize(
    ("name", "keeps_last_row", "expects_warning"),
    [("kept.csv", False, True), ("kept.csv", True, False), ("kept.ov", False, False)],
)
def test_event_after_last_csv_row_is_warned_about(
    write_csv, tmp_path, caplog, name, keeps_last_row, expects_warning
):
    frame = read_features(write_csv(CURRENT_CSV))

    write_features(frame, tmp_path / name, [True, True, True, keeps_last_row])

    assert ("33281 at 3.5 s" in caplog.text and "an .ov file" in caplog.text) == expects_warning
    assert read_stimulations(tmp_path / name) == EVENTS
