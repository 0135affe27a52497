"""Clean three subjects: python mne_study.py EDF_DIRECTORY OUTPUT_DIRECTORY

The data are runs 4, 8 and 12 of eegmmidb (Schalk et al., 2004): physionet.org/content/eegmmidb
"""

import sys
from pathlib import Path

import mne

from outlierbox.adapters.mne import EpochRejector

edf_directory, output_directory = map(Path, sys.argv[1:])
output_directory.mkdir(exist_ok=True)
mne.set_log_level("error")


def read_epochs(subject, *runs):
    paths = [edf_directory / f"{subject}R{run:02}.edf" for run in runs]
    raw = mne.concatenate_raws([mne.io.read_raw_edf(path, preload=True) for path in paths])
    mne.datasets.eegbci.standardize(raw)
    raw.filter(1, 40)
    events, _ = mne.events_from_annotations(raw, {"T1": 1, "T2": 2})
    return mne.Epochs(raw, events, {"left": 1, "right": 2}, 0, 3, baseline=None, preload=True)


for subject in "S002", "S007", "S010":
    rejector = EpochRejector().fit(read_epochs(subject, 4, 8))
    test_epochs, log = rejector.transform(read_epochs(subject, 12), return_log=True)
    prefix = output_directory / f"{subject}R12"
    test_epochs.save(f"{prefix}-epo.fif", overwrite=True)
    log.to_annotations().save(f"{prefix}-annot.fif", overwrite=True)
    log.to_pandas().to_csv(f"{prefix}.csv")
    log.plot(show=False).savefig(f"{prefix}.png")
    Path(f"{prefix}-methods.txt").write_text(log.format_methods(), "utf-8")
    print(subject, log)
