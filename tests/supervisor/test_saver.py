"""Copying unread events before they expire, and saying so when that fails."""

import asyncio
import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from resilience.store.ports import HubRefused
from tests.expiring import RETENTION, Expiring
from tests.rig import Instance, Sink, virtual


async def saved(rig):
    return (await rig.status()).saved.events


@virtual
async def test_only_unsettled_events_are_copied_and_not_before_they_are_halfway_to_expiry():
    rig = Expiring(Sink().handle)
    assert await rig.deliver(rig.publish(30)[:10])
    await rig.pause()
    await rig.advance(RETENTION / 2 - 10)
    assert await saved(rig) == 0
    await rig.advance(20)
    assert await saved(rig) == 20


@virtual
async def test_a_batch_that_was_held_and_has_been_handled_delays_no_later_copy():
    rig = Expiring(Sink().handle)
    await rig.pause()
    rig.publish(1)
    assert not await rig.consume()
    await rig.restart()
    assert await rig.consume()
    rig.publish(20)
    await asyncio.sleep(RETENTION / 2 + 10)
    await rig.outside.saver.tick()
    assert await saved(rig) == 20


@virtual
async def test_a_trickle_makes_one_copy_in_half_the_retention():
    rig = Expiring(Sink().handle)
    await rig.pause()
    for _ in range(130):
        rig.publish(1)
        await rig.advance(10)
    assert (len(rig.copies()), await saved(rig)) == (4, 120)


@virtual
async def test_large_events_are_cut_into_copies_that_fit_in_memory():
    rig = Expiring(Sink().handle)
    await rig.outlast([bytes(2**20)] * 9)
    assert len(rig.copies()) == 3


@virtual
async def test_a_stream_that_keeps_up_is_seldom_surveyed_and_never_copied():
    rig = Expiring(Sink().handle, retention=3_600)
    for _ in range(60):
        rig.publish(5)
        await rig.outside.saver.tick()
        assert await rig.consume()
        await asyncio.sleep(60)
    assert (rig.hub.calls["spans"], rig.azure.blobs.calls.total()) == (12, 0)


@virtual
async def test_copies_that_the_trigger_did_not_need_are_deleted_unread():
    rig = Expiring(Sink().handle)
    await rig.pause()
    rig.publish(1_200)
    await rig.advance(RETENTION * 0.6)
    assert len(rig.copies()) == 3
    await rig.restart()
    assert await rig.consume()
    await rig.advance(10)
    assert (rig.copies(), rig.azure.blobs.calls["get"], await saved(rig)) == ([], 0, 0)


@pytest.mark.parametrize(
    ("wanted", "checkpoint", "first"), [("all", None, 0), ("later", None, 10), ("none", None, 20), ("none", 4, 5)]
)
@virtual
async def test_a_first_deployment_saves_only_what_the_trigger_would_have_read(wanted, checkpoint, first):
    sink = Sink()
    rig = Expiring(sink.handle)
    await rig.pause()
    rig.publish(10)
    await asyncio.sleep(5)
    wanted_from = {"all": 0, "later": rig.publish(10)[0].enqueued_time.timestamp(), "none": math.inf}[wanted]

    async def spans(found, real=rig.hub.spans):
        await real(lambda span: found(span._replace(checkpoint=checkpoint, wanted_from=wanted_from)))

    rig.hub.spans = spans
    await rig.advance(RETENTION + 10)
    await rig.resume()
    await rig.advance(20)
    assert sorted(sink.handled) == list(range(first, 20))
    assert "events_expiring" not in rig.announced()


@virtual
async def test_two_savers_at_once_copy_each_event_once():
    sink = Sink()
    rig = Expiring(sink.handle)
    rig.publish(1_300, key="a")
    await asyncio.sleep(RETENTION * 0.6)
    other = rig.instance()

    async def read_less(partition_id, start, limit):
        return await rig.hub.read(partition_id, start, 300)

    other.saver.hub = SimpleNamespace(peek=rig.hub.peek, read=read_less)
    await asyncio.gather(rig.outside.saver.tick(), other.saver.tick())
    await rig.outside.saver.tick()
    assert await saved(rig) == 1_300
    await rig.advance(20)
    assert (sink.calls, rig.copies()) == (list(range(1_300)), [])


@pytest.mark.parametrize("lost", ["orders.copies", "orders.saved"])
@virtual
async def test_a_copy_that_was_cut_short_is_finished(lost):
    rig = Expiring(Sink().handle)
    rig.publish(10)
    await asyncio.sleep(RETENTION * 0.6)

    async def put(collection, *args, real=rig.azure.table.put, **options):
        if collection == lost:
            del rig.azure.table.put
            raise ConnectionError
        return await real(collection, *args, **options)

    rig.azure.table.put = put
    await rig.outside.saver.tick()
    assert await saved(rig) == 0
    await rig.outside.saver.tick()
    assert (await saved(rig), len(rig.copies())) == (10, 1)


@virtual
async def test_every_event_that_a_slow_hub_gives_is_saved_and_none_is_read_twice():
    rig, arrived = Expiring(Sink().handle), []

    async def read(partition_id, start, limit, real=rig.hub.read):
        events = await real(partition_id, start, min(limit, 1_200))
        if limit > 1:  # Not a peek.
            arrived.extend(event.sequence_number for event in events)
        return events

    rig.hub.read = read
    await rig.pause()
    for _ in range(10):
        rig.publish(300)
        await rig.advance(20)
    await rig.advance(RETENTION)
    assert (await saved(rig), arrived) == (3_000, list(range(3_000)))


