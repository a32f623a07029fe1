"""The saver: it copies the expiring events that the trigger does not save, and deletes settled copies."""

import asyncio
import heapq
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from resilience import telemetry
from resilience.model.copying import Unsaved, cut, find_unsaved, has_lost_some, has_passed
from resilience.model.facts import CopiesPassed
from resilience.model.lag import Lag, Span
from resilience.model.progress import Progress
from resilience.model.record import Unreadable
from resilience.model.retention import COPY_AT
from resilience.model.saved import Mark, Owners, Saved
from resilience.model.schedule import MINUTE
from resilience.scrub import error_summary
from resilience.store.circuit import CircuitRow
from resilience.store.lag import is_busy
from resilience.store.outlook import Outlooks
from resilience.store.ports import Clock, Hub, HubRefused
from resilience.store.progress import ProgressRows
from resilience.store.saved import SavedEvents

_READ_EVENTS = 5_000  # Each read opens a connection, so it should fill several copies.
_PARTITIONS_AT_ONCE = 8  # A read holds up to 32 MiB.
_WITNESSES = 4  # So many partitions are watched for expiry, in case some refuse.
_LOOKS_PER_RETENTION, _LONGEST_REST = 12, 300.0
_WAKEFUL_AT = COPY_AT / 2  # With an older backlog it looks at every tick.
_PEEK_SECONDS = 8.0
_TIDY_SECONDS = 10.0  # Copying is more urgent.


