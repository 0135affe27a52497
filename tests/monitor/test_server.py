import errno
import html
import http.client
import json
import re
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.monitor import Feed, watching
from outlierbox.monitor.actions import BoxActions
from outlierbox.stream.storage.buffer import VectorBuffer
from tests.support.boxes import (
    STIMULATIONS_IN,
    STIMULATIONS_OUT,
    TIMEOUT_SECONDS,
    RawZmqClient,
    wait_until,
)

POWERS = np.random.default_rng(0).lognormal(3, 0.3, (400, 4))
NAMES = ["C3", "Cz", "C4", "Pz"]


def send_request(url, path="/", method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)
    connection.request(method, path, body, headers)
    return closing(connection.getresponse())


def fetch_snapshot(url):
    with send_request(url, "/updates") as response:
        return json.load(response)


def wait_for_fragment(url, element_id, text):
    """Return the HTML of an element of the page, once it contains `text`."""

    def find_fragment():
        fragment = fetch_snapshot(url)["fragments"][element_id]
        return fragment if text in fragment else None

    return wait_until(find_fragment)


def post_action(url, path, action, **headers):
    """Send `action` as the page at `url` does, but with `headers`; return the status and text."""
    address = urlsplit(url)
    headers = {"Origin": f"http://{address.netloc}", "X-Token": url.partition("=")[2]} | headers
    batch_key = wait_until(lambda: fetch_snapshot(url)["settings"])["batchKey"]
    body = json.dumps({"batchKey": batch_key} | action)
    with send_request(url, path, "POST", body, **headers) as response:
        return response.status, " ".join(json.load(response))


def test_feed_accepts_only_local_get_requests():
    with Feed("S01") as feed:
        assert feed.url.startswith("http://127.0.0.1:")
        for expected_status, request in [
            (200, {}),
            (200, {"Host": "localhost:9000"}),
            (403, {"Host": "example.org"}),
            (403, {"Host": "localhost.example.org", "path": "/updates"}),
            (404, {"path": "/batches/1"}),
            (404, {"path": "/page.js"}),
            (403, {"method": "POST"}),
        ]:
            with send_request(feed.url, **request) as response:
                assert response.status == expected_status


def test_explicit_port_in_use_is_rejected():
    with Feed("S01") as feed:
        port = urlsplit(feed.url).port
        with pytest.raises(OSError, match="cannot listen"), Feed("", port=port):
            pass


