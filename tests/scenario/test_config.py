import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlierbox.scenario import read_scenario
from tests.support.scenarios import SCENARIO_DIRECTORY

TEXT = (SCENARIO_DIRECTORY / "motor-imagery.toml").read_text("utf-8")


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "s.toml").write_bytes(text.encode(encoding))
        return read_scenario(tmp_path / "s.toml")

    return read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_are_accepted(read_text, encoding):
    assert read_text(f"# in µV\n{TEXT}".replace("\n", "\r\n"), encoding) == read_text(TEXT)


def test_no_break_spaces_are_accepted(read_text):
    pasted = TEXT.replace(" = ", "\xa0=\xa0", 4).replace("csp = 6", 'csp = "6"')
    assert read_text(pasted.replace("\n", "\r")) == read_text(TEXT)


def test_only_cues_are_case_sensitive(read_text):
    mixed_case = TEXT.replace("[train]", "[Train]").replace('"lda"', '"LDA"').replace("csp", "CSP")
    assert read_text(mixed_case) == read_text(TEXT)
    assert read_text(TEXT).features.cue_classes == {"T1": "left", "T2": "right"}


def test_erp_has_separate_defaults(read_text):
    scenario = read_text("source.type = 'simulated'\nfeatures = {kind = 'erp', cues = [1, 2]}")
    features = scenario.features
    assert (features.band, features.start, features.stop) == ((1, 30), 0, 0.8)
    assert (features.reference, scenario.rule) == ("none", "cv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version: this outlierbox reads version 1"),
        ("[prune]", "[pruning]", "pruning: there is no such key; did you mean prune?"),
        ("window =", "windw =", "features.windw: there is no such key; did you mean window?"),
        ("window = 1.0", 'window = "1 s"', "features.window: expected float, got str"),
        ("window = 1.0", "window = nan", "features.window: expected float >= 0.001"),
        ("csp = 6", 'kind = "ERP"', "features.power: this key is for band power, not for an ERP"),
        ("window = 1.0", "window = 9", "features.window: 9 s does not fit"),
        ("[8, 30]", "[30, 8]", "features.band: expected [low, high]"),
        ("[8, 30]", "[0, 30]", "features.band[0]: expected float > 0"),
        ('"log"', '"db"', "features.power: choose one of log, raw, not 'db'"),
        ('T2 = "right"', 'T2 = "left"', "features.cues: name the cues of two or more classes"),
        ('"files"', '"file"', "source.type: choose one of files, simulated, zeromq, lsl"),
        ('"files"\npaths = []', '"lsl"', "source.stream: this key is required"),
        ('"files"\npaths = []', '"lsl"\nstream = "EEG"', "source.markers: name the LSL stream"),
        ('"files"\npaths = []', '"zeromq"', "features: vectors from ZeroMQ are features already"),
        ('"files"\npaths = []', '"zeromq"\ntrigger = "go"', "source.trigger: 'go' is not a"),
        ("paths = []", 'group = "y"', "source.group: this key is for feature tables"),
        ("paths = []", r'paths = ["C:\Users"]', "write a Windows path in 'single quotes'"),
        ('rule = "cv"', 'rule = "amplitude+repair"', "+repair cannot be applied to EEG"),
        ('rule = "cv"', 'rule = "cv:none,amplitude"', "the gate applies amplitude under every"),
        ("[output]", "[output]\nopenvibe = true", "output.openvibe: the rule cv can repair"),
        ("step = 0.25", "bands = [[8, 12]]", "features.bands: this key replaces band"),
        ("band = [8, 30]", "bands = [[8, 12]]", "features.bands: a filter bank cannot be combined"),
        ("band = [8, 30]", "bands = [[12, 8]]", "features.bands: expected [low, high]"),
        ("band = [8, 30]", "bands = [[8, 9], [8, 9]]", "features.bands: [8.0, 9.0] is given twice"),
        ('rule = "cv"', 'rule = "best"', "prune.rule: there is no rule 'best'"),
        ('rule = "cv"', 'rule = "auto+mislabelled"', "prune.rule: 'mislabelled' judges labels"),
        ('"lda"', '"none"', 'train.classifier: "none" is for an LSL source'),
        (
            "[output]",
            '[classify]\nmodel = "m"\n[output]',
            "features: the model in [classify] fixes",
        ),
        ("[output]", '[output]\nlsl = "out"', "output.lsl: a scenario that trains"),
        ("paths = []", "paths = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_error_names_the_key(read_text, old, new, message):
    assert old in TEXT
    with pytest.raises(ValueError, match=r"s\.toml: ") as error:
        read_text(TEXT.replace(old, new))
    assert message in str(error.value)


@given(
    st.sampled_from([line for line in TEXT.splitlines() if " = " in line]),
    st.sampled_from(["0", "-1", "1e999", "true", '""', "[]", "[1]", "{}", "{a=[]}", "1979-05-27"]),
)
def test_any_value_is_accepted_or_rejected_by_key(read_text, line, value):
    key = line.partition(" = ")[0]
    try:
        read_text(TEXT.replace(line, f"{key} = {value}"))
    except ValueError as error:
        assert key in str(error).partition("s.toml: ")[2]
