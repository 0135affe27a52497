"""On any kind of exit, a `Sender` loses no vector and a `Receiver` confirms no unused batch."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import numpy as np
import psutil
import pytest

import outlierbox as ob
from outlierbox.stream.clients import connection
from outlierbox.stream.protocol.errors import NoAnswerError
from tests.support.boxes import (
    STIMULATIONS_OUT,
    TIMEOUT_SECONDS,
    RawZmqClient,
    find_free_port,
)
from tests.support.clients import X, find_npz_paths, receive_batch, send_batch


@pytest.fixture
def box_port():
    with ob.Box(port=0, rule="quantile:0,1") as box:
        yield box.port


def capture_stderr(script):
    command = [sys.executable, "-c", f"import sys, outlierbox as ob\n{script}"]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=2 * TIMEOUT_SECONDS
    ).stderr


def make_interrupting_tracer(opcode_index, module="outlierbox"):
    """Return a trace function that raises KeyboardInterrupt at one opcode of `module`."""
    opcode_indices = count()

    def trace_opcodes(frame, event, _):
        if module not in frame.f_globals.get("__name__", ""):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and next(opcode_indices) == opcode_index:
            raise KeyboardInterrupt
        return trace_opcodes

    return trace_opcodes


@pytest.mark.parametrize(("row_count", "step"), [(1, 1), (40, 11)])
def test_send_is_atomic_under_ctrl_c(box_port, row_count, step):
    completed_values = set()
    with ob.Sender(box_port) as sender:
        for opcode_index in count(0, step):
            block = np.full((row_count, 1), float(opcode_index))
            sys.settrace(make_interrupting_tracer(opcode_index))
            with suppress(KeyboardInterrupt):
                sender.send(block if row_count > 1 else block[0], labels=1, times=opcode_index)
                break
            sys.settrace(None)
            sender.send([-1.0 - opcode_index], labels=1, times=-1 - opcode_index)
            completed_values.add(-1 - opcode_index)
        sys.settrace(None)
        sender.trigger()
    batch = receive_batch(box_port)
    values, counts = np.unique(batch.values, return_counts=True)
    assert len(completed_values) > 50
    assert completed_values | {opcode_index} <= set(values)
    assert counts.tolist() == np.where(values < 0, 1, row_count).tolist()
    assert batch.times.tolist() == batch.values.ravel().tolist()


def test_receiver_survives_ctrl_c_during_reply(box_port):
    send_batch(box_port)
    with ob.Receiver(box_port) as receiver:
        for opcode_index in count(0, 3):
            time.sleep(0.002)
            sys.settrace(make_interrupting_tracer(opcode_index, "clients.connection"))
            try:
                batch = receiver.receive(TIMEOUT_SECONDS)
                break
            except KeyboardInterrupt:
                continue
            finally:
                sys.settrace(None)
    np.testing.assert_array_equal(batch.values, X)


def test_undeliverable_batches_are_saved_to_named_files():
    port = find_free_port()
    sender = ob.Sender(port, session="S01", timeout=0.05)
    with pytest.raises(NoAnswerError, match="not confirmed") as raised, sender:
        sender.send(X, labels=np.arange(2000) % 2)
        sender.trigger()
        sender.send(X[0])
        sender.flush()
    first, second = find_npz_paths(raised.value)
    assert np.load(second)["X"].tolist() == X[:1].tolist()
    with ob.Box(port, resume=first):
        with ob.Sender(port, session="S01") as sender:
            sender.trigger()
        batch = receive_batch(port)
    np.testing.assert_array_equal(batch.values, X[ob.prune(X).keep])
    assert (batch.labels.tolist(), batch.session) == ((batch.index % 2).tolist(), "S01")


def test_caller_error_takes_precedence_over_close_error(caplog):
    with pytest.raises(ZeroDivisionError), ob.Sender(find_free_port(), timeout=0.05) as sender:
        sender.send(X)
        raise ZeroDivisionError
    np.testing.assert_array_equal(np.load(*find_npz_paths(caplog.text))["X"], X)


def test_ctrl_c_during_close_saves_immediately():
    stderr = capture_stderr(f"""
