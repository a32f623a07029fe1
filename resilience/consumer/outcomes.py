"""What the scheduler asks of a partition: where bodies are, what is worth waiting for, and what a failure comes to."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from resilience import telemetry
from resilience.consumer.recorder import Recorder
from resilience.engine.attempts import Failed
from resilience.engine.handler import Handler
from resilience.engine.lanes import Lanes
from resilience.errors import Rejected
from resilience.event import Event
from resilience.model.crashes import DEATHS_TO_CONVICT
from resilience.model.decide import LONGEST_PAUSE, Evidence
from resilience.model.failure import Failure
from resilience.model.record import Unreadable
from resilience.model.waiting import UNTRIED, Item, Wait
from resilience.scrub import error_message, error_summary, error_type

_RECENTLY = 10.0
SHORT_PAUSE = 2.0  # A run that delays no batch waits for a call that is due this soon.
_AFTER_STORAGE_ERROR = 5.0


class WorkerDied(Exception):
    """Stands for the error of an event that never let its handler raise one."""


class Skipped(Exception):
    """Stands for the error of an event that an operator gave up on."""


def crashed(deaths: int) -> Failure:
    return Failure("crashed", WorkerDied(f"The worker died or hung {deaths} times while it ran this event"), deaths)


def storage_message(error: Exception) -> str:
    """With the remedy, if a row cannot be read."""
    return f"{error}. {error.remedy}" if isinstance(error, Unreadable) else error_summary(error)


@dataclass(kw_only=True)
class PartitionOutcomes:
    """One run's, by the trigger or by the timer."""

    recorder: Recorder
    handler: Handler
    lanes: Lanes
    can_park: Callable[[Item], bool]
    patience_ends: float = -math.inf
    """On the event loop's clock. A batch waits for a call that is due before this."""
    goes_on: bool = False
    """Whether the run is likely to outlive its invocation, so that no batch waits for what it starts."""
    new_markers: list[Item] = field(default_factory=list)
    """The batch's dead letters behind which strict keys wait, until they are parked."""
    groups_wait: bool = True
    _outages_in_trial: int = 0

    def __post_init__(self) -> None:
        recorder = self.recorder
        self.done, self.uncalled = recorder.done, recorder.uncalled
        self._gate, self._row, self._settings, self._clock = (
            recorder.gate,
            recorder.row,
            recorder.settings,
            recorder.clock,
        )

    @property
    def delays_no_batch(self) -> bool:
        return self.goes_on or self._gate.source == "backlog"

    def places(self) -> int:
        """A trial limits the dead letters that a resume can cost. Outages make none, so each adds a place."""
        if self._gate.goes_one_at_a_time:
            return 1
        concurrency = self._settings.concurrency
        return min(1 + self._outages_in_trial, concurrency) if self._gate.circuit.state == "trial" else concurrency

    def is_careful(self) -> bool:
        return self._gate.circuit.state == "trial" or self._gate.goes_one_at_a_time

    def list_size(self) -> int:
        return 1 if self.is_careful() else self._settings.batch_size

    async def save(self) -> bool:
        return await self._gate.save()

    async def event_of(self, item: Item) -> Event | None:
        try:
            if item.wait and item.wait.letter:
                await self._look_for_letter(item, item.wait)
                return None
            return await self._row.backlog.event_of(item)
        except Exception as error:
            if isinstance(error, Unreadable) and item.wait and item.wait.skipped:  # No letter can be made of it.
                telemetry.log(logging.ERROR, "row_unreadable", self.recorder.pipeline, row=error.row)
                self._cut(item)
            elif self.lanes.head_of(item) is item:
                self.recorder.report("read parked events", error)
                self._wait_for_storage(item, error)
            return None

    async def _look_for_letter(self, marker: Item, wait: Wait) -> None:
        if marker.segment is None:  # It is parked with the next save, and only then can it be cut.
            marker.wait = wait._replace(due=self._clock() + LONGEST_PAUSE)
        elif wait.skipped or self._settings.order != "strict" or not await self.recorder.letters.is_listed(wait.letter):
            self._cut(marker)
        else:
            due = self._clock() + LONGEST_PAUSE * self.lanes.crowding
            self._row.backlog.edit(marker, lambda stored: stored._replace(due=0 if stored.skipped else due))

    def _cut(self, item: Item) -> None:
        self.recorder.collect()
        item.done = True
        self._row.backlog.cut(item)

    def verdict(self, item: Item, event: Event) -> Failure | None:
        if (wait := item.wait) and wait.skipped:
            # A message may quote its event, so no other event's letter gets it.
            own = f"after its {wait.error_type}: {wait.error_message}"
            why = own if wait.failed_at else f"behind another event's {wait.error_type or 'failure'}"
            return Failure("skipped", Skipped(f"An operator skipped this event, which was parked {why}"), 0)
        if (deaths := self._row.progress.crashes.deaths(item.position)) >= DEATHS_TO_CONVICT:
            return crashed(deaths)
        if self.handler.split and event.record is None:
            return Failure(
                "rejected", Rejected("It was parked before the pipeline had `split`. A redrive splits it."), 1
            )
        return None

    def evidence(self, item: Item) -> Evidence:
        self.recorder.collect()
        progress, breaker, waited = self._row.progress, self.recorder.breaker, 0.0
        health, streaks = self.lanes.health_of(item), self.recorder.streaks
        succeeded_at, worked_at = health.succeeded_at, health.worked_at
        if streaks and self.lanes.group_name(item) is not None:
            succeeded_at = max(succeeded_at, streaks.succeeded_at(item))
            worked_at = max(worked_at, streaks.succeeded_at(item) if streaks.are_proof(item) else 0)
        if (item.key is None and item.group is None) or not self.can_park(item):
            worked_at = max(worked_at, progress.counts.worked_at, breaker.worked_at)
        if segment := self._row.backlog.segment_of(item):
            # News of a success can come late, and then moves the backlog's clock for time before the event was parked.
            waited = min(
                progress.backlog.working_seconds - segment.working_seconds, self._clock() - segment.extended_at
            )
        return Evidence(self._clock(), self._gate.epoch, self.recorder.last_success, succeeded_at, worked_at, waited)

    def note_failed_first_call(self) -> None:
        self.recorder.end_successes_in_a_row()

    def note_wait(self, item: Item, wait: Wait) -> None:
        def keeping_skip(stored: Wait) -> Wait:
            """A skipped event waits only for storage, whatever the call that was under way has met."""
            due = min(wait.due, self._clock() + _AFTER_STORAGE_ERROR) if wait.skipped else 0
            return wait._replace(skipped=True, due=due) if stored.skipped else wait

        item.wait = keeping_skip(item.wait or UNTRIED)
        self._row.backlog.edit(item, keeping_skip)

    def waits_for(self, item: Item, seconds: float, *, is_attempt: bool) -> bool:
        due = self._gate.now() + seconds
        if item.segment is not None:
            has_time = self.lanes.ready.has_time_for_parked
            return self.delays_no_batch and seconds <= SHORT_PAUSE and has_time is not None and has_time()
        is_throttled = item.wait is not None and item.wait.reason == "throttled"
        if not self.can_park(item):
            return is_attempt or is_throttled
        if is_throttled:
            return self.recorder.slowdown.is_worth_waiting(seconds) or due <= self.patience_ends
        if self.goes_on and seconds <= SHORT_PAUSE:
            return True
        # While nothing succeeds, the next batch would be of no more use than this one.
        return due <= self.patience_ends or (is_attempt and not self._others_succeed(item))

    def _others_succeed(self, item: Item) -> bool:
        self.recorder.collect()
        succeeded, recently = self._row.progress.counts.succeeded, self._clock() - _RECENTLY
        return any(name != item.group_id and at > recently for name, at in succeeded.items())

    async def failed(self, failed: Failed) -> bool:
        item, failure, wait = failed.item, failed.decision.failure, failed.decision.wait
        if failed.decision.action == "dead letter":
            return await self.dead_letter(failed)
        if not failure.is_outage:
            return False
        is_held = item.segment is None and not self.can_park(item)
        if is_held:
            self.hold_for(item, failed.event)
        if failure.wait is not None:
            self.recorder.slowdown.throttled(item.group_id)
            if is_held:  # The batch waits in any case, so the dependency is left in peace.
                self._gate.hold_back(min(failure.wait, self._settings.max_wait))
        elif not failure.untried:
            self._outages_in_trial += 1
            await self.recorder.count_outage(failed, alone=wait.alone and not is_held)
        return False

    def hold_for(self, item: Item, event: Event) -> None:
        """Hold the partition for an outage, and for as long as its dependency has asked."""
        wait, hold = item.wait or UNTRIED, self.recorder.hold
        if wait.reason == "throttled":
            not_before = max(wait.due, self.lanes.health_of(item).not_before)
            hold(event, "throttled", wait.error_type, wait.error_message, not_before=not_before)
        else:
            hold(event, "unavailable", wait.error_type or "Unavailable", wait.error_message, epoch=wait.epoch)

    async def dead_letter(self, failed: Failed) -> bool:
        """Returns whether the event's lane may go on."""
        item, event, failure = failed.item, failed.event, failed.decision.failure
        if error := await self.recorder.store_letter(failed):
            self._wait_for_storage(item, error)
            if item.segment is None:
                self.recorder.hold(event, "storage", error_type(error), error_message(error))
            return False
        is_strict = self._settings.order == "strict" and self._row.is_stored
        if not is_strict or item.key is None or failure.reason == "skipped":
            self.recorder.settle(item, event)
            return True
        marker = Wait(
            reason="dead letter",
            due=self._clock() + LONGEST_PAUSE,
            failed_at=self._clock(),
            error_type=error_type(failure.error),
            error_message=failed.decision.wait.error_message,
            letter=event.id,
        )
        self.note_wait(item, marker)
        if item.segment is None:
            self.new_markers.append(item)
        else:
            self.recorder.forget_deaths(item)
        return False

    def take_markers(self) -> list[Item]:
        """Those that can be parked now, since nothing of the batch is ahead of them in their lanes."""
        unparked = [item for item in self.new_markers if not item.done and item.segment is None]
        unparked = [item for item in unparked if item not in self.recorder.being_parked]
        self.new_markers = [item for item in unparked if self.lanes.head_of(item) is not item]
        return [item for item in unparked if self.lanes.head_of(item) is item]

    def _wait_for_storage(self, item: Item, error: Exception) -> None:
        wait = item.wait or UNTRIED
        wait = wait._replace(due=self._clock() + _AFTER_STORAGE_ERROR, epoch=self._gate.epoch)
        if not (wait.letter or wait.skipped):
            wait = wait._replace(reason="outage", error_type=error_type(error), error_message=storage_message(error))
        self.note_wait(item, wait)
