"""Write one simulated 4 s recording, with an EOG and a trigger channel, in each format."""

from struct import pack

import edfio
import mne
import numpy as np
from scipy.io import savemat

from outlierbox.formats.openvibe import node_ids as ids
from outlierbox.formats.openvibe.ebml import encode_integer_node, encode_node
from outlierbox.formats.openvibe.ov_file import StreamType

RATE = 8
EEG = np.random.default_rng(0).integers(-90, 90, (2, 4 * RATE)).astype(float)
TRIGGER = np.zeros(4 * RATE)
TRIGGER[10:13] = 5
LABELS = ["C3..", "EEG C4", "EOG left", "Status"]
VALUES = np.vstack([EEG, EEG[0] * 2, TRIGGER])
MARKERS = [(0.5, 769), (3.5, 770)]
EXPECTED_EVENTS = [(0.5, "769"), (1.25, "5"), (3.5, "770")]


def write_edf(path, status_bits=0, annotations=(), extra_labels=()):
    """Write EDF or BDF, by suffix. `annotations` holds (time, duration, text)."""
    is_bdf = path.suffix == ".bdf"
    file_class = edfio.Bdf if is_bdf else edfio.Edf
    signal_class = edfio.BdfSignal if is_bdf else edfio.EdfSignal

    def make_signal(values, label, unit, physical_max=1000, digital_max=1000, rate=RATE):
        return signal_class(
            values,
            rate,
            label=label,
            physical_dimension=unit,
            physical_range=(-physical_max, physical_max),
            digital_range=(-digital_max, digital_max),
        )

    status_max = 2**22 if is_bdf else 1000
    signals = [
        make_signal(EEG[0], LABELS[0], "uV"),
        make_signal(EEG[1] / 1000, LABELS[1], "mV", physical_max=1),
        make_signal(VALUES[2], LABELS[2], "uV"),
        make_signal(TRIGGER + 2**20 * is_bdf + status_bits, LABELS[3], "", status_max, status_max),
        make_signal(EEG[0], "Pulse", "bpm"),
        make_signal(EEG[0, :4], "Slow", "uV", rate=1),
        *(make_signal(EEG[1], label, "uV") for label in extra_labels),
    ]
    entries = [*annotations, *((time, None, str(code)) for time, code in MARKERS)]
    file_class(signals, annotations=[edfio.EdfAnnotation(*entry) for entry in entries]).write(path)


def write_gdf1(path, unit=b"uV", physical_max=1000, values=VALUES, markers=MARKERS, type_code=3):
    """Write GDF 1 with 16-bit samples, or 24-bit ones for `type_code` 279."""
    count = len(LABELS)
    header = b"GDF 1.25" + b"x y".ljust(160) + b"2020010112000000"
    header += pack("<q44xqIII", 256 * (count + 1), 4, 1, 1, count)
    header += b"".join(label.encode().ljust(16) for label in LABELS) + b" " * 80 * count
    header += unit.ljust(8) * count
    header += pack("<4d", -physical_max, -physical_max, -physical_max, -1000)
    header += pack("<4d", physical_max, physical_max, physical_max, 1000)
    header += pack("<q", -1000) * count + pack("<q", 1000) * count + b" " * 80 * count
    header += pack("<i", RATE) * count + pack("<i", type_code) * count + bytes(32 * count)
    samples = values.reshape(count, 4, RATE).transpose(1, 0, 2).astype("<i4").ravel()
    records = samples.view("u1").reshape(-1, 4)[:, : 3 if type_code == 279 else 2].tobytes()
    positions = [int(time * RATE) + 1 for time, _ in markers]
    codes = [code for _, code in markers]
    events = pack(f"<BHxI{len(codes)}I{len(codes)}H", 1, RATE, len(codes), *positions, *codes)
    path.write_bytes(header + records + events)


