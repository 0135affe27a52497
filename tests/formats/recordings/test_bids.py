import pytest

from outlierbox.formats.recordings import read_recording
from outlierbox.recording import MARKED_BAD, BadSpan
from tests.support.recording_files import EXPECTED_EVENTS, write_edf


@pytest.fixture
def eeg_path(tmp_path):
    (tmp_path / "dataset_description.json").write_text("{}")
    path = tmp_path / "sub-01" / "eeg" / "sub-01_task-move_run-1_eeg.edf"
    path.parent.mkdir(parents=True)
    write_edf(path)
    return path


def write_sidecar(eeg_path, suffix, *rows):
    path = eeg_path.with_name(eeg_path.name.replace("eeg.edf", f"{suffix}.tsv"))
    path.write_text("".join(row.replace(" ", "\t") + "\r\n" for row in rows), "utf-8-sig")


def test_events_are_named_by_trial_type_and_value(eeg_path):
    write_sidecar(
        eeg_path, "events", "onset duration trial_type value", "2 n/a left 1", "", "3 0 n/a 2.0"
    )

    added_events = set(read_recording(eeg_path).events) - set(EXPECTED_EVENTS)

    assert added_events == {(2, "left"), (2, "1"), (3, "2")}


def test_sidecar_replaces_events_of_the_same_name(eeg_path):
    write_sidecar(eeg_path, "events", "onset duration value", "0.75 0 769", "2 0 5")

    assert read_recording(eeg_path).events == [(0.75, "769"), (2, "5"), (3.5, "770")]


def test_values_that_name_other_trial_types_are_ignored(eeg_path):
    write_sidecar(eeg_path, "events", "onset duration trial_type value", "2 0 2 1", "3 0 3 2")

    assert set(read_recording(eeg_path).events) - set(EXPECTED_EVENTS) == {(2, "2"), (3, "3")}


def test_bad_trial_type_is_a_bad_span(eeg_path):
    write_sidecar(eeg_path, "events", "onset duration trial_type", "1 0.5 BAD_movement")

    assert read_recording(eeg_path).bad_spans == [BadSpan(1, 1.5, "BAD_movement")]


def test_channel_types_and_status_apply(eeg_path):
    write_edf(eeg_path, extra_labels=["E65", "Cz"])
    write_sidecar(
        eeg_path, "channels", "name type status", "C3 EEG bad", "E65 ECG good", "Cz EEG n/a"
    )

    recording = read_recording(eeg_path)

    assert recording.channels == ["C4", "Cz"]
    assert recording.left_out["C3"] == MARKED_BAD
    assert recording.left_out["E65"] == "other sensor"


def test_sidecar_is_inherited_from_the_dataset_root(eeg_path, tmp_path):
    (tmp_path / "task-move_channels.tsv").write_text("name\tstatus\nC3\tbad\n")
    (tmp_path / "task-rest_events.tsv").write_text("onset\ttrial_type\n1\trest\n")

    recording = read_recording(eeg_path)

    assert recording.channels == ["C4"]
    assert recording.events == EXPECTED_EVENTS


@pytest.mark.parametrize(
    ("suffix", "rows", "message"),
    [
        ("events", ["onset,duration,value", "1,0,2"], "with tabs between columns"),
        ("events", ["onset value", "1,5 2"], "onset must be seconds .* got '1,5'"),
        ("events", ["onset value", '1 "left', "2 right"], "line 3: unexpected end of data"),
        ("channels", ["name status", "Pz bad"], "bad channel 'Pz' is not in the recording"),
    ],
)
def test_invalid_sidecar_is_named(eeg_path, suffix, rows, message):
    write_sidecar(eeg_path, suffix, *rows)

    with pytest.raises(ValueError, match=f"{suffix}.tsv: .*{message}"):
        read_recording(eeg_path)


def test_renumbered_values_do_not_replace_the_codes_of_the_file(eeg_path):
    write_sidecar(
        eeg_path, "events", "onset duration trial_type value", "0.5 0 left 770", "3.5 0 right 769"
    )

    events = read_recording(eeg_path).events

    assert set(events) == {*EXPECTED_EVENTS, (0.5, "left"), (3.5, "right")}


def test_column_names_may_be_spelled_as_words(eeg_path):
    write_sidecar(eeg_path, "events", "Onset TrialType", "2 left")

    assert (2, "left") in read_recording(eeg_path).events


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["onset value", "n/a 1", "2 2"], "1 row without an onset"),
        (["onset stim_type", "2 left"], "no event under trial_type or value"),
    ],
)
def test_unused_rows_are_reported(eeg_path, caplog, rows, message):
    write_sidecar(eeg_path, "events", *rows)

    read_recording(eeg_path)

    assert message in caplog.text
