"""One run in a partition: it starts the scheduler's calls, and writes what comes of them each second.

The timer's run lasts for one invocation. The trigger's may go on between invocations, and take on batch after batch.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from resilience.consumer.calling import Calling
from resilience.consumer.gate import PartitionGate
from resilience.consumer.lease import BacklogLease
from resilience.consumer.live_batch import LiveBatch
from resilience.consumer.outcomes import PartitionOutcomes
from resilience.consumer.read_ahead import ReadAhead
from resilience.engine.attempts import Attempts, Failed
from resilience.engine.gate import Cause, Gate, Stopped
from resilience.event import Event
from resilience.model.backlog import NEVER
from resilience.model.backlog_facts import BacklogDue, HealthSeen, SuccessSeen
from resilience.model.crashes import DEATHS_TO_CONVICT, FEW_HANGING, Calls
from resilience.model.decide import Decision, decide
from resilience.model.facts import CallsNoted, Fact, GroupsMended, SuspectCleared
from resilience.model.failure import Failure
from resilience.model.letter_facts import TripLettersRun
from resilience.model.names import NO_GROUP
from resilience.model.progress import Progress
from resilience.model.waiting import UNTRIED, Item
from resilience.scrub import error_message, error_type
from resilience.store.progress_row import Parking

TIMER = "timer-"  # Begins the name of the process under which the timer works.
_SAVE_SECONDS = 1.0

RunLetters = Callable[[Sequence[str], Gate], AsyncIterator[TripLettersRun]]
"""Redrives these letters while the gate is open, and yields what each page came to. May raise Stopped."""


@dataclass(kw_only=True, eq=False)
class Work:
    outcomes: PartitionOutcomes
    attempts: Attempts
    read_ahead: ReadAhead
    process: str
    run_letters: RunLetters
    put_up_signpost: Callable[[str], Awaitable[None]]
    before_saving: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        self.recorder, self.lanes = self.outcomes.recorder, self.outcomes.lanes
        self.gate, self.row, self._clock = self.recorder.gate, self.recorder.row, self.recorder.clock
        self.gate.save = self.save
        self.lease = BacklogLease(self.process, self.row, self.gate, self._clock)
        self.has_run_letters = False
        self._call_no_parked_events()  # Whatever became of the run before.
        self.has_outlived = False
        """Whether it has gone on after an invocation."""
        self.calling = Calling(self.attempts)
        self.saved_at = -math.inf
        """When the latest write that worked was begun, on the event loop's clock."""
        self._failure: Exception | None = None
        self._saving: asyncio.Task[None] | None = None
        self._stop_saving = asyncio.Event()

    @property
    def is_timers(self) -> bool:
        return self.process.startswith(TIMER)

    def take_on(self, batch: LiveBatch, gate: PartitionGate) -> None:
        """`gate` is that of the batch's invocation."""
        self.recorder.batch, self.recorder.held, self.recorder.settled = batch, None, 0
        self.gate.enter_invocation_of(gate)
        self.attempts.clock = self.gate.wall_clock(self._clock())
        self.read_ahead.prune()
        if (row := self.row).values and row.stored and row.stored.owner == self.process:
            row.values.forget_spent(row.stored)
        self.gate.erasures, self.has_run_letters, self.attempts.unknown_errors = gate.erasures, False, 0

    def outlive_invocation(self) -> None:
        """Every event of the batch is settled or stored, and this process has the lease."""
        self.gate.leave_invocation()
        self.gate.erasures, self.has_outlived = None, True  # An erasure of stored events waits for the lease.

    async def save(self, to_park: Sequence[Item] = (), once_parked: Sequence[Fact] = ()) -> bool:
        """Write the progress row, with any events that are to be parked. Returns whether all that was written.

        `once_parked` is written with the last of them, or not at all.
        """
        row, recorder, asked = self.row, self.recorder, self.gate.now()
        renews_lease = self.lease.is_claimed  # One that is claimed during this write is not in it.
        markers = self.outcomes.take_markers()
        to_park = to_park or markers
        waits_before, behind_cuts = [item.wait for item in to_park], self.lanes.lanes_behind_cuts()
        with recorder.parking(to_park):
            saved = await self._try_to_write(to_park, once_parked)
        for item, before in zip(to_park, waits_before, strict=True):
            if item.wait and item.wait is not before:  # Its call has failed meanwhile.
                self.outcomes.note_wait(item, item.wait)
        if to_park and not saved:  # Whether they are parked shows only when the row is next loaded.
            self.gate.stop(Cause.OTHER_OWNER if row.overtaken else Cause.STORAGE, "events cannot be parked")
        if renews_lease and self.lease.is_claimed:
            self.lease.check_renewal(asked, saved=saved)
        if self.lease.is_wanted_by_another:
            self._call_no_parked_events()
        if saved:
            self.saved_at = max(self.saved_at, asked)
            self.lanes.release_from_cuts(behind_cuts)
        self.learn()
        await recorder.after_saving()
        return saved

    async def _try_to_write(self, to_park: Sequence[Item], once_parked: Sequence[Fact]) -> bool:
        if self.lease.is_claimed:
            self.lease.renew(ahead=self._events_read_ahead())
        self.recorder.collect()
        if self.before_saving:
            self.before_saving()
        if to_park or not self.row.progress.backlog.is_empty:
            self._share_what_is_known()
        try:
            return await self._write(to_park, once_parked)
        except Exception as error:
            self._failure = error
            self.recorder.report("park events" if to_park else "save progress", error)
            return False

    async def end(self, ended: Fact, to_park: Sequence[Item]) -> bool:
        """The delivery's last write. If events cannot be parked, the row says so, or the hold would go unannounced.

        While a call runs, the delivery stays open until all its events are parked. Only that keeps others away from it.
        """
        once_parked = [ended] if to_park and self.calling.is_on else []
        if not once_parked:
            self.row.note(ended)
        if (saved := await self.save(to_park, once_parked)) or not to_park or self.row.overtaken:
            return saved
        first = next((item.event for item in to_park if item.segment is None), None)
        if first and self._failure:
            self.recorder.hold(first, "storage", error_type(self._failure), error_message(self._failure))
            await self.save()
        return False

    async def end_without_batch(self) -> bool:
        """The last write of a run that no delivery waits for. Returns whether it had the lease, and all is saved."""
        await self.stop_saving()
        had_lease = self.lease.is_claimed
        await self.release_lease()
        self._forget_mended_groups()
        saved = had_lease and await self.save()
        self.row.holds_lease &= not saved
        self.close()
        return saved

    def close(self) -> None:
        """These refer back to it, which would keep the batch in memory until the garbage collector next ran."""
        del self.gate.save
        self.before_saving = None

    async def hold_for_outage_in_key(self, event: Event, failure: Failure) -> None:
        """Or in `split` or `park_by`. The event's lane is unknown, so no later event may go."""
        item = Item.of(event)
        item.wait = wait = decide(failure, UNTRIED, self.outcomes.evidence(item), self.recorder.settings).wait
        self.outcomes.hold_for(item, event)
        if failure.wait is None:
            await self.recorder.count_outage(Failed(item, event, Decision("wait", failure, wait)), alone=False)

    def _forget_mended_groups(self) -> None:
        """After a run of the backlog alone. Only a delivery knows of a held batch's groups."""
        progress, groups = self.row.progress, self.row.backlog.groups
        self.lanes.forget_groups([groups])
        if not (progress.hold or progress.delivery or NO_GROUP in groups):
            self.recorder.collect()
            if mended := self.row.backlog.drained(progress.latest_groups.waiting):
                self.row.note(GroupsMended(mended))

    def learn(self) -> None:
        if health := self.row.progress.backlog.health:
            self.lanes.learn(health, self.row.backlog.groups)

    def _share_what_is_known(self) -> None:
        row, stored = self.row, self.row.progress.backlog
        if (success := self.recorder.last_success) > stored.working_at:
            row.note(SuccessSeen(success))
        known = self.lanes.latest_health()
        if news := {name: health for name, health in known.items() if stored.health.get(name) != health}:
            row.note(HealthSeen(news))

    async def _write(self, items: Sequence[Item], once_parked: Sequence[Fact]) -> bool:
        if not items:
            await self.row.save()
            return True
        await self.put_up_signpost(self.row.key)
        batch = self.recorder.batch
        assert batch
        # A call under way may fail and wait for any time. The row's time may be early, but never late.
        due = self._clock() if self.calling.is_on else self._next_due(items)

        def facts(progress: Progress, some: Sequence[Item]) -> Sequence[Fact] | None:
            if progress.owner != self.process or any(progress.is_past(item.position) for item in some):
                return None
            crashed = [item for item in some if item.is_marker and progress.crashes.is_suspect(item.position)]
            settled = batch.settled([item.event for item in some if item.event])
            cleared = [SuspectCleared(item.position) for item in crashed]
            return [settled, BacklogDue(due), *cleared, *(once_parked if some[-1] is items[-1] else ())]

        keyed = self.attempts.handler.key is not None
        return await self.row.park(Parking(items=items, now=self._clock(), keyed=keyed, facts=facts))

    def _next_due(self, to_park: Sequence[Item] = ()) -> float:
        waits = (item.wait.due for item in to_park if item.wait and item.wait.letter)  # Those may not be filed yet.
        is_ready = self.lanes.has_ready or self.lanes.lanes_behind_cuts()
        return self._clock() if is_ready else min(self.lanes.next_due(), *waits, NEVER)

    # Parked events, which are called under the lease.

    async def take_lease(self) -> bool:
        """Returns whether this process has it."""
        if not self.lease.is_free:
            return False
        self.lease.claim(ahead=self._events_read_ahead())
        saved = await self.save()
        self.lease.check_claim()
        return saved and self.lease.is_claimed

    def call_parked_events(self, *, until: float) -> None:
        """Under the lease. They start up to this time on the event loop's clock, or for as long as the run goes on."""
        if self.lease.is_wanted_by_another:
            return
        ready, outcomes, now = self.lanes.ready, self.outcomes, self.gate.now
        ready.has_time_for_parked = lambda: outcomes.goes_on or now() < until
        ready.has_time_for_slow = lambda: outcomes.delays_no_batch

    def _call_no_parked_events(self) -> None:
        ready = self.lanes.ready
        self.outcomes.goes_on = False
        ready.has_time_for_parked, ready.has_time_for_slow = None, lambda: False

    async def release_lease(self) -> None:
        """With the next save. All that was done under it is written first, or the next holder would repeat that."""
        self._call_no_parked_events()
        if not self.lease.is_claimed:
            return
        self.recorder.collect()
        if self.row.backlog.needs_several_transactions and not await self.save():
            return
        search = self.row.progress.crashes.searches.get("backlog")
        if self.gate.source == "backlog":
            is_searched = search is None or not search.one_at_a_time or not self.lanes.has_ready
        else:
            is_searched = not (self.row.progress.crashes.is_searched("backlog") or self.lanes.has_ready)
        is_searched &= not self.gate.stop_reason
        self.lease.release(next_due=self._next_due(), is_searched=is_searched)

    def _events_read_ahead(self) -> int:
        """Behind an overdue call they count as parked, so that an operator sees them."""
        return 0 if self.calling.has_overdue_call else self.read_ahead.prune()

    # Running.

    async def run_trip_letters(self) -> None:
        """Under the lease. A letter that kills the worker must not stop the resume for ever. May raise Stopped."""
        if ids := self.row.progress.trip_letters.to_run:
            self.has_run_letters = True
            await self.gate.raise_if_stopped()
            if self.row.progress.crashes.is_searched("backlog"):
                self.row.note(TripLettersRun(frozenset(ids), left=ids))
                await self.save()
                return
            async for page in self.run_letters(ids, self.gate):
                self.row.note(page)
                await self.save()  # It also shows which strict keys they have freed.

    def start_calls(self, items: Sequence[Item] = ()) -> None:
        """On what is in the lanes. `items` are those of the batch. May raise Stopped."""
        self.calling.start(first=lambda: self._hanging_suspects(items))

    async def finish_calls(self) -> None:
        """Parked events now start only for as long as the invocation has given them."""
        self.outcomes.goes_on = False
        await self.calling.finish()

    def _hanging_suspects(self, items: Sequence[Item]) -> list[Item]:
        """Those that go before any other. Raises Stopped if they are too many to be at fault."""
        hung = self.row.progress.crashes.hung
        pool = items if self.gate.source == "batch" else self.row.backlog.items()
        suspects = [item for item in pool if item.position in hung and not item.done] if hung else []
        if len(suspects) > FEW_HANGING and max(hung[item.position] for item in suspects) >= DEATHS_TO_CONVICT:
            # So many are an outage, and no fault of their own. A resume, or a skip, lets them go on.
            if self.gate.source == "batch" and suspects[0].event:
                self.recorder.hold(suspects[0].event, "crashes", "WorkerDied")
            if not all(item.wait and item.wait.skipped for item in suspects):
                raise Stopped
        # The order turns round each time: one that only waited for another's lock then goes first, and is cleared.
        if suspects and max(hung.values()) % 2 == 1:
            suspects.reverse()
        return suspects

    def keep_saving(self) -> None:
        """Each second. That limits what a crash repeats, renews the lease, and shows a new owner that this lives."""
        if self._saving is None:
            self._saving = asyncio.create_task(self._save_each_second())

    async def stop_saving(self) -> None:
        self._stop_saving.set()
        if self._saving:
            await self._saving

    async def _save_each_second(self) -> None:
        now = self.gate.now
        looked_at = now()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout_at((since := max(looked_at, self.saved_at)) + _SAVE_SECONDS):
                    await self._stop_saving.wait()
                    return
            self.recorder.collect()
            self._note_overruns()
            if self.saved_at > since:  # Another write has done it.
                continue
            # After `functionTimeout` it stops showing signs of life, so that another process takes over. Outside an
            # invocation nothing ends the worker then, so it keeps the lease for as long as the call lasts.
            if now() < self.gate.end or not self.gate.is_in_invocation:
                await self.save()
            elif self.row.has_news:
                self.lease.let_lapse()
                await self.save()
            looked_at = now()

    def _note_overruns(self) -> None:
        """Calls that still run this late are about to get the process killed. Naming them spares the next a search."""
        if self.gate.now() >= self.gate.last_finish - _SAVE_SECONDS:
            calls = self.row.progress.crashes.calls.get(self.process, Calls())
            running = tuple(sorted(item.position for call in self.attempts.running if (item := call.item)))
            if running != calls.overrunning:
                self.row.note(CallsNoted(self.process, self.gate.source, Calls(overrunning=running)))