@virtual
async def test_a_hub_that_refuses_readers_is_announced_with_its_reason_before_any_copy_is_due():
    rig = Expiring(Sink().handle)

    async def refuse(*_):
        raise HubRefused('The hub says: "No such group."', "Create it.")

    rig.hub.read = refuse
    await rig.pause()
    rig.publish(10)
    await rig.advance(RETENTION / 4)
    [summary] = rig.summaries("events_expiring")
    assert 'cannot be saved from expiry (HubRefused: The hub says: "No such group." Create it.)' in summary


@virtual
async def test_1024_partitions_are_saved_in_one_tick_and_then_cost_no_call_each():
    sink = Sink()
    rig = Expiring(sink.handle)
    for partition in range(1_024):
        rig.publish(1, partition=str(partition))
    await asyncio.sleep(RETENTION * 0.6)
    await rig.outside.saver.tick()
    await asyncio.sleep(RETENTION)
    await rig.outside.saver.tick()
    rig.azure.table.calls.clear()
    await rig.outside.saver.tick()
    assert (len(rig.copies()), rig.azure.table.calls.total()) == (1_024, 4)
    await rig.outside.parked_timer.tick()
    assert len(sink.events) == 1_024


@pytest.mark.parametrize("service", ["hub", "blobs"])
@virtual
async def test_a_failure_to_copy_is_announced_while_there_is_time(service):
    rig = Expiring(Sink().handle)
    await rig.pause()
    rig.publish(10)
    getattr(rig.azure, service).down = True
    await rig.advance(RETENTION * 0.7)
    [summary] = rig.summaries("events_expiring")
    assert summary.startswith("Unread events cannot be saved from expiry (ConnectionError")
    assert any("cannot be saved from expiry" in each for each in (await rig.status()).problems)
    getattr(rig.azure, service).down = False
    await rig.advance(10)
    assert await saved(rig) == 10
    assert not any("cannot be saved" in each for each in (await rig.status()).problems)


@virtual
async def test_a_saver_that_does_not_run_is_announced_while_there_is_time():
    rig = Expiring(Sink().handle)
    await rig.pause()
    rig.publish(10)
    for _ in range(RETENTION * 8 // 100):
        await asyncio.sleep(10)
        await rig.outside.supervisor.tick()
    await asyncio.sleep(20)
    await rig.outside.supervisor.tick()
    [summary] = rig.summaries("events_expiring")
    assert summary.startswith("Saving does not keep up with expiry in partition 0. The oldest event that is not saved")
    assert rig.azure.announcer.sent[-1].expires_in >= RETENTION / 6


@virtual
async def test_expiry_that_is_seen_shortens_the_retention_and_is_announced():
    sink = Sink()
    rig = Expiring(sink.handle, retention=86_400, hub_retention=RETENTION)
    for _ in range(20):
        rig.publish(1)
        assert await rig.consume()
        await rig.advance(60)
    assert RETENTION <= (await rig.status()).saved.retention < RETENTION * 1.2
    assert "though `retention` is 24 h" in rig.summaries("events_expiring")[0]
    await rig.outlast(10)
    assert await saved(rig) == 10


@pytest.mark.parametrize(("configured", "hub"), [(RETENTION, 3 * RETENTION), (RETENTION, RETENTION), (10**8, 60)])
@virtual
async def test_late_expiry_a_quiet_spell_and_compaction_leave_the_retention_as_configured(configured, hub):
    rig = Expiring(Sink().handle, retention=configured, hub_retention=hub)
    for _ in range(3):
        rig.publish(1)
        assert await rig.consume()
        await rig.advance(RETENTION + 100)
    assert (await rig.status()).saved.retention == configured


@virtual
async def test_another_slot_raises_no_alarm_about_events_that_production_has_saved():
    rig = Expiring(Sink().handle)
    assert await rig.deliver(rig.publish(1))
    await rig.pause()
    rig.publish(10)
    await rig.advance(RETENTION * 0.9)
    status = await Instance(rig.pipeline, replace(rig.azure.backend, deployment_slot="staging")).status.read()
    assert (status.saved.events, status.expires_in) == (0, None)


@virtual
async def test_nothing_is_added_to_a_partition_whose_row_of_copies_is_damaged():
    rig = Expiring(Sink().handle)
    await rig.outlast(10)
    [place] = [place for place in rig.azure.table.rows if place[0] == "orders.saved"]
    rig.azure.table.rows[place] = rig.azure.table.rows[place]._replace(data="{", etag="spoilt")
    await rig.outlast(10)
    assert rig.azure.blobs.calls["put"] == 1
    assert rig.summaries("events_expiring")


@virtual
async def test_a_copy_that_its_maker_could_not_count_is_handled_though_the_hub_has_dropped_its_events():
    rig = Expiring((sink := Sink()).handle)
    table, put = rig.azure.table, rig.azure.table.put

    async def dying_before_the_count(collection, *arguments, **options):
        if collection == "orders.saved":
            raise ConnectionError
        return await put(collection, *arguments, **options)

    table.put = dying_before_the_count
    await rig.outlast(20)
    table.put = put
    await rig.restart()
    await rig.advance(120)
    assert sink.handled == list(range(20))
