"""What the scheduler's outcomes come to in storage: settled events, counts, holds and dead letters."""

import json
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from resilience import telemetry
from resilience.consumer.breaker import Breaker
from resilience.consumer.gate import PartitionGate
from resilience.consumer.live_batch import LiveBatch
from resilience.engine.attempts import Failed
from resilience.engine.gate import Cause
from resilience.engine.slowdown import Slowdown
from resilience.engine.streaks import Streaks
from resilience.event import Event, is_filtered_out
from resilience.model import facts, letter_facts
from resilience.model.counts import Count
from resilience.model.names import NO_GROUP
from resilience.model.position import position_of
from resilience.model.progress import Hold, HoldReason
from resilience.model.recent import Arrival
from resilience.model.rules import EXCUSED_PER_FAILURE
from resilience.model.waiting import Item
from resilience.scrub import bounded, error_summary, error_type
from resilience.settings import Settings
from resilience.store.letters import DeadLetters
from resilience.store.ports import Clock
from resilience.store.progress_row import ProgressRow

# Other instances learn of failures a tenth of the threshold at a time, however fast they come.
_SAVES_PER_THRESHOLD = 10
_SHORTEST_MEMORY = 20  # Events. A share of fewer says nothing.
_HOLD_TEXT = 400  # Characters as stored, for a hold's key and for its message.


