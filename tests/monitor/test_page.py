"""The live page in Chromium, against a real box."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import butter, sosfilt

import outlierbox as ob
from outlierbox.bci.simulation import simulate_motor_imagery
from outlierbox.formats.recordings import read_recording
from outlierbox.monitor import Feed, watching
from outlierbox.signal_quality.channel_monitor import BadChannel
from tests.support.boxes import TIMEOUT_SECONDS, RawZmqClient

FAILURE_TIME = 60  # seconds; C3 is noisy from then on


@pytest.fixture(scope="module")
def band_powers(tmp_path_factory):
    """The names, log band powers, times, labels and trials of a simulated EDF file."""
    edfio = pytest.importorskip("edfio")
    simulated, _ = simulate_motor_imagery(trial_count=16)
    path = tmp_path_factory.mktemp("edf") / "run.edf"
    rate = int(simulated.rate)
    signal = simulated.signal[:, : 70 * rate].copy()
    noise = np.random.default_rng(0).normal(0, 200, 10 * rate)
    signal[list(simulated.channels).index("C3"), FAILURE_TIME * rate :] += noise
    pairs = zip(signal, simulated.channels, strict=True)
    edfio.Edf(
        [edfio.EdfSignal(row, rate, label=name, physical_dimension="uV") for row, name in pairs]
    ).write(path)
    recording = read_recording(path)
    sections = butter(4, (8, 30), "bandpass", fs=rate, output="sos")
    filtered = sosfilt(sections, recording.signal - recording.signal.mean(axis=0))
    powers = sliding_window_view(filtered**2, rate, axis=1)[:, :: rate // 4].mean(axis=2).T
    times = 1 + np.arange(len(powers)) * (rate // 4) / rate
    trials = (times // 5).astype(int)
    labels = np.array(["left", "right"])[trials % 2]
    return list(recording.channels), np.log(powers), times, labels, trials


@pytest.fixture
def page(browser):
    """A tab that must have no script error, and must request nothing outside loopback."""
    tab = browser.new_page()
    errors = []
    urls = []
    tab.set_default_timeout(1000 * TIMEOUT_SECONDS)
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: urls.append(request.url))
    yield tab
    tab.close()
    assert errors == []
    assert [url for url in urls if "//127.0.0.1:" not in url] == []


def wait_for_text(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def test_page_follows_calibration_to_its_report(page, band_powers, start_server, run_cli):
    names, X, times, labels, trials = band_powers
    box = start_server("--rule", "auto", "--names", ",".join(names))
    verdict = ob.prune(X, "auto", labels=labels, groups=trials)

    def send_interval(start, stop):
        rows = (times > start) & (times <= stop)
        sender.send(X[rows], times=times[rows], labels=labels[rows], groups=trials[rows])
        sender.flush()
        wait_for_text(
            page, "#total[data-exact=true]", f"of {np.count_nonzero(times <= stop)} vectors"
        )

    with watching(box.port) as url, ob.Sender(box.port, session="S01") as sender:
        page.goto(url)
        wait_for_text(page, "#banner", "Waiting for vectors")
        send_interval(0, FAILURE_TIME)
        wait_for_text(page, "#banner", "No alarms")
        assert page.inner_text("h1") == "S01 · Batch 1"

        box.kill()
        wait_for_text(page, "#banner", "The box does not answer")
        box.start()
        send_interval(FAILURE_TIME, FAILURE_TIME + 5)
        wait_for_text(page, "#banner", "C3 noisy since 1:00")
        assert page.locator("#channels .bad b").all_inner_texts() == ["C3"]
        assert box.search_log("C3 noisy since 1:00")

        send_interval(FAILURE_TIME + 5, 99)
        counts = page.locator("#counts .vectors").all_inner_texts()
        kept_trials = page.locator("#counts .trials").all_inner_texts()
        status_output = run_cli("status", "--port", box.port).stdout

        with ob.Receiver(box.port) as receiver:
            sender.trigger()
            batch = receiver.receive(TIMEOUT_SECONDS)
        assert counts[0] == f"{len(batch.values)} of {len(X)}"
        assert len(batch.values) == verdict.keep.sum() < len(X)
        for index, label in enumerate(["left", "right"]):
            in_class = np.asarray(batch.labels) == label
            expected_vectors = f"{in_class.sum()} of {(labels == label).sum()}"
            kept_trial_count = len(set(np.asarray(batch.groups)[in_class]))
            expected_trials = f"{kept_trial_count} of {len(set(trials[labels == label]))}"
            assert counts[1 + index] == expected_vectors
            assert kept_trials[index] == expected_trials
            assert (
                f"class {label}: {expected_vectors} vectors, {expected_trials} trials"
                in status_output
            )
        assert re.search("ALARM +C3 noisy since 1:00", status_output)

        wait_for_text(page, "#banner", f"Batch 1 is done: kept {counts[0]}")
        wait_for_text(page, "#batches tr", counts[0])
        page.frame_locator("#report iframe").get_by_text("S01 · Batch 1").first.wait_for()
    wait_for_text(page, "#offline:visible", "The monitor has stopped")
    assert page.title().startswith("Stopped")


def test_operator_corrects_a_calibration_by_keyboard_on_a_phone(page, band_powers):
    names, X, times, labels, trials = band_powers

    def press_button(name):
        page.get_by_role("button", name=name).press("Enter")

    page.set_viewport_size({"width": 360, "height": 700})
    box = ob.Box(port=0, rule="auto", names=names)
    with box, watching(box.port) as url:
        page.goto(url)
        with ob.Sender(box.port, session="S01") as sender:
            sender.send(X, times=times, labels=labels, groups=trials)
        wait_for_text(page, "#banner", "Check the contact of C3")
        press_button("Exempt C3")
        page.get_by_label("keep:0.95").press("Space")
        expected = ob.prune(X, "keep:0.95", names=names, exempt=["C3"], labels=labels).keep.sum()
        wait_for_text(page, "#effect", f"would keep {expected} of {len(X)} vectors with keep:0.95")
        assert page.evaluate("document.activeElement.value") == "keep:0.95"
        assert page.locator("#banner").bounding_box()["y"] >= 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        press_button("Apply")
        wait_for_text(page, "#banner", "No alarms")

        press_button("Start over…")
        wait_for_text(page, "dialog[open]", f"sets aside {len(X)} vectors of session S01")
        page.press("#confirm", "Enter")
        wait_for_text(page, "#banner", f"Set aside: {len(X)} vectors of S01")
        press_button("Restore calibration")
        wait_for_text(page, "dialog[open]", f"will have {len(X)} vectors")
        page.press("#confirm", "Enter")
        wait_for_text(page, "#total", f"{expected} of {len(X)}")

        with ob.Receiver(box.port) as receiver:
            with ob.Sender(box.port, session="S01") as new_sender:
                new_sender.trigger()
            assert len(receiver.receive(TIMEOUT_SECONDS).values) == expected
            wait_for_text(page, "#banner", "Batch 1 is done")
            press_button("Prune batch 1 again")
            wait_for_text(page, "#effect", "A new batch from batch 1")
            page.fill("#rule-text", "none")
            wait_for_text(page, "#effect", f"would keep {len(X)} of {len(X)}")
            page.press("#rule-text", "Enter")
            batch = receiver.receive(TIMEOUT_SECONDS)
        assert (batch.source_batch, len(batch.values)) == (1, len(X))

        page.goto(url.partition("#")[0])
        page.locator("#read-only").wait_for(state="attached")
        assert page.locator(".action:visible").count() == 0


def test_form_keeps_the_settings_of_two_subjects_apart(page):
    X = np.random.default_rng(0).lognormal(3, 0.3, (200, 3))
    with ob.Box(port=0, rule="keep:0.9", exempt=[2]) as box, watching(box.port) as url:
        with ob.Sender(box.port, session="S01") as sender:
            sender.send(X)
            page.goto(url)
            wait_for_text(page, "#total", "of 200")
            page.fill("#rule-text", "keep:0.5")
            wait_for_text(page, "#effect", "would keep 100 of 200")
            sender.trigger(wait=True)
            sender.set_rule("auto", exempt=[])
        wait_for_text(page, "#outcome", "your choice was cancelled")
        assert page.get_attribute("#apply", "aria-disabled") == "true"

        # The open batch is empty and the box has no names, so only batch 1 has the columns.
        page.get_by_role("button", name="Prune batch 1 again").click()
        wait_for_text(page, "#effect", "batch 1 of session S01 would keep 180 of 200")
        assert page.inner_text("#exempt-summary") == "Exempt columns: column 2"
        assert page.locator("#exempt-columns input").count() == 3


def test_seventh_copy_of_the_page_loads_and_sees_the_end(page, monkeypatch):
    """Frames share the browser's six connections as tabs do, and open much faster."""
    with Feed("S01") as feed:
        page.goto(feed.url)
        for index in range(6):
            frame_html = f'<iframe id="copy{index}" src="?{index}"></iframe>'
            page.evaluate("html => document.body.insertAdjacentHTML('beforeend', html)", frame_html)
            page.frame_locator(f"#copy{index}").get_by_text("Waiting for vectors").wait_for()
        monkeypatch.setattr("outlierbox.monitor.server.CLIENT_TIMEOUT_SECONDS", 1.5)
    wait_for_text(page, "#banner:visible", "The run has finished")


