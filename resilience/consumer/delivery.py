"""One batch's unsettled events, from the first call to the last write."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from resilience.consumer.batch_intake import BatchIntake
from resilience.consumer.hanging import note_hanging_groups
from resilience.consumer.leftovers import Leftovers, Memory
from resilience.consumer.patience import PATIENCE, Patience
from resilience.consumer.predecessors import Predecessors
from resilience.consumer.work import Work
from resilience.engine.attempts import Failed
from resilience.engine.gate import Cause, Stopped
from resilience.engine.intake import Arrivals
from resilience.event import ErasedEvent, Event
from resilience.model.decide import Decision
from resilience.model.facts import DeliveryEnded, KeylessSeen
from resilience.model.schedule import start_of_minute
from resilience.model.waiting import UNTRIED, Item, Wait
from resilience.scrub import error_message, error_summary, error_type

# For how long parked events start. No call runs during a delivery's own storage calls, so those must be a small share.
_PARKED_SECONDS, _PARKED_SECONDS_WHEN_BEHIND = PATIENCE, 0.02


class Delivery:
    def __init__(self, work: Work, memory: Memory, predecessors: Predecessors, pending: list[Event]) -> None:
        self._work, self._memory, self._predecessors, self._pending = work, memory, predecessors, pending
        self._gate, self._row, self._lanes, self._recorder = work.gate, work.row, work.lanes, work.recorder
        self._arrivals, self._patience = Arrivals(), Patience(work, memory.next_batch)
        self._leftovers = Leftovers(work, memory, self._arrivals)

    async def run(self, *, writes_first: bool) -> bool:
        """Call, and store what is left unless the batch is to be held. Returns whether calls go on afterwards."""
        work, goes_on = self._work, False
        try:
            with self._holding_at_a_fault(), suppress(Stopped):
                if writes_first and not await work.save():
                    self._gate.stop(Cause.STORAGE, "progress cannot be saved")
                    return False
                work.keep_saving()
                await self._start(self._pending)
                if (to_store := await self._wait()) is None:
                    await self._finish()
                else:
                    goes_on = await self._store_and_go_on(to_store)
        except asyncio.CancelledError:
            work.calling.cancel()
            raise
        finally:
            if not goes_on:
                await self._end_run()
        return goes_on

    @contextmanager
    def _holding_at_a_fault(self) -> Iterator[None]:
        """Even through a fault of ours, the partition must not stall in silence."""
        try:
            yield
        except Exception as error:
            self._gate.stop(Cause.FAULT, error_summary(error))
            self._recorder.hold(self._pending[0], "error", error_type(error), error_message(error))

    async def _start(self, events: list[Event]) -> None:
        work, arrivals, is_first = self._work, self._arrivals, True
        if not (events := self._without_erased(events)):
            return
        await self._predecessors.must_have_drained(events[0], work)
        await self._run_trip_letters()
        async for part in BatchIntake(work, arrivals).parts(events):
            self._leftovers.has_arrivals |= bool(part)
            # Under strict order a key waits behind its rejected event. Otherwise those come last, so that
            # `failure_ratio` sees the successes round them.
            await self._reject(only_given_up=self._recorder.settings.order != "strict")
            self._schedule([item for item in part if not (item.done or item in arrivals.failures)])
            if is_first:
                self._patience.begin()
                await self._let_parked_events_in()
                is_first = False
            work.start_calls(arrivals.items)

    async def _wait(self) -> list[Item] | None:
        """None once all calls have ended."""
        work, patience, left = self._work, self._patience, self._arrivals.items
        if self._arrivals.outage:
            patience.give_up_outliving()
        while await patience.runs_out([item for item in left if item not in self._arrivals.failures]):
            await self._reject()
            if self._may_store(left := self._leftovers.unsettled()) and await patience.has_lease():
                if self._recorder.being_parked:  # Another save is parking a marker, which must not be parked twice.
                    continue
                left = self._leftovers.unsettled()  # Calls have gone on while the lease was taken.
                work.read_ahead.add([item for item in left if work.read_ahead.is_moving(item)])
                work.outcomes.goes_on = True
                work.call_parked_events(until=-math.inf)
                note_hanging_groups(work, patience.slow_seconds)
                return left
        return None

    def _may_store(self, left: Sequence[Item]) -> bool:
        """Or else the delivery waits on. If that would be in vain, it ends the run, and the batch is held."""
        read_ahead = self._work.read_ahead
        stored_ahead, moving = read_ahead.prune(), sum(map(read_ahead.is_moving, left))
        if self._leftovers.may_be_parked(left):
            return not moving or stored_ahead + moving <= self._recorder.settings.read_ahead
        if not moving:
            self._patience.give_up_outliving()
        return False

    async def _store_and_go_on(self, to_store: list[Item]) -> bool:
        """Azure does not track a call after its invocation. Once its event is stored, a kill can only repeat it."""
        work = self._work
        if not await work.end(DeliveryEnded(work.process, None), to_store) or self._row.overtaken:
            self._gate.stop(Cause.OTHER_OWNER if self._row.overtaken else Cause.STORAGE, "progress cannot be saved")
            return False
        self._predecessors.note_own(work)
        self._leftovers.end(to_store)
        return True

    async def _finish(self) -> None:
        await self._work.finish_calls()
        await self._reject()
        if outage := self._arrivals.outage:
            await self._gate.raise_if_stopped()
            await self._work.hold_for_outage_in_key(*outage)

    async def _end_run(self) -> None:
        try:
            with self._holding_at_a_fault():
                await self._work.finish_calls()
        finally:
            try:
                await self._work.stop_saving()
            finally:
                await self._leftovers.commit(self._pending, self._predecessors)

    def _without_erased(self, events: list[Event]) -> list[Event]:
        if erased := [event for event in events if isinstance(event, ErasedEvent)]:
            assert self._recorder.batch
            self._row.note(self._recorder.batch.settled(erased))
            events = [event for event in events if not isinstance(event, ErasedEvent)]
        if self._work.attempts.duplicates and any(event.key is None for event in events):
            self._row.note(KeylessSeen(self._recorder.clock()))
        return events

    async def _run_trip_letters(self) -> None:
        if self._row.progress.trip_letters.to_run:
            if not await self._work.take_lease():
                self._gate.stop(Cause.LETTERS_FIRST)
                raise Stopped
            await self._work.run_trip_letters()

    async def _reject(self, *, only_given_up: bool = False) -> None:
        """Make the dead letters of the events that get no call."""
        failures = self._arrivals.failures
        for item, failure in list(failures.items()):
            if only_given_up and failure.reason == "rejected":
                continue
            await self._gate.wait()
            assert item.event
            wait = UNTRIED._replace(error_message=error_message(failure.error))
            await self._work.outcomes.dead_letter(Failed(item, item.event, Decision("dead letter", failure, wait)))
            if not (item.done or item.is_marker):
                raise Stopped  # Storage has failed, and the batch is held.
            del failures[item]

    def _schedule(self, items: list[Item]) -> None:
        memory, lanes, work = self._memory, self._lanes, self._work
        for item in items if memory.held else ():
            if (wait := memory.held.get(item.position)) and not item.wait:
                item.wait = wait if work.outcomes.can_park(item) else self._make_due(item, wait)
        lanes.wake(work.attempts.clock(), self._gate.epoch)
        lanes.add(
            items,
            longest_first=not (work.attempts.handler.batch or work.attempts.duplicates or work.outcomes.is_careful()),
            unsaved_cuts=self._unsaved_cuts if work.lease.is_claimed else None,
        )
        memory.latest_groups.note(items, self._recorder.clock())
        memory.next_batch.note_events(items)

    def _unsaved_cuts(self) -> Iterator[Item]:
        self._recorder.collect()
        return self._row.backlog.unsaved_cuts()

    def _make_due(self, item: Item, wait: Wait) -> Wait:
        """The host's pause before it delivers a batch again stands for the event's. The gate keeps any Retry-After."""
        health, name = self._lanes.health_of(item), self._lanes.group_name(item)
        if name and health.is_down:
            self._lanes.set_health(name, health._replace(due=0))
        return wait._replace(due=0)

    async def _let_parked_events_in(self) -> None:
        """Those that are due, unless they may kill the worker or keep the batch waiting for long."""
        work = self._work
        if self._may_meet_a_killer():
            return
        has_parked, slow_since = self._lanes.parked_calls_due()
        if work.outcomes.goes_on:  # Then no batch waits for a slow call either.
            is_due = has_parked or slow_since < math.inf
        else:  # From the timer's run on, the lease is left to it until it has made the slow calls that were due.
            is_due = has_parked and slow_since > start_of_minute(self._recorder.clock())
        if work.lease.is_sure or (is_due and await work.take_lease() and not self._may_meet_a_killer()):
            self._patience.plan()  # Taking the lease may have shown a death.
            seconds = _PARKED_SECONDS_WHEN_BEHIND if self._patience.is_behind else _PARKED_SECONDS
            work.call_parked_events(until=self._gate.now() + seconds)

    def _may_meet_a_killer(self) -> bool:
        """One lease that has lapsed is usually a scale-in."""
        crashes = self._row.progress.crashes
        return crashes.is_searched("backlog") or crashes.is_searched("batch") or bool(crashes.hung)