def test_counts_match_verdict_for_mixed_precision_chunks():
    groups = np.arange(400) // 10
    labels = groups % 2
    X = POWERS.astype(np.float32).astype(float)
    X[[5, 125], 0] = 1e6
    keep = ob.prune(X, "auto", labels=labels, groups=groups, whole_groups=True).keep
    with Feed("S01", whole_groups=True) as feed:
        for rows in np.array_split(np.arange(400), 7):
            chunk = X[rows].astype(np.float32) if rows[0] < 200 else X[rows]
            feed.add(chunk, rows / 4, labels[rows], groups[rows])
        counts = wait_for_fragment(feed.url, "counts", 'exact="true"')
    assert re.findall(r'"vectors">(\d+) of', counts) == [
        str(keep[rows].sum()) for rows in (..., labels == 0, labels == 1)
    ]
    assert re.findall(r'"trials">(\d+)', counts)[0] == str(keep[labels == 0].sum() // 10)


def test_feed_rejects_labels_of_wrong_length():
    with pytest.raises(ValueError, match="labels must have one entry per row, got 1 for 400"):
        Feed("S01").add(POWERS, labels=["left"])


def test_page_stops_when_serve_is_killed(start_server):
    box = start_server("--monitor")
    url = wait_until(lambda: box.search_log(r"http://\S+"))[0]
    with RawZmqClient(box.port) as client:
        client.send_vectors(POWERS[:20])
        wait_for_fragment(url, "counts", "of 20</span>")
    box.kill()
    with pytest.raises(OSError):
        wait_until(lambda: not fetch_snapshot(url))


@pytest.mark.parametrize("step", [0.25, 250], ids=["seconds", "milliseconds"])
def test_alarms_reach_every_output(caplog, step):
    bounds = ob.prune(POWERS, "auto", names=NAMES).bounds
    with ob.Box(port=0, gate=bounds) as box, RawZmqClient(box.port) as client:
        client[STIMULATIONS_OUT]  # connect before the alarms are raised
        client.send_vectors(POWERS[:60] * [1, 0, 1, 1], time=(np.arange(60) * step).tolist())
        alarms = []
        while len(alarms) < 2:
            notification = client.receive_notification()
            if notification["type"] == "alarm":
                alarms.append(notification)
        active_alarms = client.get_status()["alarms"]
    assert [(alarm["cause"], alarm["name"], alarm["active"]) for alarm in alarms] == [
        ("flat", "Cz", True),
        ("rejecting", "Cz", True),
    ]
    assert [alarm["cause"] for alarm in active_alarms] == ["flat", "rejecting"]
    assert "Cz flat since 0:00" in caplog.text
    assert "the gate has rejected 100% for 10 s, mostly for Cz" in caplog.text


def test_page_tracks_then_gate_box():
    box = ob.Box(port=0, then_gate=True, names=NAMES, exempt=["Pz"])
    with box, watching(box.port) as url, ob.Sender(box.port) as sender:
        wait_for_fragment(url, "notes", "calibrating")
        sender.send(POWERS)
        sender.trigger()
        wait_for_fragment(url, "report", "iframe")
        with send_request(url, "/batches/1") as response:
            assert f"outlierbox batches reprune 1 --port {box.port} " in response.read().decode()
        sender.send(POWERS[:3])
        wait_for_fragment(url, "notes", "no consumer")


def test_gate_tracks_drift():
    bounds = ob.prune(POWERS, "auto").bounds
    drifting = POWERS * np.exp(np.linspace(0, 2, 400))[:, None]
    assert bounds.check(drifting[-50:]).keep.mean() < 0.5
    box = ob.Box(port=0, gate=bounds, follow=True)
    with box, ob.Sender(box.port) as sender, ob.Receiver(box.port) as receiver:
        for rows in np.split(np.arange(400), 40):
            sender.send(drifting[rows], times=2.0 * rows)
            passed = receiver.passed(TIMEOUT_SECONDS)
    assert len(passed.values) >= 9


def test_actions_need_the_token_the_origin_and_the_current_batch():
    action = {"action": "rule", "rule": "keep:0.9", "exempt": []}
    with ob.Box(port=0) as box, watching(box.port) as url, RawZmqClient(box.port) as client:
        token = url.partition("#token=")[2]
        for path, headers in ("/", {}), ("/updates", {}), ("/", {"Host": "example.org"}):
            with send_request(url, path, **headers) as response:
                assert token not in response.read().decode()
        for headers in (
            {"X-Token": ""},
            {"X-Token": token[:-1]},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "http://example.org", "Host": "example.org"},
        ):
            assert post_action(url, "/apply", action, **headers)[0] == 403
        for changes, expected_cause in (
            ({"rule": "bogus"}, "bogus"),
            ({"batchKey": "1"}, "has changed"),
            ({"exempt": 3}, "exempt"),
        ):
            status, text = post_action(url, "/apply", action | changes)
            assert (status, expected_cause in text) == (400, True)
        assert post_action(url, "/preview", action)[0] == 200
        assert client.get_status()["settings"]["rule"].startswith("quantile")
        assert post_action(url, "/apply", action)[0] == 200
        assert client.get_status()["settings"]["rule"] == "keep:0.9"


