"""Simulated stand-ins for the files that the manual names, each created when it is first named."""

import json
import shutil
from pathlib import Path

import edfio
import mne
import numpy as np
import polars as pl

import outlierbox as ob
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.formats import openvibe
from tests.support.images import make_defect_dataset, write_images
from tests.support.openvibe_scenarios import make_box_xml, make_scenario_xml
from tests.support.simulation import simulate_band_powers

ROOT = Path(__file__).resolve().parents[2]
X = np.random.default_rng(0).normal(size=(200, 3))
HANDS = np.tile(["left", "right"], 100)
FRAME = pl.DataFrame(X, schema=["C3", "Cz", "C4"]).with_columns(hand=HANDS, EOG1=X[::-1, 0])


def create_referenced_files(text):
    for names, write_sample in SAMPLES.items():
        for name in names.split():
            if name in text and not Path(name).exists():
                write_sample(Path(name))


def simulate_run(path):
    """Motor imagery with the cues of eegmmidb."""
    return simulate_motor_imagery(seed=sum(path.name.encode()), trial_count=12)[0]


def write_edf(path):
    run = simulate_run(path)
    complete_seconds = run.signal[:, : int(run.signal.shape[1] // run.rate * run.rate)]
    signals = [
        edfio.EdfSignal(row, run.rate, label=name, physical_dimension="uV")
        for row, name in zip(complete_seconds, run.channels, strict=True)
    ]
    cues = {"left": "T1", "right": "T2"}
    annotations = [edfio.EdfAnnotation(time, None, cues[name]) for time, name in run.events]
    edfio.Edf(signals, annotations=annotations).write(path)


def write_epochs(path):
    info = mne.create_info(["C3", "Cz", "C4"], 100, "eeg")
    data = np.random.default_rng(0).normal(0, 1e-5, (20, 3, 100))
    mne.EpochsArray(data, info, verbose=False).save(path, verbose=False)


def write_openbci(path):
    run = simulate_run(path)
    markers = np.zeros(run.signal.shape[1])
    for time, name in run.events:
        markers[round(time * run.rate)] = 1 + (name == "right")
    names = ["Sample Index", *(f"EXG Channel {number}" for number in range(8)), "Marker Channel"]
    header = f"%OpenBCI Raw EXG Data\n%Sample Rate = {run.rate:g} Hz\n{', '.join(names)}"
    rows = np.column_stack([np.arange(len(markers)) % 256, run.signal[:8].T, markers])
    np.savetxt(path, rows, "%.6g", ", ", header=header, comments="")
    Path("my-scenario.toml").write_text(
        "source.type = 'files'\nfeatures.cues = { 1 = 'left', 2 = 'right' }"
    )


def write_openvibe_signal(path):
    run = simulate_run(path)
    lines = [
        f"Time:{run.rate:g}Hz,Epoch,{','.join(run.channels)},Event Id,Event Date,Event Duration"
    ]
    cues = {
        round(time * run.rate): f"{769 + (name == 'right')},{time},0" for time, name in run.events
    }
    for sample, values in enumerate(run.signal.T.round(2).tolist()):
        cells = [sample / run.rate, sample // 32, *values, cues.get(sample, ",,")]
        lines.append(",".join(map(str, cells)))
    path.write_text("\n".join(lines[: 1 + (len(lines) - 1) // 32 * 32]) + "\n")
    Path("my-scenario.toml").write_text(
        "source.type = 'files'\nfeatures.cues = { 769 = 'left', 770 = 'right' }"
    )


def write_openvibe_features(path):
    openvibe.write_features(pl.DataFrame(X, schema=["Feature 1", "Feature 2", "Feature 3"]), path)


def write_simulated_table(path):
    features = simulate_band_powers()
    frame = pl.DataFrame(features.values, schema=list(features.names))
    frame.with_columns(hand=features.labels, trial=features.groups).write_csv(path)


def write_photos(directory):
    """With a box in each, as YOLO and COCO store them."""
    (directory / "labels").mkdir(parents=True)
    write_images(directory / "images", make_defect_dataset()[0])
    names = sorted(path.name for path in (directory / "images").iterdir())
    for name in names:
        (directory / "labels" / name).with_suffix(".txt").write_text("0 0.5 0.5 0.5 0.5\n")
    coco = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [2, 2, 20, 20]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    Path(f"instances_{directory}.json").write_text(json.dumps(coco))


def write_set_aside_file(path):
    with ob.Box(port=0) as box, ob.Sender(box.port) as sender:
        sender.send(X)
        shutil.copy(sender.reset(), path)


SAMPLES = {
    "features.csv table.csv": FRAME.write_csv,
    "simulated.csv": write_simulated_table,
    "features.npy": lambda path: np.save(path, X),
    "dataset/": lambda path: FRAME.write_parquet(path / "part.0.parquet", mkdir=True),
    "bounds.json": ob.prune(X, "auto").bounds.save,
    "set-aside.npz": write_set_aside_file,
    "S002R04.edf S007R04.edf S007R08.edf S007R12.edf": write_edf,
    "subject-epo.fif": write_epochs,
    "OpenBCI-RAW.txt": write_openbci,
    "signal.csv": write_openvibe_signal,
    "features.ov": write_openvibe_features,
    "their-scenario.xml": lambda path: path.write_text(make_scenario_xml(make_box_xml())),
    "photos boxed val2017": write_photos,
    "scenarios": lambda path: shutil.copytree(ROOT / path, path, copy_function=shutil.copyfile),
}