def write_gdf2(
    path,
    events=None,
    tags=b"",
    unit=4275,
    units_per_microvolt=1.0,
    event_rate=RATE,
    event_channel=0,
):
    """Write GDF 2 with two sample types. `events` holds (time, code, duration)."""
    count = len(LABELS)
    data = b"GDF 2.20".ljust(184, b"\0")
    data += pack("<H50xqIIH2x", count + 1 + bool(tags), 4, 1, 1, count)
    data += b"".join(label.encode().ljust(16, b"\0") for label in LABELS) + bytes(86 * count)
    data += pack("<4H", unit, unit, unit, 512)
    physical_max = np.array([1000 * units_per_microvolt] * 3 + [1000])
    data += pack("<16d", *-physical_max, *physical_max, *[-1000] * count, *[1000] * count)
    data += bytes(80 * count) + pack("<8I", *[RATE] * count, 16, 16, 16, 3) + bytes(32 * count)
    if tags:
        data += (pack("<I", 3 | len(tags) << 8) + tags).ljust(256, b"\0")
    for record in np.split(VALUES, 4, axis=1):
        data += record[:3].astype("<f4").tobytes() + record[3].astype("<i2").tobytes()
    if events is None:
        events = [(time, code, 0) for time, code in MARKERS]
    if events:
        times, codes, durations = np.array(events).T
        data += pack("<If", 3 | len(events) << 8, event_rate)
        columns = times * event_rate + 1, codes, 0 * codes + event_channel, durations * event_rate
        for column, dtype in zip(columns, ["<u4", "<u2", "<u2", "<u4"], strict=True):
            data += column.astype(dtype).tobytes()
    path.write_bytes(data)


def write_eeglab(path, events=(), trigger_type="EEG", values=VALUES):
    """`events` holds (type, latency in samples from 1, duration)."""
    events = [*((float(code), time * RATE + 1, 0.0) for time, code in MARKERS), *events]
    fields = {
        "data": values,
        "chanlocs": np.array(
            list(zip(LABELS, ["EEG"] * 3 + [trigger_type], strict=True)),
            [("labels", "O"), ("type", "O")],
        ),
        "event": np.array(events, [("type", "O"), ("latency", "O"), ("duration", "O")]),
    }
    savemat(path, {"nbchan": 4, "pnts": 4 * RATE, "trials": 1, "srate": float(RATE), **fields})


def write_brainvision(path, extra_markers=""):
    """`extra_markers` is text that is appended to the `.vmrk` file."""
    channels = "".join(f"Ch{number}={label},,1,µV\n" for number, label in enumerate(LABELS, 1))
    common_section = f"[Common Infos]\nCodepage=UTF-8\nDataFile={path.stem}.eeg\n"
    path.write_text(
        f"Brain Vision Data Exchange Header File Version 1.0\n{common_section}"
        f"MarkerFile={path.stem}.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n"
        f"NumberOfChannels=4\nSamplingInterval={10**6 // RATE}\n"
        f"[Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]\n{channels}",
        "utf-8",
    )
    markers = "".join(
        f"Mk{code}=Stimulus,{code},{int(time * RATE) + 1},1,0\n" for time, code in MARKERS
    )
    path.with_suffix(".vmrk").write_text(
        f"Brain Vision Data Exchange Marker File, Version 1.0\n{common_section}"
        f"[Marker Infos]\n{markers}{extra_markers}"
    )
    path.with_suffix(".eeg").write_bytes(VALUES.T.astype("<i2").tobytes())


def write_fif(path, date=None, annotations=(), bad_channels=()):
    """`annotations` holds (time, duration, text)."""
    info = mne.create_info(["C3", "C4", "eye", "STI 014", "STI 001"], RATE, "eeg")
    data = np.vstack([VALUES[:3] * 1e-6, TRIGGER, TRIGGER > 0])
    with mne.use_log_level("error"):
        raw = mne.io.RawArray(data, info, first_samp=3 * RATE).set_meas_date(date)
        raw.set_channel_types({"eye": "eog", "STI 014": "stim", "STI 001": "stim"})
        times, codes = zip(*MARKERS, strict=True)
        raw.set_annotations(mne.Annotations(times, 0, [str(code) for code in codes]))
        for time, duration, text in annotations:
            raw.annotations.append(time + raw.first_time, duration, text)
        raw.info["bads"] = list(bad_channels)
        raw.save(path, fmt="double")