def test_page_shows_gate_with_raw_producer(page, band_powers):
    names, X, times, *_ = band_powers
    bounds = ob.prune(X[times <= FAILURE_TIME], "auto", names=names).bounds
    rows = times > 40
    box = ob.Box(port=0, gate=bounds, follow=True)
    with box, watching(box.port) as url, RawZmqClient(box.port) as client:
        page.goto(url)
        client.send_vectors(X[rows], time=times[rows].tolist())
        wait_for_text(page, "#total", f"of {rows.sum()} vectors")
        passed_count = client.get_status()["gate"]["passed"]
        wait_for_text(page, "#total .vectors", f"{passed_count} of {rows.sum()}")
        wait_for_text(
            page, "#banner", re.compile(r"The gate has rejected \d+% for 1\d s, mostly for C3")
        )
        assert page.inner_text("#detail-name") == "C3"
        page.get_by_title("Cz").click()
        assert page.inner_text("#detail-name") == "Cz"


def test_names_and_labels_are_escaped(page):
    markup = "<img src=x onerror=alert(1)>"
    X = np.random.default_rng(0).normal(size=(200, 2))
    page.set_viewport_size({"width": 360, "height": 700})
    with Feed(markup, names=[markup, "C4"], command=["outlierbox", "run", "a b.toml"]) as feed:
        feed.add(X, labels=[markup, None] * 100)
        feed.set_alarms([BadChannel(0, markup, "flat", 1)])
        page.goto(feed.url)
        for selector in "h1", "#banner", ".class h2", "#channels .bad", "#alternatives":
            wait_for_text(page, selector, markup)
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_banner_reports_missing_data(page, monkeypatch):
    with Feed("S01") as feed:
        feed.add(np.random.default_rng(0).normal(size=(200, 2)))
        page.goto(feed.url)
        wait_for_text(page, "#total", "of 200 vectors")
        monkeypatch.setattr("outlierbox.monitor.state.NO_DATA_TIMEOUT_SECONDS", 0)
        wait_for_text(page, "#banner", "No data for")


@pytest.mark.parametrize("names", [None, [f"alpha_power_C{n}" for n in range(9)]])
def test_tile_names_are_not_truncated(page, names):
    with Feed("S01", names=names) as feed:
        feed.add(np.random.default_rng(0).normal(size=(50, 9)))
        page.goto(feed.url)
        wait_for_text(page, "#channels b", "8")
        check_all_fit = "tiles => tiles.every(name => name.scrollWidth <= name.clientWidth)"
        assert page.locator("#channels b").evaluate_all(check_all_fit)


def test_banner_shows_pruning_error(page):
    with Feed("S01", per_class=True) as feed:
        feed.add(np.eye(3))
        page.goto(feed.url)
        wait_for_text(page, "#banner", "needs labels")
