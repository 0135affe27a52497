"""EEG signal processing, training, cross-validation and online classification."""
