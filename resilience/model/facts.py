"""The only ways in which a partition's progress changes: a record and a fact in, a new record out.

When a write finds that another process has changed the row, the same facts are applied to the fresh row. So each fact
says what it does when the row has moved on. Only `EventsSettled` lets a batch pass an event. Nothing undoes that, but
that `BatchArrived` forgets a hub that is gone and ranges far behind, which can only cause repeats.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from resilience.model.counts import Count
from resilience.model.crashes import Calls, Crashes, Search, Source
from resilience.model.groups import LatestGroups
from resilience.model.position import Position
from resilience.model.progress import MOST_TRIP_LETTERS, Gap, Hold, OpenDelivery, Progress, TripLetters
from resilience.model.settled import Range, Records

_MOST_GAPS = 8  # The supervisor announces each within a minute, so only the latest are kept.


class Fact(Protocol):
    """Something that happened in a partition."""

    def apply(self, progress: Progress) -> Progress: ...


def after(progress: Progress, facts: Iterable[Fact]) -> Progress:
    """The record once these facts are known, less what it said of events that are now past."""
    for fact in facts:
        progress = fact.apply(progress)
    if progress.hold and progress.is_past(progress.hold.position):
        progress = progress.replace(hold=None)
    crashes, search = progress.crashes, progress.crashes.searches.get("batch")
    if search and progress.settled.next_unsettled(progress.batch_start or 0) > search.through:
        crashes = crashes.without_search("batch")
    if crashes.hung and progress.backlog.is_empty:
        crashes = crashes.replace(hung={at: deaths for at, deaths in crashes.hung.items() if not progress.is_past(at)})
    return progress if crashes is progress.crashes else progress.replace(crashes=crashes)


@dataclass(frozen=True)
class BatchArrived:
    """A batch begins at `first`. That may show a hub made anew, or a gap. From an earlier hub, it changes nothing."""

    first: int
    enqueued_ms: int
    at: float

    def apply(self, progress: Progress) -> Progress:
        number, settled, gaps = self.first, progress.settled, progress.gaps
        if self.enqueued_ms < settled.since_ms:
            return progress
        if settled.contradicted_by(number, self.enqueued_ms):
            settled = settled.restarted(self.enqueued_ms)
            return progress.replace(settled=settled, batch_start=number, hold=None, delivery=None, crashes=Crashes())
        if progress.batch_start is not None and (missing := settled.next_unsettled(progress.batch_start)) < number:
            gaps = (*gaps, Gap(first=missing, last=number - 1, noticed=self.at))[-_MOST_GAPS:]
        start = max(progress.batch_start or 0, number)
        return progress.replace(batch_start=start, gaps=gaps, settled=settled.trimmed(start))


@dataclass(frozen=True)
class ProcessDied:
    """A process left this delivery open, and has not written since. If it has by now, nobody died."""

    delivery: OpenDelivery
    first_unsettled: int
    at: float

    def apply(self, progress: Progress) -> Progress:
        dead = self.delivery
        if progress.delivery != dead:
            return progress
        if self.first_unsettled > dead.through:  # Its work was done.
            return progress.replace(delivery=None, crashes=progress.crashes.without_calls(dead.process))
        crashes = progress.crashes.after_death(dead.process, "batch", self.at, dead.through)
        return progress.replace(delivery=None, crashes=crashes)


@dataclass(frozen=True)
class RetriedUnexplained:
    """The host says that a batch failed, and the row does not say why: its process died before its first write."""

    through: int

    def apply(self, progress: Progress) -> Progress:
        crashes = progress.crashes
        if progress.hold or progress.waiting_since or crashes.hung or "batch" in crashes.searches:
            return progress
        searches = crashes.searches | {"batch": Search(through=self.through)}
        return progress.replace(crashes=crashes.replace(searches=searches))


@dataclass(frozen=True)
class DeliveryBegan:
    """A process sets to work on a batch. Nothing changes if another is at work, or has done that work."""

    delivery: OpenDelivery
    batch_start: int
    first_unsettled: int
    at: float
    protected: bool
    deployment_slot: str | None

    def apply(self, progress: Progress) -> Progress:
        if progress.delivery and progress.delivery.process != self.delivery.process:
            return progress
        if self.first_unsettled in progress.settled:
            return progress
        return progress.replace(
            owner=self.delivery.process,
            delivery=self.delivery,
            batch_start=self.batch_start,  # It goes back if somebody has moved the checkpoint back.
            last_batch=self.at,
            unprotected=not self.protected,
            # A row that production has worked stays production's, though another slot has the partition for a while.
            deployment_slot=None if progress.last_batch and not progress.deployment_slot else self.deployment_slot,
        )


@dataclass(frozen=True)
class EpochSeen:
    """If the stream has been resumed, the partition gets a fresh start. Nothing, if the row is in a later epoch."""

    epoch: int
    at: float
    after_trip: bool = False

    def apply(self, progress: Progress) -> Progress:
        if progress.counts.epoch >= self.epoch:
            return progress
        letters = progress.trip_letters
        if self.after_trip:
            letters = TripLetters(to_run=(*letters.to_run, *letters.since_last_success)[-MOST_TRIP_LETTERS:])
        return progress.replace(
            counts=progress.counts.in_epoch(self.epoch),
            crashes=progress.crashes.after_resume(),
            hold=progress.hold and progress.hold.replace(since=self.at, not_before=0),
            backlog=progress.backlog.replace(due=min(progress.backlog.due, self.at)),
            trip_letters=letters,
        )


@dataclass(frozen=True)
class CallsNoted:
    """What a process is running, so that its death would name the cause. Nothing, if it has been taken for dead."""

    process: str
    source: Source
    calls: Calls

    def apply(self, progress: Progress) -> Progress:
        at_work = progress.delivery if self.source == "batch" else progress.backlog.lease
        if at_work is None or at_work.process != self.process:
            return progress
        return progress.replace(crashes=progress.crashes.with_calls(self.process, self.source, self.calls))


@dataclass(frozen=True)
class SuspectCleared:
    """A suspect's own call returned or raised, so the deaths were not its doing. Or it is a dead letter by now."""

    position: Position

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(crashes=progress.crashes.without_suspect(self.position))