def _encode_xdf_chunk(tag, content):
    return pack("<BIH", 4, len(content) + 2, tag) + content


def _encode_xdf_stream(stream_id, name, content_type, rate, timestamps, rows, channels_xml=""):
    """Return the stream's header, sample and clock-offset chunks, and its footer chunk."""
    header = (
        f"<info><name>{name}</name><type>{content_type}</type><nominal_srate>{rate}</nominal_srate>"
        f"<channel_count>{len(rows[0])}</channel_count><channel_format>float32"
        f"</channel_format><desc><channels>{channels_xml}</channels></desc></info>"
    )
    samples = b"".join(
        pack(f"<Bd{len(row)}f", 8, timestamp, *row)
        for timestamp, row in zip(timestamps, rows, strict=True)
    )
    footer = f"<info><sample_count>{len(rows)}</sample_count></info>"
    encoded_id = pack("<I", stream_id)
    body = _encode_xdf_chunk(2, encoded_id + header.encode())
    body += _encode_xdf_chunk(3, encoded_id + pack("<BI", 4, len(rows)) + samples)
    body += _encode_xdf_chunk(4, encoded_id + pack("<dd", 100, 0))
    return body, _encode_xdf_chunk(6, encoded_id + footer.encode())


def write_xdf(
    path,
    timestamps=None,
    signal_names=("amp",),
    clock_scale=1.0,
    unit="millivolts",
    cues=None,
    rate=RATE,
    second_cues=(),
):
    """`cues` holds (timestamp, code). `clock_scale` multiplies the default times, as drift does."""
    channels_xml = "".join(
        f"<channel><label>{label}</label><type>{kind}</type><unit>{unit}</unit></channel>"
        for label, kind in [("C3", "EEG"), ("C4", "EEG"), ("eye", "EOG"), ("codes", "TRG")]
    )
    if timestamps is None:
        timestamps = 100 + clock_scale * np.arange(4 * RATE) / RATE
    rows = np.resize(np.vstack([VALUES[:3] / 1000, TRIGGER]).T, (len(timestamps), 4))
    cues = cues or [(100 + clock_scale * time, code) for time, code in MARKERS]
    cue_times = [time for time, _ in cues]
    streams = [
        _encode_xdf_stream(1, "cues", "Markers", 0, cue_times, [[code] for _, code in cues]),
        _encode_xdf_stream(2, "mouse", "Position", 0, [101], [[7]]),
        *(
            _encode_xdf_stream(stream_id, name, "EEG", rate, timestamps, rows, channels_xml)
            for stream_id, name in enumerate(signal_names, 3)
        ),
    ]
    if second_cues:
        times = [time for time, _ in second_cues]
        rows = [[code] for _, code in second_cues]
        streams.append(_encode_xdf_stream(9, "relay", "Markers", 0, times, rows))
    bodies, footers = zip(*streams, strict=True)
    path.write_bytes(b"".join([b"XDF:", _encode_xdf_chunk(1, b"<info/>"), *bodies, *footers]))