@dataclass
class Saver:
    """It calls no handler, so nothing that stops the stream stops it. Each step may be killed, or run twice at once."""

    pipeline: str
    function_timeout: float
    clock: Clock
    hub: Hub
    outlooks: Outlooks
    circuit: CircuitRow
    progress: ProgressRows
    store: SavedEvents
    trigger_is_off: Callable[[], bool]
    _rest_until: float = -math.inf
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def tick(self) -> None:
        """It shares the supervisor's timer, and so begins no read after a minute. The next run then follows at once."""
        now = asyncio.get_running_loop().time
        end = now() + min(self.function_timeout / 2, MINUTE)
        async with self._turn:
            try:
                while now() >= self._rest_until and now() < end:
                    if not await self._round(end):
                        break
            except Exception as error:
                self._report("save unread events", error)

    async def _round(self, end: float) -> bool:
        """Returns whether more is to be copied at once."""
        slot, origin = self.outlooks.deployment_slot, self.outlooks.origin()
        # A slot whose trigger a person keeps off would copy its whole stream for ever.
        if slot and self.trigger_is_off() and (await self.circuit.current()).running:
            return False

        # 1. Survey. Rows of another hub or consumer group say nothing of what this trigger has read.
        rows, reader = await self.progress.read_all(), self.outlooks.reader() or ""
        outlook, owners = await self.outlooks.read(rows, own_rows_only=True), Owners(rows)
        lags = {reader + lag.partition_id: lag for lag in outlook.seen.partitions if lag.span}
        damaged = {error.key for error in outlook.unreadable}
        lags = {key: lag for key, lag in lags.items() if owners.belongs(key, slot, reader) and key not in damaged}
        spans = {lag.partition_id: lag.span for lag in lags.values() if lag.span}
        fronts, refusal = await self._fronts(lags.values(), spans)
        saving = outlook.saving.watching(spans, fronts, outlook.configured_retention, self.clock())
        saving = saving.replace(trigger_is_off=self.trigger_is_off())
        retention, unsaved = saving.retention(outlook.configured_retention), list[Unsaved]()
        for key, lag in lags.items():
            saved = outlook.saved.get(key) or Saved(origin=origin, partition_id=lag.partition_id)
            if found := find_unsaved(key, lag, saved, fronts.get(lag.partition_id)):
                unsaved.append(found)
            if has_lost_some(lag, saved):
                with suppress(Unreadable):
                    await self.store.count_unfinished(key, saved)

        # 2. Copy, and leave word of any failure for the supervisor.
        due = []
        for each in unsaved:
            has_held = each.saved.has_held_batch(rows.get(each.key))
            if each.since <= self.clock() - saving.due_age(retention, has_held=has_held):
                due.append(each)
        errors = await self._copy_all(due, retention, end)
        saving = saving.after(outlook.seen.hub_error or next(iter(errors), refusal), self.clock())
        if saving != outlook.saving:
            await self.outlooks.saving().update(lambda _: saving)

        # 3. Delete. With nothing to do for a long while, rest.
        untidy = {key: saved for key, saved in outlook.saved.items() if saved.deleted < saved.end}
        await self._tidy(untidy, rows)
        if not (
            saving.error or untidy or any(each.since <= self.clock() - retention * _WAKEFUL_AT for each in unsaved)
        ):
            self._rest_until = asyncio.get_running_loop().time() + min(retention / _LOOKS_PER_RETENTION, _LONGEST_REST)
        return bool(due)

    async def _fronts(self, lags: Iterable[Lag], spans: dict[str, Span]) -> tuple[dict[str, Mark], str | None]:
        """The oldest event of a few partitions, which shows expiry, and of those that wait, which shows a new hub.

        Also why the hub refuses to be read, if it does. So that is known long before the first copy is due.
        """
        filled = sorted((span for span in spans.values() if span.first <= span.last), key=lambda s: s.first - s.last)
        waiting = {lag.partition_id for lag in lags if lag.events and not is_busy(lag.progress, self.clock())}
        asked = [*filled[:_WITNESSES], *(span for span in filled if span.partition_id in waiting)]
        fronts: dict[str, Mark] = {}
        if asked:
            try:
                async with asyncio.timeout(_PEEK_SECONDS):
                    positions = {span.partition_id: span.first for span in asked}
                    await self.hub.peek(positions, lambda event: fronts.update({event.partition_id: Mark.of(event)}))
            except Exception as error:  # The fronts that have arrived must do.
                return fronts, error_summary(error) if isinstance(error, HubRefused) else None
        return fronts, None

    async def _copy_all(self, due: list[Unsaved], retention: float, end: float) -> list[str]:
        """A read at a time, always from the partition that is nearest to expiry. What is left stays in `due`."""
        errors: list[str] = []
        heapq.heapify(due)

        async def work() -> None:
            while due and asyncio.get_running_loop().time() < end:
                try:
                    if rest := await self._copy(heapq.heappop(due), retention):
                        heapq.heappush(due, rest)
                except Exception as error:
                    errors.append(error_summary(error))
                    self._report("save unread events", error)

        await asyncio.gather(*(work() for _ in due[:_PARTITIONS_AT_ONCE]))
        return errors

    async def _copy(self, task: Unsaved, retention: float) -> Unsaved | None:
        """Copy all that one read brings, younger events too, and return what is still due after it.

        So no event is read twice from a hub that may be throttled, and a quiet partition makes few copies.
        """
        saved, due = task.saved, self.clock() - retention * COPY_AT
        events = await self.hub.read(saved.partition_id, task.start, _READ_EVENTS)
        for part in cut(events):
            saved = await self.store.add(task.key, saved, part)
            if saved.newest != Mark.of(part[-1]):
                return None  # Another copy came first. The next round goes on from its end.
            telemetry.saved.add(len(part), {"pipeline": self.pipeline})
        if not (events and saved.newest and saved.newest.time <= due):
            return None
        return Unsaved(saved.newest.time, task.key, saved.newest.sequence_number + 1, saved)

    async def _tidy(self, untidy: Mapping[str, Saved], rows: Mapping[str, Progress]) -> None:
        """Delete settled copies for a while, and point the trigger to any that it has passed."""
        keys = iter(untidy)

        async def work() -> None:
            for key in keys:
                try:
                    await self._tidy_one(key, untidy[key], rows.get(key))
                except Exception as error:
                    self._report("delete settled copies", error)

        with suppress(TimeoutError):
            async with asyncio.timeout(_TIDY_SECONDS):
                await asyncio.gather(*(work() for _ in range(min(len(untidy), _PARTITIONS_AT_ONCE))))

    async def _tidy_one(self, key: str, saved: Saved, progress: Progress | None) -> None:
        await self.store.signposts.put_up(key)  # An earlier release put up none for its copies.
        if progress and saved.oldest and saved.oldest.sequence_number in progress.settled:
            saved = await self.store.release(key, saved, progress.settled)
        if progress and saved.oldest and not progress.passed_copies and has_passed(progress, saved.oldest):
            row = self.progress.open(progress.origin, progress.partition_id)
            row.note(CopiesPassed(True))
            await row.save()
        if saved.deleted < saved.start:
            await self.store.sweep(key, saved)

    def _report(self, action: str, error: Exception) -> None:
        telemetry.log(logging.WARNING, "storage_failed", self.pipeline, action=action, error=error_summary(error))
