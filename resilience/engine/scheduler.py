"""Gives free places to the lanes that may go. It does not know where their events came from."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context

from resilience import telemetry
from resilience.engine.attempts import Attempts, Call, RunningCall
from resilience.engine.bulk import call_list, gather_list
from resilience.engine.duplicates import Seen
from resilience.engine.gate import Cause, Stopped
from resilience.engine.queues import Lane
from resilience.event import ErasedEvent, Event
from resilience.model.decide import Decision
from resilience.model.waiting import UNTRIED, Item

_LONGEST_SLEEP = 0.25  # Lanes may also become ready through a thread's success, or another process's write.


class Scheduler:
    """One run. It ends when no call is under way, no lane is ready, and none is worth waiting for."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, self.lanes, self.gate, self.outcomes = attempts, attempts.lanes, attempts.gate, attempts.outcomes
        self.stopped_lanes: list[Lane] = []
        """Those in which the gate let no call start. Nothing in them is tried again in this run."""
        self._workers = self._places_in_use = 0
        self.back_from_pause: deque[asyncio.Future[None]] = deque()
        """While any event waits here, no worker keeps its place for another. Threads read it too."""
        self.idle_since = math.inf
        """Since when a place has been free that no lane could take."""
        self.at_rest = asyncio.Event()
        """Is set each time that it has started all that it can. Whoever watches the run clears it."""
        self._changed, self._context = asyncio.Event(), copy_context()

    def notice_new_events(self) -> None:
        """They have been added to the lanes while it runs. Their spans belong to the batch that has added them."""
        self.idle_since, self._context = math.inf, copy_context()
        self.at_rest.clear()
        self._changed.set()

    async def run(self, *, first: Sequence[Item] = ()) -> None:
        """The events in `first` go before any other, each `timeout` after the last at the latest."""
        try:
            async with asyncio.TaskGroup() as workers:
                try:
                    await self._try_first(first, workers)
                    while self._start(workers) or await self._has_more_to_come():
                        await asyncio.sleep(0)  # The new workers begin,
                        await asyncio.sleep(0)  # and so do their threads, which may leave no lane for another.
                except asyncio.CancelledError:
                    self.gate.cancel()  # A thread cannot be cancelled, but must take no further event.
                    raise
        finally:
            self.lanes.release(*self.stopped_lanes)
            self.stopped_lanes.clear()

    async def _try_first(self, items: Sequence[Item], workers: asyncio.TaskGroup) -> None:
        tries, time_left = [], self.gate.last_start - self.gate.now()
        for item in items:
            self.lanes.wake(self.attempts.clock(), self.gate.epoch)
            if lane := self.lanes.take_lane_of(item):
                tries.append(self._start_worker(lane, workers, once=True))
                await asyncio.wait(tries[-1:], timeout=min(self.attempts.settings.timeout, time_left / len(items)))
        if tries:
            await asyncio.wait(tries)

    def _start(self, workers: asyncio.TaskGroup) -> bool:
        """Returns whether any began. They double in waves: a quick handler is done before most would have begun."""
        self._changed.clear()
        self.lanes.wake(self.attempts.clock(), self.gate.epoch)
        self._give_places_back()
        wave = min(max(self._workers, 1), self.outcomes.places() - self._places_in_use)
        started = 0
        while started < wave and not self.gate.stop_reason and (lane := self.lanes.take()):
            self._start_worker(lane, workers)
            started += 1
        return started > 0

    async def _has_more_to_come(self) -> bool:
        """If so, this returns when something may have changed."""
        attempts, lanes = self.attempts, self.lanes
        has_free_place = self._places_in_use < self.outcomes.places()
        is_idle = has_free_place and not self.gate.paced_calls  # More events would only wait for the same rate.
        self.idle_since = min(self.idle_since, self.gate.now()) if is_idle else math.inf
        if has_free_place and not self.gate.stop_reason and lanes.lanes_behind_cuts():
            if not await self.outcomes.save():  # It releases them.
                self.gate.stop(Cause.STORAGE, "progress cannot be saved")
            return True
        due = lanes.next_due()
        if not self._workers:
            if self.gate.stop_reason or due > attempts.lasts_until:
                return False
            with suppress(Stopped):
                await self.gate.raise_if_stopped()
        self.at_rest.set()
        # `asyncio.timeout` would cancel this task, and for a moment the gate would take the invocation to be cancelled.
        seconds = min(max(due - attempts.clock(), 0) + 1e-3, _LONGEST_SLEEP)
        alarm = asyncio.get_running_loop().call_later(seconds, self._changed.set)
        try:
            await self._changed.wait()
        finally:
            alarm.cancel()
        return True

    def _start_worker(self, lane: Lane, workers: asyncio.TaskGroup, *, once: bool = False) -> asyncio.Task[None]:
        worker = _Worker(self, lane, once)
        self._workers += 1
        self._places_in_use += 1

        def end(_: object) -> None:
            self.stopped_lanes += worker.lanes
            self._workers -= 1
            if worker.has_place:
                self.free_place()
            self._changed.set()

        (context := self._context.copy()).run(telemetry.invocation.set, telemetry.invocation.get())
        task = workers.create_task(worker.work(), context=context)
        task.add_done_callback(end)
        return task

    @property
    def has_too_many_calls(self) -> bool:
        return self._places_in_use > self.outcomes.places()

    def offer_free_places(self) -> None:
        """A call's outcome may have made lanes ready, or have ended a trial."""
        if self._places_in_use < self.outcomes.places() and self.lanes.has_ready:
            self._changed.set()

    def free_place(self) -> None:
        self._places_in_use -= 1
        self._give_places_back()
        self._changed.set()

    def ask_for_place(self) -> asyncio.Future[None]:
        """An event that comes back from a pause goes before any that has not begun."""
        self.back_from_pause.append(place := asyncio.get_running_loop().create_future())
        self._give_places_back()
        return place

    def _give_places_back(self) -> None:
        while self.back_from_pause and self._places_in_use < self.outcomes.places():
            if not (place := self.back_from_pause.popleft()).cancelled():
                self._places_in_use += 1
                place.set_result(None)


