"""Role inference. A measurement must always keep the role SIGNAL."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlierbox.formats import column_roles
from outlierbox.formats.column_roles import (
    Role,
    infer_column_roles,
    infer_role_from_name,
    infer_role_from_values,
)

NAMES_BY_ROLE = {
    Role.SIGNAL: "Fp1-Ref|EEG Fpz-Cz|EEG 1|EEG.AF3|EXG Channel 0|POL T1|RAW_TP9|POW.AF3.Theta|Cz..|"
    "beta|Temporal|accuracy|response|reaction time|sample entropy|event related power|E1|A1",
    Role.MARKER: "Marker0|Marker Channel|MarkerValueInt|STI 014|stAtUs|EEG Trigger|DIG DTRIG",
    Role.LABEL: "label|Class|predefinedlabel|user-definedlabeln|condition",
    Role.ID: "subject ID|VideoID|trial|epoch",
    Role.CLOCK: "timestamps|Time (s)|OriginalTimestamp|Timestamp (Formatted)|TIME_STAMP_ms",
    Role.COUNTER: "Sample Index|EEG.Counter|Packet Counter|rownames|Unnamed: 0|level_0|"
    "Unnamed: 0.1",
    Role.SENSOR: "Right AUX|Accelerometer X|GYROX|EEG EKG1-REF|EEG EOG1|IEOG|VEOGu|EMGleft|SpO2|"
    "POL DC01|EXG1|Resp oro-nasal|PPG_IR|MOT.AccX|Analog Channel 0|Mellow",
    Role.STATUS: "Battery Level|Validation Indicator|CQ.AF3|RAW_CQ|HSI_TP9|POL $A1|Sampling Rate|"
    "DT|bat",
}
RNG = np.random.default_rng(0)
INDICES = np.arange(600)
NOISE = RNG.normal(size=600)


@pytest.mark.parametrize("role", NAMES_BY_ROLE)
def test_role_is_inferred_from_name(role):
    assert [
        name for name in NAMES_BY_ROLE[role].split("|") if infer_role_from_name(name) is not role
    ] == []


def test_declared_type_overrides_name():
    roles = [infer_role_from_name("1", kind) for kind in ("EEG", "signal", "Markers", "EOG")]

    assert roles == [Role.SIGNAL, Role.SIGNAL, Role.MARKER, Role.SENSOR]


VALUE_CASES = {
    "row numbers": (INDICES + 1, Role.COUNTER),
    "row numbers after pruning": (INDICES[NOISE < 1.5], Role.COUNTER),
    "row numbers after filtering": (INDICES[NOISE < -0.3], Role.COUNTER),
    "shuffled row numbers": (INDICES[NOISE.argsort()], Role.COUNTER),
    "seconds of arrival": (
        8e4 + np.cumsum(0.004 + 0.002 * np.sin(INDICES / 20)) + NOISE / 1e4,
        Role.CLOCK,
    ),
    "large counts": (np.rint(1e6 * NOISE), Role.SIGNAL),
    "a packet counter": (np.arange(50_000) % 256, Role.COUNTER),
    "each count twice": (INDICES // 2 % 100, Role.COUNTER),
    "rounded seconds": (np.round(INDICES / 256, 3), Role.CLOCK),
    "seconds within each trial": (INDICES % 50 / 16, Role.CLOCK),
    "seconds in bursts": (INDICES // 3 / 80 + INDICES * 1e-5, Role.CLOCK),
    "Unix milliseconds": (1.93e12 + np.cumsum(RNG.integers(0, 9, 600)), Role.CLOCK),
    "classes": (RNG.choice([769, 770], 600), Role.CODES),
    "rare markers": (np.where(INDICES % 30, 0, INDICES), Role.CODES),
    "counts of a converter": (np.rint(512 + 20 * NOISE), Role.SIGNAL),
    "a drifting channel": (np.cumsum(NOISE + 0.3), Role.SIGNAL),
    "a huge value among zeros": (np.where(INDICES == 7, 1e9, 0), Role.SIGNAL),
    "15 values": (INDICES[:15], Role.SIGNAL),
    "a channel that starts flat": (np.r_[np.zeros(9000), NOISE.repeat(9)], Role.SIGNAL),
}


@pytest.mark.parametrize("case", VALUE_CASES)
def test_role_is_inferred_from_values(case):
    values, role = VALUE_CASES[case]

    assert infer_role_from_values(values) is role


@given(st.integers(2, 6000), st.sampled_from(["normal", "uniform", "lognormal"]), st.integers(0, 4))
def test_sorted_measurement_is_a_signal(row_count, distribution, decimals):
    values = np.round(
        getattr(np.random.default_rng(row_count), distribution)(size=row_count) * 100, decimals
    )

    assert infer_role_from_values(np.sort(values)) is Role.SIGNAL


def find_signal_names(**columns):
    roles = infer_column_roles(list(columns), list(columns.values()))
    return [name for name, role in zip(columns, roles, strict=True) if role is Role.SIGNAL]


def test_roles_depend_on_other_columns():
    rating = RNG.integers(1, 6, 600)

    assert find_signal_names(C3=NOISE, temperature=NOISE, hand=rating) == ["C3"]
    assert find_signal_names(wind=NOISE, temperature=NOISE) == ["wind", "temperature"]
    assert find_signal_names(age=NOISE, mood=rating, pain=rating) == ["age", "mood", "pain"]
    assert find_signal_names(C3=NOISE, Cz=0 * INDICES, beta=rating) == ["C3", "Cz", "beta"]
    assert find_signal_names(a=NOISE, b=np.where(INDICES % 3, NOISE, np.nan)) == ["a", "b"]
    assert find_signal_names(a=NOISE, b=np.where(INDICES % 3, np.nan, NOISE)) == ["a"]
    assert find_signal_names(x=NOISE, y=INDICES % 2) == ["x"]
    assert find_signal_names(f1=NOISE, f2=NOISE, acc_x=NOISE) == ["f1", "f2", "acc_x"]
    assert find_signal_names(F1=NOISE, F2=NOISE, Cz=NOISE, acc_x=NOISE) == ["F1", "F2", "Cz"]
    assert find_signal_names(O3=NOISE, Temp=NOISE) == ["O3", "Temp"]
    assert find_signal_names(C3=NOISE, EEG_state=INDICES // 598) == ["C3"]
    assert find_signal_names(only=INDICES) == ["only"]


@pytest.mark.parametrize(
    ("rule", "matching_case", "other_case"),
    [
        (column_roles.detect_unix_times, "Unix milliseconds", "rounded seconds"),
        (column_roles.detect_steady_increase, "a packet counter", "shuffled row numbers"),
        (column_roles.detect_steady_increase, "seconds of arrival", "a drifting channel"),
        (column_roles.detect_row_numbers, "shuffled row numbers", "large counts"),
        (column_roles.detect_codes, "classes", "counts of a converter"),
        (column_roles.detect_codes, "rare markers", "a huge value among zeros"),
    ],
)
def test_value_rule(rule, matching_case, other_case):
    values, expected_role = VALUE_CASES[matching_case]

    assert rule(column_roles.ColumnSample(values)) is expected_role
    assert rule(column_roles.ColumnSample(VALUE_CASES[other_case][0])) is None


def apply_table_rules(rules, **columns):
    table = column_roles.TableColumns(list(columns), list(columns.values()))
    for rule in rules:
        rule(table)
    return table.roles


def test_sensors_are_restored_only_without_eeg():
    rules = [column_roles.restore_sensors_without_eeg]

    assert apply_table_rules(rules, wind=NOISE, temp=NOISE) == [Role.SIGNAL, Role.SIGNAL]
    assert apply_table_rules(rules, ch1=NOISE, temp=NOISE) == [Role.SIGNAL, Role.SENSOR]
    assert apply_table_rules(rules, EXG1=NOISE, temp=NOISE) == [Role.SIGNAL, Role.SENSOR]


def test_y_is_restored_only_as_a_coordinate():
    rules = [column_roles.restore_y_coordinate]

    assert apply_table_rules(rules, x=NOISE, y=NOISE) == [Role.SIGNAL, Role.SIGNAL]
    assert apply_table_rules(rules, a=NOISE, y=NOISE) == [Role.SIGNAL, Role.LABEL]
    assert apply_table_rules(rules, x=NOISE, y=INDICES % 3) == [Role.SIGNAL, Role.LABEL]


def test_value_rules_exempt_eeg_channels():
    actual = apply_table_rules(
        [column_roles.apply_value_rules], Cz=INDICES, a=INDICES, b=NOISE * np.nan
    )

    assert actual == [Role.SIGNAL, Role.COUNTER, Role.SPARSE]


def test_codes_are_restored_only_in_the_majority():
    rules = [column_roles.apply_value_rules, column_roles.restore_ordinal_features]
    ratings = np.abs(NOISE * 2).astype(int)

    assert apply_table_rules(rules, a=NOISE, b=ratings) == [Role.SIGNAL, Role.CODES]
    assert apply_table_rules(rules, a=NOISE, b=ratings, c=ratings) == [Role.SIGNAL] * 3


def test_counter_is_restored_only_without_other_signals():
    rules = [column_roles.apply_value_rules, column_roles.restore_candidates_without_signal]

    assert apply_table_rules(rules, a=INDICES) == [Role.SIGNAL]
    assert apply_table_rules(rules, a=INDICES, b=NOISE) == [Role.COUNTER, Role.SIGNAL]