def write_openvibe_csv(path):
    lines = [f"Time:{RATE}Hz,Epoch,{','.join(LABELS)},Event Id,Event Date,Event Duration"]
    event_cells = {time: f"{code},{10 + time},0" for time, code in MARKERS}
    for index, row in enumerate(VALUES.T.tolist()):
        cells = [10 + index / RATE, index // RATE, *row, event_cells.get(index / RATE, ",,")]
        lines.append(",".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n")


def write_legacy_openvibe_csv(path):
    lines = [f"Time (s);{';'.join(LABELS)};Sampling Rate"]
    for index, row in enumerate(VALUES.T):
        rate_cell = "" if index else str(RATE)
        lines.append("".join(f"{value:e};" for value in [index / RATE, *row]) + rate_cell)
    path.write_text("\n".join(lines) + "\n")
    events = "".join(f"{time:e};{code};0\n" for time, code in MARKERS)
    path.with_stem(f"{path.stem}-stimulations").write_text(
        f"Time (s);Identifier;Duration\n{events}"
    )


def _encode_ov_chunk(stream_index, start_second, content):
    return encode_node(
        ids.CHUNK,
        encode_integer_node(ids.STREAM_INDEX, stream_index),
        encode_integer_node(ids.START_TIME, start_second << 32),
        encode_integer_node(ids.END_TIME, (start_second + 1) << 32),
        encode_node(ids.CONTENT, content),
    )


def write_ov(path, chunk_starts=range(4), signal_count=1):
    """Write a 1 s chunk at each of `chunk_starts`. Signal n, from 1, is `n * VALUES`."""
    labels = [encode_node(ids.LABEL, label.encode()) for label in LABELS]
    shape = encode_node(
        ids.SHAPE,
        encode_node(ids.DIMENSION, encode_integer_node(ids.SIZE, len(labels)), *labels),
        encode_node(ids.DIMENSION, encode_integer_node(ids.SIZE, RATE)),
    )
    sampling = encode_node(ids.SAMPLING, encode_integer_node(ids.RATE, RATE))
    stream_types = [StreamType.STIMULATIONS, *[StreamType.SIGNAL] * signal_count]
    type_nodes = [encode_integer_node(ids.STREAM_TYPE, stream_type) for stream_type in stream_types]
    nodes = [encode_node(ids.FILE_HEADER, *type_nodes)]
    for time, code in MARKERS:
        stimulation = encode_node(
            ids.STIMULATION,
            encode_integer_node(ids.CODE, code),
            encode_integer_node(ids.DATE, int(time * 2**32)),
            encode_node(ids.DURATION),
        )
        count = encode_integer_node(ids.STIMULATION_COUNT, 1)
        stimulation_set = encode_node(ids.STIMULATION_SET, count, stimulation)
        nodes.append(_encode_ov_chunk(0, 0, encode_node(ids.BUFFER, stimulation_set)))
    for index in range(1, signal_count + 1):
        nodes.append(_encode_ov_chunk(index, 0, encode_node(ids.STREAM_HEADER, shape, sampling)))
        for start in chunk_starts:
            values = index * VALUES[:, RATE * start : RATE * (start + 1)]
            matrix = encode_node(ids.MATRIX, encode_node(ids.VALUES, values.tobytes()))
            nodes.append(_encode_ov_chunk(index, start, encode_node(ids.BUFFER, matrix)))
    path.write_bytes(b"".join(nodes))


WRITERS_BY_FILE_NAME = {
    "a.edf": write_edf,
    "a.bdf": write_edf,
    "a.gdf": write_gdf1,
    "v2.gdf": write_gdf2,
    "a.set": write_eeglab,
    "a.vhdr": write_brainvision,
    "a_raw.fif": write_fif,
    "a_raw.fif.gz": write_fif,
    "a.xdf": write_xdf,
    "a.csv": write_openvibe_csv,
    "legacy.csv": write_legacy_openvibe_csv,
    "a.ov": write_ov,
}


def assert_default_recording(recording):
    """Assert that `recording` is what each writer produces with its default arguments."""
    assert (recording.channels, recording.rate) == (["C3", "C4"], RATE)
    assert recording.signal.dtype == np.float64
    np.testing.assert_allclose(recording.signal, EEG, atol=1e-4)
    events = [(round(time, 6), name.removeprefix("Stimulus/")) for time, name in recording.events]
    assert events == EXPECTED_EVENTS
    assert not recording.joints
    assert not recording.bad_spans


def replace_bytes(path, old, new):
    """Replace the first occurrence of `old` in the file at `path`."""
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new, 1))