def test_action_for_an_empty_batch_is_refused_once_a_session_has_begun():
    with ob.Box(port=0) as box, watching(box.port) as url, RawZmqClient(box.port) as client:
        batch_key = wait_until(lambda: fetch_snapshot(url)["settings"])["batchKey"]
        client.send_vectors(POWERS[:20])
        wait_for_fragment(url, "counts", "of 20</span>")
        status, text = post_action(url, "/apply", {"action": "reset", "batchKey": batch_key})
        assert (status, "has changed" in text) == (400, True)
        assert client.get_status()["buffered"] == 20


@pytest.mark.filterwarnings("ignore:session S02 began")
def test_action_is_refused_if_the_session_changes_after_its_check(monkeypatch):
    fetch_status = BoxActions._fetch_status

    def begin_next_session_after_check(actions, action):
        status = fetch_status(actions, action)
        with ob.Sender(box.port, session="S02") as sender:
            sender.send(POWERS[:30])
        return status

    monkeypatch.setattr(BoxActions, "_fetch_status", begin_next_session_after_check)
    with ob.Box(port=0) as box, watching(box.port) as url, RawZmqClient(box.port) as client:
        with ob.Sender(box.port, session="S01") as sender:
            sender.send(POWERS[:20])
        wait_for_fragment(url, "counts", "of 20</span>")
        status, text = post_action(url, "/apply", {"action": "reset"})
        assert (status, "has changed" in text) == (400, True)
        assert client.get_status()["buffered"] == 30


def test_action_is_refused_while_a_trigger_is_pending():
    with ob.Box(port=0) as box, watching(box.port) as url, RawZmqClient(box.port) as client:
        client.send_vectors(POWERS[:20])
        wait_for_fragment(url, "counts", "of 20</span>")
        client[STIMULATIONS_IN].send_json({"type": "trigger", "count": 21})
        wait_until(lambda: client.get_status()["state"] == "triggered")
        status, text = post_action(url, "/apply", {"action": "reset"})
        assert (status, "closing a batch" in text) == (400, True)


def test_exemption_of_one_subject_does_not_hide_a_fault_of_the_next():
    action = {"action": "rule", "rule": "auto"}
    times = np.arange(400) / 4
    faulty_powers = POWERS.copy()
    faulty_powers[(times > 20) & (times < 85), 0] *= 50
    with ob.Box(port=0, rule="auto", names=NAMES) as box, watching(box.port) as url:
        with ob.Sender(box.port, session="S01") as sender:
            sender.send(POWERS, times=times)
            wait_for_fragment(url, "counts", "of 400</span>")
            sender.set_rule(exempt=["C3"])
            wait_for_fragment(url, "notes", "without limits or alarms: C3")
            sender.trigger(wait=True)
        wait_for_fragment(url, "banner", "Batch 1 is done")
        assert post_action(url, "/apply", action | {"exempt": ["C3"]})[0] == 200
        with ob.Sender(box.port, session="S02") as sender:
            sender.send(faulty_powers, times=times)
        banner = wait_for_fragment(url, "banner", "Still exempt: C3")
        assert "chosen for S01" in banner
        assert "Exempt C3…" in banner
        post_action(url, "/apply", action | {"exempt": ["C3"]})
        wait_for_fragment(url, "banner", "No alarms")
        post_action(url, "/apply", action | {"exempt": []})
        wait_for_fragment(url, "banner", "C3 was faulty in 6")


def test_preview_refuses_to_restore_another_session():
    with ob.Box(port=0) as box, watching(box.port) as url:
        with ob.Sender(box.port, session="S01") as sender:
            sender.send(POWERS)
            path = sender.reset()
        with ob.Sender(box.port, session="S02") as sender:
            sender.send(POWERS[:20])
        wait_for_fragment(url, "counts", "of 20</span>")
        status, text = post_action(url, "/preview", {"action": "restore", "path": str(path)})
    assert (status, "400 vectors of session S01, but" in text) == (400, True)


