"""File readers and writers: tables, EEG recordings and OpenViBE's formats."""