class _Worker:
    """Has one place. It works a lane, and then takes the next that nobody has."""

    def __init__(self, scheduler: Scheduler, lane: Lane, once: bool) -> None:
        self._scheduler, self._attempts, self._once = scheduler, scheduler.attempts, once
        self.lanes = [lane]
        """Those that it has taken: several only for a batch handler's list."""
        self.has_place = True
        self._event: Event | None = None
        """That of its lane's first item, while that is being called."""
        self._seen: Seen | BaseException = Seen.NEVER
        """What `dedupe` has said of that event."""

    async def work(self) -> None:
        scheduler = self._scheduler
        with suppress(Stopped):
            while self.lanes:
                if await self._work_lane():
                    scheduler.lanes.release(*reversed(self.lanes))  # The first has its group's turn, which goes last.
                    self.lanes = []
                if not (self.lanes or self._once or scheduler.has_too_many_calls or scheduler.back_from_pause):
                    scheduler.lanes.wake(self._attempts.clock(), scheduler.gate.epoch)
                    self.lanes = [lane] if (lane := scheduler.lanes.take()) else []
                    scheduler.offer_free_places()

    async def _work_lane(self) -> bool:
        """Returns whether its lanes are to be released. If not, it has gone on to another lane, or has none."""
        attempts, lane = self._attempts, self.lanes[0]
        items = [lane.head]
        if attempts.handler.batch:
            size, strict = attempts.outcomes.list_size(), attempts.settings.order == "strict"
            items, self.lanes = gather_list(attempts.lanes, lane, size, one_of_each_key=strict)
        if (event := await self._event_to_call(items[0])) is None:
            return True
        if attempts.duplicates:
            await attempts.catch_up(event)
        if len(items) > 1 and lane.turn:
            await call_list(attempts, lane.turn, items, event, self._pause)
        elif attempts.handler.batch or self._once or attempts.logins.refusals or not self._is_plain(items[0], event):
            await attempts.settle(items[0], event, None, self._pause)
        else:
            return await self._call_many(event)
        return True

    async def _event_to_call(self, item: Item) -> Event | None:
        """None if it needs no call, or none now."""
        attempts = self._attempts
        event = None if item.is_marker else item.event
        if item.done or (event := event or await attempts.outcomes.event_of(item)) is None:
            return None
        if isinstance(event, ErasedEvent):
            attempts.pass_over(item, event)
        elif failure := attempts.outcomes.verdict(item, event):
            decision = Decision("dead letter", failure, item.wait or UNTRIED)
            await attempts.end(item, event, decision, new_group=False)
        else:
            return event
        return None

    async def _call_many(self, first: Event) -> bool:
        """One turn at the gate for event after event, since a hop to a thread costs more than a quick handler."""
        attempts, self._event, self._seen = self._attempts, first, Seen.NEVER
        await attempts.gate.pace([first])
        async with attempts.gate.turn([first]):
            self._scheduler.offer_free_places()
            with attempts.noting_call(None) as running:  # The lifespan may fail before any event is taken.
                error = await attempts.handler.call_each(self._events(running), attempts.gate)
        if self._event is None:
            return False
        call = None  # So it is for an event whose `dedupe` value another has in its call.
        if error is not None:
            call = Call(error, attempts.gate.now() - running.began)
        elif isinstance(self._seen, BaseException):
            call = Call(self._seen, before_handler=True)
        await attempts.settle(self.lanes[0].head, self._event, call, self._pause)
        return True

    def _events(self, running: RunningCall) -> Iterator[Event]:
        """Events for as long as the gate stays open. Asking for the next says that the last was handled."""
        attempts, lane, event = self._attempts, self.lanes[0], self._event
        lanes, gate, duplicates = attempts.lanes, attempts.gate, attempts.duplicates
        never, paused, note_seconds = Seen.NEVER, self._scheduler.back_from_pause, attempts.call_seconds.append
        clock, now = gate.now, gate.now()
        while event:
            item = running.item = lane.head
            seen = duplicates.look_up(item, event) if duplicates else never
            if seen is never:
                running.began = now
                yield event
                note_seconds((now := clock()) - running.began)
                attempts.succeeded(item, event)
            elif seen is Seen.BEFORE:
                attempts.pass_over(item, event)
                now = clock()
            else:
                self._seen = seen
                return
            self._event = None
            # A gate that is only due for another look does not cost the lane its turn, or long lanes would end last.
            is_open = gate.stays_open(now)
            if paused or attempts.logins.refusals or (not is_open and attempts.outcomes.is_careful()):
                lanes.release(self.lanes.pop())
                return
            if (following := lanes.go_on(lane)) is None:
                self.lanes.clear()
                return
            self.lanes[0] = lane = following
            if is_open and (event := lane.head.event) and self._is_plain(lane.head, event):
                self._event = event
            else:
                return

    def _is_plain(self, item: Item, event: Event) -> bool:
        """Whether it is simply to be called, for the first time."""
        if item.wait or item.done:
            return False
        if item.segment is None:
            return True
        is_ready = not isinstance(event, ErasedEvent) and self._attempts.handler.is_ready_for(event)
        return is_ready and not self._attempts.outcomes.verdict(item, event)

    async def _pause(self, seconds: float) -> None:
        """Another lane may have the place meanwhile."""
        scheduler = self._scheduler
        if self._once or scheduler.outcomes.is_careful():
            await scheduler.gate.pause(seconds)
            return
        self.has_place = False
        scheduler.free_place()
        await scheduler.gate.pause(seconds)
        place = scheduler.ask_for_place()
        try:
            await place
        finally:
            self.has_place = place.done() and not place.cancelled()
