"""Outages that must neither open the circuit nor make a dead letter, and one that must make a letter."""

import asyncio
import random

import pytest

from resilience import Unavailable
from tests.cases.app import App, tenant
from tests.rig import virtual

HOUR = 3_600


@pytest.mark.parametrize("error", [503, Unavailable()], ids=["recognised", "declared"])
@pytest.mark.parametrize("sick_come", ["first", "last"])
@pytest.mark.parametrize("partitions", [1, 4])
@virtual
async def test_six_sick_keys_among_a_thousand_never_trip_a_stream_that_goes_quiet(partitions, sick_come, error):
    app = App(lambda body: error if body["sick"] and app.now() < 400 else 200, partitions=partitions)
    async with app.running():
        for is_sick in (True, False) if sick_come == "first" else (False, True):
            for number in range(6) if is_sick else range(6, 1_000):
                app.send(f"key {number}", sick=is_sick)
            await asyncio.sleep(5)
        await asyncio.sleep(80)
        assert len(await app.parked()) == 6
        await app.until_all_handled(within=400)
    await app.assert_whole()


@pytest.mark.parametrize("sick_keys", [0, 6])
@pytest.mark.parametrize("options", [{}, {"park_by": tenant}, {"batch": True}], ids=["by key", "park_by", "batch"])
@virtual
async def test_a_blip_after_a_quiet_hour_neither_trips_nor_makes_a_letter(options, sick_keys):
    def answer(body):
        is_sick = body["tenant"] == "sick" and app.now() < HOUR + 100
        return 503 if is_sick or HOUR <= app.now() < HOUR + 5 else 200

    app = App(answer, partitions=2, **options)
    async with app.running():
        for number in range(300):
            app.send(f"key {number}", tenant=number % 10)
        for number in range(0 if options.get("batch") else sick_keys):
            app.send(f"sick {number}", tenant="sick")
        await asyncio.sleep(HOUR)
        await app.produce(10, 30, lambda number: app.send(f"key {number}", tenant=number % 10))
        await app.until_all_handled(within=200)
    await app.assert_whole()


@pytest.mark.parametrize("apart", [0, 600], ids=["together", "one by one"])
@pytest.mark.parametrize("park_by", [None, tenant], ids=["by key", "park_by"])
@virtual
async def test_three_tenants_that_are_all_down_for_thirty_hours_get_no_letter(park_by, apart):
    """Each tenant is one key, or five keys of one group."""

    def answer(body):
        return 503 if 5 < app.now() < 30 * HOUR + apart * body["tenant"] else 200

    def send_to_each():
        for number in range(15):
            app.send(f"key {number if park_by else number % 3}", tenant=number % 3)

    app = App(answer, park_by=park_by, partitions=1)
    async with app.running():
        for _ in range(10):
            send_to_each()
            await asyncio.sleep(30)
        app.tick_seconds = 900  # Only to make the test quicker.
        while app.now() < 29 * HOUR:
            send_to_each()
            await asyncio.sleep(HOUR)
        app.tick_seconds = 10
        await asyncio.sleep(30 * HOUR - 60 - app.now())
        while app.now() < 30 * HOUR + 2 * apart + 60:
            send_to_each()
            await asyncio.sleep(30)
        await app.until_all_handled(within=70)
    await app.assert_whole()


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("batch", [False, True], ids=["one", "batch"])
@virtual
async def test_calls_that_get_503_at_random_make_no_letter(batch, share):
    pick = random.Random(1)
    app = App(lambda body: 503 if pick.random() < share else 200, park_by=tenant, batch=batch, partitions=1)
    app.answer_list = app.answer
    async with app.running():
        for _ in range(60):
            for number in pick.sample(range(200), 20):
                app.send(f"key {number}", tenant=number % 4)
            await asyncio.sleep(4)
        await app.until_all_handled(within=HOUR)
    await app.assert_whole()


@pytest.mark.parametrize("park_by", [None, tenant], ids=["no group", "one tenant"])
@virtual
async def test_first_calls_that_fail_show_that_the_sink_is_unwell_though_the_next_attempts_succeed(park_by):
    """Every fourth event succeeds only at its second attempt, and one is unlucky for two minutes and a half."""
    called = set()

    def answer(body):
        is_first_call = body["n"] not in called
        called.add(body["n"])
        is_unlucky = body["n"] == 100 and app.now() < 150
        return 503 if is_unlucky or (is_first_call and body["n"] % 4 == 0) else 200

    app = App(answer, order="none", park_by=park_by, partitions=1)
    async with app.running():
        for _ in range(60):
            for _ in range(20):
                app.send(None, tenant="only")
            await asyncio.sleep(4)
        await app.until_all_handled(within=HOUR)
    await app.assert_whole()


@pytest.mark.parametrize("partitions", [1, 2], ids=["one partition", "beside a quiet partition"])
@virtual
async def test_successes_from_before_the_sink_fell_ill_do_not_show_that_it_works(partitions):
    """After a healthy minute, half of all calls fail at random, and one event is unlucky for five minutes."""
    chance = random.Random(3)

    def answer(body):
        is_unlucky = body.get("unlucky") and app.now() < 360
        return 503 if is_unlucky or (app.now() > 60 and chance.random() < 0.5) else 200

    app = App(answer, order="none", partitions=partitions)
    async with app.running():
        for number in range(200):
            app.send(f"key {number}")
        await asyncio.sleep(61)
        app.send(None, unlucky=True)
        for _ in range(300):
            app.send(None)
            await asyncio.sleep(1)
        await app.until_all_handled(within=HOUR)
    await app.assert_whole()


@pytest.mark.parametrize("park_by", [None, tenant], ids=["no group", "one tenant"])
@virtual
async def test_events_that_succeed_only_when_tried_again_do_not_show_that_the_sink_works(park_by):
    """No first call succeeds. The other events get through one by one, while the first fails again and again."""

    def answer(body):
        return 503 if app.now() < (400 if body["n"] == 0 else body["n"] * 3) else 200

    app = App(answer, order="none", park_by=park_by, partitions=1)
    async with app.running():
        for _ in range(100):
            app.send(None, tenant="only")
        await app.until_all_handled(within=HOUR)
    await app.assert_whole()


@pytest.mark.parametrize("batch", [False, True], ids=["one", "batch"])
@virtual
async def test_an_event_that_always_gets_504_among_healthy_ones_is_a_letter_within_two_minutes(batch):
    app = App(lambda body: 504 if body["n"] == 100 else 200, park_by=tenant, batch=batch, partitions=1)
    async with app.running():
        await app.produce(10 + 120, 10, lambda number: app.send(f"key {number % 50}", tenant=number % 2))
        assert await app.bodies_of_letters() == [app.sent[100]]
        await app.until_all_handled(within=15, but=1)
    await app.assert_whole(letters=[app.sent[100]])


@pytest.mark.parametrize("batch", [False, True], ids=["one", "batch"])
@virtual
async def test_one_tenant_in_ten_that_gets_500_has_its_letters_announced_and_the_others_flow(batch):
    app = App(lambda body: 500 if body["tenant"] == 0 else 200, park_by=tenant, batch=batch, partitions=2)
    async with app.running():
        for _ in range(40):
            for number in range(100):
                app.send(f"key {number}", tenant=number % 10)
            await asyncio.sleep(2)
        failing = [body for body in app.sent if body["tenant"] == 0]
        await app.until_all_handled(within=5, but=len(failing))
        await asyncio.sleep(300)
    await app.assert_whole(letters=failing)
    assert app.delays()[-1] < 3
    assert "events_failed" in app.announced()