@dataclass(frozen=True)
class EventsSettled:
    """A batch's events were handled, made dead letters or parked. Nothing, if another process has begun a delivery.

    That process repeats them. Were it to learn of these halfway, it could repeat a key's event and skip the next.
    """

    process: str
    ranges: tuple[Range, ...]
    at: float
    records: Mapping[int, Records] = field(default_factory=dict)

    def apply(self, progress: Progress) -> Progress:
        if progress.owner != self.process:
            return progress
        return progress.replace(
            settled=progress.settled.plus(self.ranges, self.records),
            hold=progress.hold and progress.hold.replace(since=self.at),
        )


@dataclass(frozen=True)
class Counted:
    """Successes, or a failure, for the circuit. They add to another process's, unless there was a resume between."""

    count: Count

    def apply(self, progress: Progress) -> Progress:
        handled, failed = progress.handled + self.count.handled, progress.failed + (self.count.error is not None)
        progress = progress.replace(counts=progress.counts.plus(self.count), handled=handled, failed=failed)
        if self.count.handled and progress.crashes.crashed_last:
            progress = progress.replace(crashes=progress.crashes.replace(crashed_last=False, crashing_since=None))
        if self.count.handled and progress.trip_letters.since_last_success:
            progress = progress.replace(trip_letters=progress.trip_letters.replace(since_last_success=()))
        return progress


@dataclass(frozen=True)
class EventCrashed:
    """An event has become a `crashed` dead letter."""

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(crashes=progress.crashes.replace(crashed_last=True))


@dataclass(frozen=True)
class GroupsSeen:
    """Which of the latest groups wait. The later word stands."""

    latest: LatestGroups

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(latest_groups=self.latest)


@dataclass(frozen=True)
class GroupsMended:
    """These groups have no parked event any longer."""

    ids: frozenset[str]

    def apply(self, progress: Progress) -> Progress:
        waiting = {name: at for name, at in progress.latest_groups.waiting.items() if name not in self.ids}
        return progress.replace(latest_groups=progress.latest_groups.replace(waiting=waiting))


@dataclass(frozen=True)
class EventsPassedOver:
    """`dedupe` or `filter` has settled them without a call. They add to another owner's."""

    duplicates: int
    filtered: int
    at: float

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(
            duplicates=progress.duplicates + self.duplicates,
            filtered=progress.filtered + self.filtered,
            passed_over_at=max(progress.passed_over_at, self.at),
        )


@dataclass(frozen=True)
class KeylessSeen:
    """A pipeline with `dedupe` has been given an event with no partition key."""

    at: float

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(keyless_at=max(progress.keyless_at, self.at))


@dataclass(frozen=True)
class SequenceSeen:
    """Whether most of a batch's events go one after another because they have no key. The later word stands."""

    keyless: bool

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(keyless_in_sequence=self.keyless)


@dataclass(frozen=True)
class EventHeld:
    """An event blocks the partition. An earlier hold's clock runs on. Nothing, if the event is past by now."""

    hold: Hold

    def apply(self, progress: Progress) -> Progress:
        if progress.is_past(self.hold.position):
            return progress
        earlier = progress.hold or self.hold
        since, not_before = (
            progress.crashes.crashing_since or earlier.since,
            max(earlier.not_before, self.hold.not_before),
        )
        hold = self.hold.without_text() if earlier.erased and earlier.event_id == self.hold.event_id else self.hold
        return progress.replace(hold=hold.replace(since=since, not_before=not_before))


@dataclass(frozen=True)
class HoldErased:
    """A held event's key and message are a customer's, or quote one. Nothing, if another event is held by now."""

    event_id: str

    def apply(self, progress: Progress) -> Progress:
        if progress.hold is None or progress.hold.event_id != self.event_id:
            return progress
        return progress.replace(hold=progress.hold.without_text())


@dataclass(frozen=True)
class DeliveryEnded:
    """A process has stopped work on its batch. Another's delivery stays open."""

    process: str
    waiting_since: float | None

    def apply(self, progress: Progress) -> Progress:
        if progress.delivery is None or progress.delivery.process != self.process:
            return progress
        crashes = progress.crashes.without_calls(self.process)
        return progress.replace(delivery=None, waiting_since=self.waiting_since, crashes=crashes)


@dataclass(frozen=True)
class CopiesPassed:
    """The saver has found a copy that was made too late for the trigger to see; or the trigger has found none left."""

    passed: bool

    def apply(self, progress: Progress) -> Progress:
        return progress.replace(passed_copies=self.passed)


@dataclass(frozen=True)
class Written:
    """The record is on its way to storage. If the open delivery is the writer's, that is a sign of life."""

    writer: str
    process: str | None

    def apply(self, progress: Progress) -> Progress:
        revision, delivery = progress.revision + 1, progress.delivery
        if delivery and delivery.process == self.process:
            delivery = delivery.replace(revision=revision)
        return progress.replace(revision=revision, writer=self.writer, delivery=delivery)