import _thread, threading
with ob.Sender({find_free_port()}, timeout=None) as sender:
    sender.send([1, 2])
    threading.Timer(0.2, _thread.interrupt_main).start()
""")
    assert np.load(*find_npz_paths(stderr))["X"].tolist() == [[1, 2]]


def test_unclosed_sender_saves_at_exit():
    stderr = capture_stderr(
        f"sender = ob.Sender({find_free_port()}, timeout=0.05); sender.send([1, 2])"
    )
    assert np.load(*find_npz_paths(stderr))["X"].tolist() == [[1, 2]]


def test_uncaught_exception_ends_unclosed_senders_session(box_port):
    capture_stderr(f"sender = ob.Sender({box_port}); sender.send([1] * 6); sender.flush(); 1 / 0")
    with pytest.warns(UserWarning, match=r"\.npz"):
        send_batch(box_port)
    assert receive_batch(box_port).received == 2000


needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@needs_fork
def test_forked_child_needs_its_own_sender(box_port):
    stderr = capture_stderr(f"""
import multiprocessing, numpy as np
def run_child():
    global child_sender
    child_sender = ob.Sender({box_port})
    for vector in np.ones((5000, 2)):
        child_sender.send(vector)
    try:
        inherited.send([1, 2])
    except ValueError as error:
        print(error, file=sys.stderr)
with ob.Sender({box_port}) as inherited:
    child = multiprocessing.get_context("fork").Process(target=run_child)
    child.start()
    child.join()
""")
    assert "make one in the child" in stderr
    assert connection.request_status(port=box_port)["buffered"] == 5000


def test_garbage_collected_senders_flush_and_close(box_port):
    process = psutil.Process()
    count_descriptors = process.num_handles if psutil.WINDOWS else process.num_fds
    initial_count = count_descriptors()
    for row in range(30):
        ob.Sender(box_port, session="S01").send(X[row])
    assert count_descriptors() < initial_count + 60
    assert connection.request_status(port=box_port)["buffered"] == 30


@pytest.mark.parametrize(
    ("error", "is_redelivered"),
    [(ZeroDivisionError(), True), (SystemExit("failed"), True), (SystemExit(0), False)],
)
def test_only_clean_exit_confirms_batch(box_port, error, is_redelivered):
    send_batch(box_port)
    send_batch(box_port, X[:100])
    with pytest.raises(type(error)), ob.Receiver(box_port) as receiver:
        receiver.receive(TIMEOUT_SECONDS)
        raise error
    if is_redelivered:
        with pytest.warns(UserWarning, match="earlier consumer"):
            assert receive_batch(box_port).number == 1
    assert receive_batch(box_port).number == 2
    with RawZmqClient(box_port) as client:
        assert not client[STIMULATIONS_OUT].poll(100)


def test_unclosed_receiver_confirms_nothing(box_port):
    send_batch(box_port)
    stderr = capture_stderr(f"ob.Receiver({box_port}).receive(30); sys.exit('failed')")
    assert "batch 1 stays on offer" in stderr
    with pytest.warns(UserWarning, match="earlier consumer"):
        assert receive_batch(box_port).number == 1


def test_next_receiver_confirms_orphaned_delivery(box_port, monkeypatch):
    for _ in range(2):
        send_batch(box_port)
    assert ob.Receiver(box_port).receive(TIMEOUT_SECONDS).number == 1
    monkeypatch.setattr(sys, "last_value", NameError(), raising=False)  # a typo in `python -i`
    assert receive_batch(box_port).number == 2


def test_cancelled_receive_loses_no_batch(box_port):
    async def cancel_then_receive(receiver):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(receiver.receive), 0.1)
        with pytest.raises(TimeoutError):
            receiver.receive(0)
        send_batch(box_port)
        return await asyncio.to_thread(receiver.receive, TIMEOUT_SECONDS)

    async def cancel_then_close():
        with suppress(TimeoutError), ob.Receiver(box_port) as receiver:
            await asyncio.wait_for(asyncio.to_thread(receiver.receive), 0.1)

    asyncio.run(cancel_then_close())  # which waits for the thread
    with ob.Receiver(box_port) as receiver:
        assert asyncio.run(cancel_then_receive(receiver)).number == 1