def test_report_shows_a_batch_as_it_was_pruned(run_cli):
    box = ob.Box(port=0, rule="keep:0.75", names=NAMES)
    with box, watching(box.port) as url, ob.Sender(box.port, session="S01") as sender:
        sender.send(POWERS)
        fragment = wait_for_fragment(url, "alternatives", "keep:0.95")
        sender.trigger(wait=True)
        run_cli(*re.search(r'"outlierbox (set-rule [^"]* keep:0.95)"', fragment)[1].split())
        wait_until(lambda: fetch_snapshot(url)["settings"]["rule"] == "keep:0.95")
        wait_for_fragment(url, "heading", "S01 · Batch 1")
        with send_request(url, "/batches/1") as response:
            assert "300 of 400" in response.read().decode()


@pytest.mark.filterwarnings("ignore::outlierbox.PruningWarning")
def test_page_explains_repairs_and_the_selection_of_cv():
    labels = np.arange(400) % 2
    values = np.random.default_rng(0).standard_cauchy((400, 4)) + labels[:, None]
    verdict = ob.prune(values, "cv", labels=labels)
    with Feed("S01", rule="cv") as feed:
        feed.add(values, labels=labels)
        counts = wait_for_fragment(feed.url, "counts", f"{len(verdict.repaired)} of them repaired")
    assert verdict.bounds.selections[0].format_line() in html.unescape(counts)


def test_feed_raises_alarms_and_says_what_to_do():
    times = np.arange(400) / 8
    with Feed("S01", names=NAMES) as feed:
        feed.add(POWERS * np.where(times < 38, 1, 50)[:, None], times)
        banner = wait_for_fragment(feed.url, "banner", "Most channels too high since 0:38")
    assert "Check the reference" in banner


def test_banner_is_never_green_for_a_shifted_batch_without_times():
    statuses = set()

    def find_warning():
        snapshot = fetch_snapshot(feed.url)
        statuses.add(snapshot["status"])
        return snapshot["status"] == "warning" and snapshot["title"]

    with Feed("S01", names=NAMES) as feed:
        feed.add(POWERS * np.where(np.arange(400) < 60, 1, 50)[:, None])
        assert "Most channels changed level in 85% of the batch" in wait_until(find_warning)
    assert "ok" not in statuses


def test_banner_shows_a_journal_error(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with ob.Box(port=0) as box, watching(box.port) as url, RawZmqClient(box.port) as client:
        with monkeypatch.context() as patch:
            patch.setattr(VectorBuffer, "append_vectors", raise_disk_full)
            client.send_vectors(POWERS[:5])
            wait_for_fragment(url, "banner", "No space left on device")
        wait_for_fragment(url, "counts", "of 5</span>")


def test_gate_draws_its_amplitude_limits_and_judges_recent_vectors():
    bounds = ob.prune(POWERS, "zscore:100", names=NAMES).bounds
    amplitude_bounds = ob.prune(POWERS, "zscore:3", names=NAMES).bounds
    times = np.arange(400) / 8
    amplitudes = np.where((times < 40)[:, None], [1e3, 20, 20, 20], 20)
    with Feed("S01") as feed:
        for rows, expected_banner in (times < 40, "are rejected"), (times >= 40, "No alarms"):
            feed.add_gated(
                *(POWERS[rows], times[rows], times[rows] >= 40, bounds),
                amplitudes=amplitudes[rows],
                amplitude_bounds=amplitude_bounds,
            )
            wait_for_fragment(feed.url, "banner", expected_banner)
        channels = fetch_snapshot(feed.url)["traces"][1]["channels"]
    assert [channel["name"] for channel in channels if channel["violationFraction"]] == ["C3 µV"]


@pytest.mark.filterwarnings("ignore::outlierbox.PruningWarning")
def test_batch_of_several_blocks_is_pruned_exactly():
    values = np.random.default_rng(0).lognormal(3, 0.3, (20_000, 64))
    with Feed("S01", rule="quantile") as feed:
        feed.add(values)
        counts = wait_for_fragment(feed.url, "counts", 'exact="true"')
    assert f"{ob.prune(values, 'quantile').keep.sum():,} of 20,000" in counts
