"""Absent, stalled and numerous named consumers neither block a box nor fill its memory."""

import pytest

from outlierbox.stream.engine.delivery import BackpressureError
from outlierbox.stream.engine.named_consumers import MAX_NAMED_CONSUMERS
from outlierbox.stream.protocol.limits import MIB
from tests.support.engine_driver import EngineDriver, load_quarantine_files


def close_batch(driver, value):
    driver.send_values(value)
    driver.send_trigger(ordered=True)


def close_and_confirm_batches(driver, batch_count, consumer):
    delivery = driver.machine.delivery
    for number in range(1, batch_count + 1):
        close_batch(driver, number)
        batch = next(delivery.iter_named_batches(consumer, "", driver.now))
        assert batch.number == number
        delivery.confirm_batch(batch.token, consumer)


def test_absent_default_consumer_does_not_block_named_one():
    driver = EngineDriver(max_undelivered=3 * MIB)
    driver.machine.delivery.attach_receiver(1, "trainer")
    close_and_confirm_batches(driver, 6, "trainer")

    assert driver.pop_batch_values() == [[4], [5], [6]]


def test_connected_default_consumer_misses_no_batch():
    driver = EngineDriver(max_undelivered=3 * MIB)
    driver.machine.delivery.attach_receiver(1, "trainer")
    driver.machine.delivery.attach_receiver(2, "")
    with pytest.raises(BackpressureError):
        close_and_confirm_batches(driver, 4, "trainer")

    assert driver.pop_batch_values() == [[1], [2], [3]]


def test_batches_of_stalled_consumer_leave_memory_for_files(state_directory):
    driver = EngineDriver(max_undelivered=3 * MIB)
    driver.machine.delivery.attach_receiver(1, "logger")
    for value in range(5):
        close_batch(driver, value)
        assert driver.pop_batch_values() == [[value]]

    waiting_batches = driver.machine.delivery.iter_named_batches("logger", "", driver.now)
    assert [batch.number for batch in waiting_batches] == [3, 4, 5]
    assert sorted(file["X"].item() for file in load_quarantine_files(state_directory)) == [0, 1]


def test_name_limit_counts_only_connected_consumers():
    delivery = EngineDriver().machine.delivery
    for receiver in range(1, MAX_NAMED_CONSUMERS + 1):
        delivery.attach_receiver(receiver, f"trainer-{receiver}")
    with pytest.raises(ValueError, match="at most 256"):
        delivery.attach_receiver(1000, "logger")
    delivery.detach_receiver(7)
    delivery.attach_receiver(1000, "logger")

    names = delivery.list_consumer_names()
    assert (len(names), names[-1]) == (MAX_NAMED_CONSUMERS, "logger")
