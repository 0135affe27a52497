import asyncio
import inspect
from contextlib import suppress

import numpy as np
import pytest

import outlierbox as ob
from outlierbox.stream.clients.connection import request_status
from tests.support.boxes import TIMEOUT_SECONDS, wait_until
from tests.support.clients import X, receive_batch, send_batch


def count_undelivered(port):
    return request_status(port=port)["undelivered"]


def test_signatures_equal_those_of_receiver():
    for name in "__init__", "receive", "passed", "reprune_batch", "close":
        signature = inspect.signature(getattr(ob.AsyncReceiver, name))
        assert signature == inspect.signature(getattr(ob.Receiver, name))


def test_iteration_yields_batches_while_event_loop_runs(box_port):
    async def send_batches():
        for row_count in 100, 200:
            await asyncio.sleep(0.01)  # which never ends if the receiver blocks the event loop
            send_batch(box_port, X[:row_count])

    async def receive_batches():
        batches = []
        async with asyncio.TaskGroup() as tasks, ob.AsyncReceiver(box_port) as receiver:
            tasks.create_task(send_batches())
            async for batch in receiver:
                batches.append(batch)
                if len(batches) == 2:
                    return [*batches, await receiver.reprune_batch(1, "none")]
        return None

    batches = asyncio.run(receive_batches())

    assert [batch.received for batch in batches] == [100, 200, 100]
    np.testing.assert_array_equal(batches[1].values, X[:200][ob.prune(X[:200]).keep])
    np.testing.assert_array_equal(batches[2].values, X[:100])
    assert count_undelivered(box_port) == 0


@pytest.mark.filterwarnings("ignore:.*earlier consumer")
@pytest.mark.parametrize("receives_again", [False, True])
def test_call_cancelled_after_fetching_confirms_nothing(box_port, monkeypatch, receives_again):
    send_batch(box_port)
    fetched_batches = []
    receive = ob.Receiver.receive

    def receive_and_record(self, timeout):
        fetched_batches.append(receive(self, timeout))
        return fetched_batches[-1]

    monkeypatch.setattr(ob.Receiver, "receive", receive_and_record)

    async def cancel_receive():
        async with ob.AsyncReceiver(box_port) as receiver:
            task = asyncio.create_task(receiver.receive())
            await asyncio.sleep(0)
            wait_until(lambda: fetched_batches)  # blocks the loop, so the task cannot return
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await receiver.receive(TIMEOUT_SECONDS) if receives_again else None

    batch = asyncio.run(cancel_receive()) or receive_batch(box_port)

    assert batch.number == 1
    assert count_undelivered(box_port) == 0


async def call_with_random_cancellations(call, rng):
    """Repeat `call()`, cancelled after a random and growing delay, until it returns."""
    for max_delay_seconds in np.geomspace(1e-4, TIMEOUT_SECONDS, 20):
        with suppress(TimeoutError):
            return await asyncio.wait_for(call(), rng.uniform(0, max_delay_seconds))
    raise AssertionError("every call was cancelled")


def test_random_cancellations_lose_and_repeat_no_batch(box_port):
    rng = np.random.default_rng(0)

    async def receive_numbers():
        with ob.Sender(box_port) as sender:
            async with ob.AsyncReceiver(box_port) as receiver:
                numbers = []
                for _ in range(20):
                    sender.send(X)
                    sender.trigger()
                    batch = await call_with_random_cancellations(receiver.receive, rng)
                    numbers.append(batch.number)
                return numbers

    assert asyncio.run(receive_numbers()) == list(range(1, 21))
    assert count_undelivered(box_port) == 0


def test_random_cancellations_lose_no_gate_output():
    rng = np.random.default_rng(0)

    async def read_indices(sender, port):
        async with ob.AsyncReceiver(port) as receiver:
            indices = []
            for _ in range(10):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(receiver.passed(), 0.005)
                sender.send(np.zeros(X.shape[1]))
                live = await call_with_random_cancellations(receiver.passed, rng)
                indices += live.index.tolist()
            return indices

    with ob.Box(port=0, gate=ob.prune(X).bounds) as box, ob.Sender(box.port) as sender:
        assert asyncio.run(read_indices(sender, box.port)) == list(range(10))


@pytest.mark.filterwarnings("ignore:.*earlier consumer")
def test_error_in_block_leaves_batch_on_offer(box_port):
    async def fail_after_receive():
        async with ob.AsyncReceiver(box_port) as receiver:
            await receiver.receive()
            raise KeyError

    send_batch(box_port)
    with pytest.raises(KeyError):
        asyncio.run(fail_after_receive())

    assert receive_batch(box_port).number == 1


def test_close_ends_call_of_another_task(box_port):
    async def close_during_receive():
        receiver = ob.AsyncReceiver(box_port)
        with pytest.raises(TimeoutError, match=r"no batch|no answer"):
            await receiver.receive(0)
        task = asyncio.create_task(receiver.receive())
        await asyncio.sleep(0)
        await receiver.close()
        with pytest.raises(ValueError, match="closed"):
            await task

    asyncio.run(close_during_receive())
