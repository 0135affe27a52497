"""OpenViBE's names and codes for stimulations."""

from contextlib import suppress

from ..._utils.errors import InputError

# Each key is the code of the first name, and the following names have consecutive codes.
_OPENVIBE_RANGES = {
    0x0000: " ".join(f"Number_{number:02X}" for number in range(32)),
    0x8001: "ExperimentStart ExperimentStop SegmentStart SegmentStop TrialStart TrialStop "
    "BaselineStart BaselineStop RestStart RestStop VisualStimulationStart VisualStimulationStop",
    0x8010: "VisualSteadyStateStimulationStart VisualSteadyStateStimulationStop "
    + " ".join(f"Button{number}_Pressed Button{number}_Released" for number in range(1, 5)),
    0x8100: " ".join(f"Label_{number:02X}" for number in range(256)),
    0x8201: "Train Beep DoubleBeep EndOfFile Target NonTarget TrainCompleted Reset "
    "ThresholdPassed_Positive",
    0x8210: "ThresholdPassed_Negative",
    0x8301: "NoArtifact Artifact",
    0x8310: "RemovedSamples AddedSamplesBegin AddedSamplesEnd",
}
_GDF_RANGES = {
    0x101: "Artifact_EOG_Large Artifact_ECG Artifact_EMG Artifact_Movement "
    "Artifact_Failing_Electrode Artifact_Sweat Artifact_50_60_Hz_Interference Artifact_Breathing "
    "Artifact_Pulse Artifact_EOG_Small",
    0x10F: "Calibration",
    0x111: "EEG_Sleep_Splindles EEG_K_Complexes EEG_Saw_Tooth_Waves EEG_Idling_EEG_Eyes_Open "
    "EEG_Idling_EEG_Eyes_Closed EEG_Spike EEG_Seizure",
    0x121: "VEP AEP SEP",
    0x12F: "TMS",
    0x131: "SSVEP SSAEP SSSEP",
    0x300: "Start_Of_Trial Left Right Foot Tongue class5 Down class7 class8 class9 class10 class11 "
    "Up Feedback_Continuous Feedback_Discrete Cue_Unknown_Undefined",
    0x311: "Beep Cross_On_Screen Flashing_Light",
    0x320: "End_Of_Trial",
    0x381: "Correct Incorrect",
    0x3F2: "End_Of_Session",
    0x3FF: "Rejection",
    0x401: "OAHE RERA CAHE CSB Sleep_Hypoventilation",
    0x40E: "Maximum_Inspiration Start_Of_Inspiration Wake Stage_1 Stage_2 Stage_3 Stage_4 REM",
    0x420: "Lights_On",
    0x8420: "Lights_Off",
    0x431: "Eyes_Left Eyes_Right Eyes_Up Eyes_Down Horizontal_Eye_Movement Vertical_Eye_Movement "
    "Rotation_Clockwise Rotation_Counterclockwise Eye_Blink",
    0x441: "Left_Hand_Movement Right_Hand_Movement Head_Movement Tongue_Movement Swallowing Biting "
    "Foot_Movement Foot_Right_Movement Arm_Movement Arm_Right_Movement",
    0x501: "ECG_Fiducial_Point_QRS_Complex ECG_P_Wave ECG_QRS_Complex ECG_R_Point",
    0x506: "ECG_T_Wave ECG_U_Wave",
    0x580: "Start " + " ".join(f"{watts}_Watt" for watts in range(25, 351, 25)),
    0x7FFE: "Start_Of_New_Segment Non_Equidistant_Sampling_Value",
}

STIMULATION_CODES = {
    prefix + name: code
    for prefix, ranges in (("OVTK_StimulationId_", _OPENVIBE_RANGES), ("OVTK_GDF_", _GDF_RANGES))
    for first_code, names in ranges.items()
    for code, name in enumerate(names.split(), first_code)
}
STIMULATION_NAMES = {code: name for name, code in STIMULATION_CODES.items()}
_CODES_BY_LOWERCASE_NAME = {name.lower(): code for name, code in STIMULATION_CODES.items()}

TRAIN = "OVTK_StimulationId_Train"
ARTIFACT = "OVTK_StimulationId_Artifact"


def format_stimulation(code: int) -> str:
    """Return the OpenViBE name of `code`, or its decimal digits if it has no name."""
    return STIMULATION_NAMES.get(code, str(code))


def find_stimulation_code(name: str) -> int | None:
    """Return the code of a case-insensitive OpenViBE `name`, or None if it is unknown."""
    return _CODES_BY_LOWERCASE_NAME.get(name.lower())


def parse_stimulation(stimulation: str | int) -> int:
    """Return the code of a case-insensitive OpenViBE name, or of a decimal or `0x` number.

    Any other value raises InputError, which suggests the closest name.
    """
    text = str(stimulation).strip().lower()
    code = find_stimulation_code(text)
    if code is not None:
        return code
    with suppress(ValueError):
        code = int(text, 16 if text.startswith("0x") else 10)
        if 0 <= code < 2**64:
            return code
    from difflib import get_close_matches

    close_names = get_close_matches(str(stimulation), STIMULATION_CODES, 1)
    example = close_names[0] if close_names else TRAIN
    raise InputError(
        f"{stimulation!r} is not a stimulation; give an OpenViBE name such as {example}, "
        f"or a code such as {STIMULATION_CODES[example]:#x}"
    )