@dataclass(kw_only=True)
class Recorder:
    """One run's. It notes facts in the row, and `save` makes them last."""

    pipeline: str
    settings: Settings
    clock: Clock
    gate: PartitionGate
    row: ProgressRow
    letters: DeadLetters
    breaker: Breaker
    slowdown: Slowdown
    streaks: Streaks | None
    """None if no group has several lanes."""
    batch: LiveBatch | None = None
    done: deque[tuple[Item, Event]] = field(default_factory=deque, init=False)
    uncalled: set[Item] = field(default_factory=set, init=False)
    held: Hold | None = field(default=None, init=False)
    """Of the events that are stuck in this delivery, the earliest."""
    settled: int = field(default=0, init=False)
    _unsaved_failures: float = field(default=0, init=False)
    _furthest_handled: int = field(default=-1, init=False)
    being_parked: set[Item] = field(default_factory=set, init=False)
    _done_while_being_parked: list[Item] = field(default_factory=list, init=False)

    @property
    def last_success(self) -> float:
        """The latest that this partition's row or this process knows of."""
        return max(self.row.progress.counts.last_success, self.breaker.last_success)

    def collect(self) -> None:
        """Note the events that were done since the last call."""
        if not (done := [self.done.popleft() for _ in range(len(self.done))]):
            return
        self._settle(done)
        if self.uncalled:
            handled = [each for each in done if each[0] not in self.uncalled]
            self.uncalled.difference_update([item for item, _ in done])
            # They are no successes: they say nothing of the handler's dependencies.
            if filtered := sum(is_filtered_out(event) for _, event in done):
                telemetry.filtered.add(filtered, {"pipeline": self.pipeline})
            if duplicates := len(done) - len(handled) - filtered if self.row.values else 0:
                telemetry.duplicates.add(duplicates, {"pipeline": self.pipeline})
            if filtered or duplicates:
                self.row.note(facts.EventsPassedOver(duplicates, filtered, self.clock()))
            done = handled
        if done:
            first, (newest, its_event) = done[0][0], done[_place_of_newest(done)]
            another = next((item for item, _ in done if (item.group or item.key) != (first.group or first.key)), first)
            self._furthest_handled = max(self._furthest_handled, newest.position)
            retried = sum(item.has_failed for item, _ in done if item.wait)
            self._count((first, another), its_event, handled=len(done), retried=retried)
            self.slowdown.succeeded(len(done))
            if self.streaks:
                self.streaks.succeeded((item for item, _ in done), self.clock())
            telemetry.handled.add(len(done), {"pipeline": self.pipeline})

    def _settle(self, done: Sequence[tuple[Item, Event]]) -> None:
        self.settled += len(done)
        if self.being_parked:
            self._done_while_being_parked += (item for item, _ in done if item in self.being_parked)
            done = [each for each in done if each[0] not in self.being_parked]
        live = [event for item, event in done if item.segment is None]
        if live and self.batch:
            self.row.note(self.batch.settled(live))
        for item, _ in done if len(live) < len(done) else ():
            self.row.backlog.cut(item)

    @contextmanager
    def parking(self, items: Sequence[Item]) -> Iterator[None]:
        """Their calls may end while they are being stored. What became of them is noted once they are.

        One that may or may not have been stored is never settled in this run. Otherwise its lane's earlier events could
        turn up in the backlog, and be repeated without it.
        """
        self.being_parked.update(items)
        try:
            yield
        finally:
            parked = {item for item in items if item.segment is not None}
            self.being_parked -= parked
            for item in filter(parked.__contains__, self._done_while_being_parked):
                self.row.backlog.cut(item)
            self._done_while_being_parked = [item for item in self._done_while_being_parked if item not in parked]

    def settle(self, item: Item, event: Event) -> None:
        """Without a success. What was done before it is noted first, to keep its lane's order."""
        self.collect()
        item.done = True
        self._settle([(item, event)])
        self.forget_deaths(item)

    def forget_deaths(self, item: Item) -> None:
        """Only with the write after which it is never called again, or its search would begin anew."""
        if self.row.progress.crashes.is_suspect(item.position):
            self.row.note(facts.SuspectCleared(item.position))

    async def store_letter(self, failed: Failed) -> Exception | None:
        """Returns the error if the letter could not be stored. The event is not settled yet in any case."""
        item, event, failure = failed.item, failed.event, failed.decision.failure
        self.collect()
        # Counting comes first, so that other lanes stop at the threshold while this letter is being stored.
        if failure.reason != "skipped":
            await self._count_letter(failed)
        try:
            await self.letters.add(event, failure)
        except Exception as error:
            self.report("store a dead letter", error)
            return error
        self.collect()
        is_overtaken = item.position < self._furthest_handled and not failed.kept_its_lane
        if failure.reason in ("exhausted", "rejected") and not is_overtaken:
            self.row.note(letter_facts.LetterMade(event.id))
        if failure.reason == "crashed":
            self.row.note(facts.EventCrashed())
        return None

    async def count_outage(self, failed: Failed, *, alone: bool) -> None:
        await self._count_failure(failed, outage=True, new_group=failed.new_group, alone=alone)

    def end_successes_in_a_row(self) -> None:
        self.collect()
        self._count((), None, failed_first_call=True)

    async def _count_letter(self, failed: Failed) -> None:
        circuit, rejected = self.gate.circuit, failed.decision.failure.reason == "rejected"
        lenient = circuit.state == "trial" or self.row.progress.counts.recovering or self.clock() < circuit.ignore_until
        excused = rejected and (lenient or not self.settings.count_rejected)
        # A key function's or a batch handler's rejections all come at once, wherever they stood in the batch.
        amid = rejected and failed.item.position < self._furthest_handled
        # An event has waited `max_wait` only while others succeeded, so that says nothing of the pipeline either.
        expired = failed.decision.expired
        await self._count_failure(failed, amid_successes=amid or expired, excused=excused or expired)

    async def _count_failure(self, failed: Failed, **what: bool) -> None:
        self.collect()
        self._count([failed.item], failed.event, error=error_type(failed.decision.failure.error), **what)
        self._unsaved_failures += 1 / EXCUSED_PER_FAILURE if what.get("excused") or what.get("outage") else 1
        if self._unsaved_failures >= self.settings.failure_threshold / _SAVES_PER_THRESHOLD:
            await self.gate.save()
        else:
            await self._review()

    def hold(
        self, event: Event, reason: HoldReason, error: str, message: str = "", *, epoch: int = -1, not_before: float = 0
    ) -> None:
        """`epoch` is that of the event's last failure, if that was in an earlier one."""
        self.collect()
        hold, position = self.held, position_of(event)
        if hold is None or hold.position >= position or self.row.progress.is_past(hold.position):
            hold = Hold(
                reason=reason,
                error=error,
                message=_fitted(message),
                key=event.key and _fitted(event.key),
                since=self.clock(),
                epoch=self.gate.epoch if epoch < 0 else epoch,
                event_id=event.id,
                position=position,
            )
        self.held = hold
        self.row.note(facts.EventHeld(hold.replace(not_before=not_before)))

    async def after_saving(self) -> None:
        """Tell other instances of the failures just saved, and apply the rules if they may move the circuit."""
        on_trial = self.gate.circuit.state == "trial"
        news, self._unsaved_failures = self._unsaved_failures or on_trial, 0
        if news:
            await self.breaker.share(on_trial=on_trial)
        if news or self.row.progress.hold:
            await self._review()

    def report(self, action: str, error: Exception) -> None:
        fields = {"partition": self.row.progress.partition_id, "action": action, "error": error_summary(error)}
        telemetry.log(logging.WARNING, "storage_failed", self.pipeline, **fields)

    def _count(self, items: Sequence[Item], newest: Event | None, **what: Any) -> None:
        settings = self.settings
        count = Count(
            epoch=self.gate.epoch,
            at=self.clock(),
            window=settings.failure_window,
            memory=max(settings.failure_threshold, _SHORTEST_MEMORY) / (settings.failure_ratio or 1),
            keys=tuple("" if item.group_id == NO_GROUP else item.group_id for item in items),
            grace=settings.outage_grace,
            **what,
        )
        arrival = _arrival_of(newest) if newest else None
        self.row.note(facts.Counted(count._replace(position=arrival)))
        self.breaker.count(self.row, count)

    async def _review(self) -> None:
        try:
            await self.breaker.review(self.gate.circuit, self.row)
        except Exception as error:
            self.gate.stop(Cause.STORAGE, f"the failures cannot be counted: {error_summary(error)}")


def _arrival_of(event: Event) -> Arrival:
    return Arrival(event.enqueued_time.timestamp(), event.sequence_number, event.record or 0)


def _place_of_newest(done: Sequence[tuple[Item, Event]]) -> int:
    positions = [item.position for item, _ in done]
    return positions.index(max(positions))


def _fitted(text: str) -> str:
    """A character that is not ASCII is stored as six or twelve."""
    limit = _HOLD_TEXT
    while len(json.dumps(cut := bounded(text, limit))) > _HOLD_TEXT:
        limit = limit * 3 // 4
    return cut
