import pytest
from hypothesis import strategies as st

from outlierbox.formats.openvibe import read_box_settings
from tests.support.corruption import corrupt_bytes, fuzz_reader
from tests.support.openvibe_scenarios import TRAIN, make_box_xml, make_scenario_xml

OVERRIDE = "(0x8d21ff41, 0xdf6afe7e)"
DISABLED = "(0x341d3912, 0x1478de86)"


@pytest.fixture
def read_scenario_text(tmp_path):
    def save_and_read(text, encoding="utf-8"):
        (tmp_path / "train.mxs").write_text(text, encoding)
        return read_box_settings(tmp_path / "train.mxs")

    return save_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_box_is_found_by_class_id(read_scenario_text, encoding):
    assert read_scenario_text(make_scenario_xml(make_box_xml()), encoding) == (0.02, 0.95, TRAIN)


@pytest.mark.parametrize(
    ("text", "value"),
    [("1/10", 0.1), (" (1 - 0.5) / 2\n", 0.25), ("2^-3*2", 0.25), ("5e-2", 0.05), ("+.5", 0.5)],
)
def test_quantile_may_be_arithmetic(read_scenario_text, text, value):
    assert read_scenario_text(make_scenario_xml(make_box_xml(text))).lower == value


@pytest.mark.parametrize(
    "text", ["0,05", "", "1/0", "9^9^9", "(-1)^.5", "abs(0)", "1//2", "...", "-" * 5000 + "1"]
)
def test_invalid_quantile_is_rejected(read_scenario_text, text):
    with pytest.raises(ValueError, match=r"is not a number|too long"):
        read_scenario_text(make_scenario_xml(make_box_xml(text)))


@pytest.mark.parametrize(
    ("text", "name"), [("769", "OVTK_GDF_Left"), ("0x301", "OVTK_GDF_Left"), ("99999", "99999")]
)
def test_trigger_may_be_a_code(read_scenario_text, text, name):
    assert read_scenario_text(make_scenario_xml(make_box_xml(trigger=text))).trigger == name


def test_variables_and_tokens_are_expanded(read_scenario_text, tmp_path):
    (tmp_path / "scenario.conf").write_text("# tails\nTail = 9\nCue = 769 # left\n")
    (tmp_path / "train.conf").write_text("Tail = 25\n")
    text = make_scenario_xml(make_box_xml("$var{Low}", "1-$var{Low}", "${Cue}"), Low="${Tail}/100")
    assert read_scenario_text(text) == (0.25, 0.75, "OVTK_GDF_Left")


@pytest.mark.parametrize("name", ["${Player_ScenarioDirectory}\\box.cfg", "box.cfg"])
def test_override_file_replaces_settings(read_scenario_text, tmp_path, name):
    values = "".join(f"<SettingValue>{v}</SettingValue>" for v in ("$var{a}", "3/4", "770"))
    (tmp_path / "box.cfg").write_text(
        f"<OpenViBE-SettingsOverride>{values}</OpenViBE-SettingsOverride>"
    )
    assert read_scenario_text(
        make_scenario_xml(make_box_xml(attribute=(OVERRIDE, name)), a=0.1)
    ) == (0.1, 0.75, "OVTK_GDF_Right")


def test_only_enabled_boxes_are_counted(read_scenario_text, caplog):
    assert (
        read_scenario_text(
            make_scenario_xml(
                make_box_xml("0.3", attribute=(DISABLED, "1")), make_box_xml(), make_box_xml()
            )
        ).lower
        == 0.02
    )
    assert "has 2 Outlier removal boxes" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_scenario_xml(), "no Outlier removal box"),
        (make_scenario_xml(make_box_xml(), make_box_xml("0.1")), "boxes differ"),
        (make_scenario_xml(make_box_xml(upper="99")), "lower <= upper <= 1"),
        (make_scenario_xml(make_box_xml("0.9", "0.1")), "lower <= upper <= 1"),
        (make_scenario_xml(make_box_xml(trigger="OVTK_StimulationId_Trian")), "not a stimulation"),
        (make_scenario_xml(make_box_xml("${Unknown}")), r"\$\{Unknown\} is defined neither"),
        (make_scenario_xml(make_box_xml("$var{a}"), a="$var{a}$var{a}"), "refers to itself"),
        (
            make_scenario_xml(make_box_xml(attribute=(OVERRIDE, "gone.cfg"))),
            "gone.cfg: the file is missing",
        ),
        (
            make_scenario_xml(make_box_xml(attribute=(OVERRIDE, "train.mxs"))),
            "SettingsOverride> was expected",
        ),
        (make_scenario_xml(make_box_xml())[:-9], "cut short"),
        ('<!DOCTYPE a [<!ENTITY b "0.1">]>' + make_scenario_xml(make_box_xml()), "no DOCTYPE"),
        ('<?xml version="1.0" encoding="what"?>' + make_scenario_xml(make_box_xml()), "not XML"),
    ],
)
def test_invalid_scenario_is_rejected_with_cause(read_scenario_text, text, message):
    with pytest.raises(ValueError, match=f"train.mxs: .*{message}"):
        read_scenario_text(text)


def test_corrupt_scenario_never_crashes_reader(tmp_path):
    corrupt_xml = corrupt_bytes(make_scenario_xml(make_box_xml("$var{a}/2"), a="0.1").encode())
    expressions = st.text("0123.e+-*/^() ", max_size=12)
    contents = corrupt_xml | expressions.map(
        lambda text: make_scenario_xml(make_box_xml(text)).encode()
    )
    for box_settings in fuzz_reader(read_box_settings, tmp_path / "train.xml", contents, 150):
        assert 0 <= box_settings.lower <= box_settings.upper <= 1


def test_openvibe_reference_scenarios_are_read(shared):
    directory = shared / "openvibe/files"
    assert read_box_settings(directory / "generated/outlier-removal.xml") == (0.02, 0.95, TRAIN)
    with pytest.raises(ValueError, match="no Outlier removal box"):
        read_box_settings(directory / "public/happyfeat-train-scenario.xml")
