"""Copies of unread events, which outlive the hub's retention: their records, and whose they are."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

from resilience.event import Event, Origin, enqueued_ms
from resilience.model.progress import Progress
from resilience.model.record import Frozen, Record
from resilience.model.settled import STEP_BACK_MS, Settled


class Mark(NamedTuple):
    """An event's place. Its time tells it from the event with the same number in a hub that was made anew."""

    sequence_number: int
    enqueued_ms: int

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(event.sequence_number, enqueued_ms(event))

    @property
    def time(self) -> float:
        return self.enqueued_ms / 1000

    def is_of_earlier_hub(self, other: "Mark") -> bool:
        """Whether this is older than `other`, though its number says that it is not."""
        return self.sequence_number >= other.sequence_number and self.enqueued_ms + STEP_BACK_MS < other.enqueued_ms

    def is_before(self, other: "Mark") -> bool:
        if other.is_of_earlier_hub(self):
            return False
        return self.sequence_number < other.sequence_number or self.is_of_earlier_hub(other)


class Copy(Record, Frozen):
    """One blob of consecutive events, which are handled as one batch. A partition's copies are numbered in order."""

    version: Literal[1] = 1
    origin: Origin
    partition_id: str
    number: int
    first: Mark
    last: Mark
    events: int = 0
    """0 if none is left, as when an operator has given it up."""
    size: int = 0
    blob: str = ""

    def is_settled(self, settled: Settled) -> bool:
        first, last = self.first, self.last
        return not self.events or any(
            known.first <= first.sequence_number
            and last.sequence_number <= known.last
            and settled.since_ms <= first.enqueued_ms
            and last.enqueued_ms <= known.latest_ms
            for known in settled.ranges
        )

    def has(self, event: Mark) -> bool:
        is_between = self.first.sequence_number <= event.sequence_number <= self.last.sequence_number
        return (
            bool(self.events)
            and is_between
            and not (self.last.is_of_earlier_hub(event) or event.is_of_earlier_hub(self.first))
        )

    def comes_before(self, live: Mark, settled: Settled) -> bool:
        """Whether it has an unsettled event that a batch which begins at `live` would overtake."""
        if self.first.is_of_earlier_hub(live) or self.first.enqueued_ms < settled.since_ms:
            return True
        if live.is_of_earlier_hub(self.first):
            return False
        number = self.first.sequence_number
        return (
            number if settled.contradicted_by(*self.first) else settled.next_unsettled(number)
        ) < live.sequence_number


class Saved(Record, Frozen):
    """One partition's copies. Those numbered from `start` up to `end` wait, and a copy counts only once it is here.

    The row stays when none wait, so that no number is used twice.
    """

    version: Literal[1] = 1
    origin: Origin
    partition_id: str
    deleted: int = 0
    """The copies before this one are gone from storage. Those from here up to `start` are about to go."""
    start: int = 0
    end: int = 0
    events: int = 0
    size: int = 0
    oldest: Mark | None = None
    """The first event of the copy `start`."""
    newest: Mark | None = None
    """The last event that was ever copied."""
    damaged: int | None = None
    """The number of a copy that was needed, and could not be read."""
    held: Mark | None = None
    """The first event of the batch that the trigger last held. While that runs, nobody else may be able to read it."""

    @property
    def waits(self) -> bool:
        return self.start < self.end

    def has_held_batch(self, row: Progress | None) -> bool:
        """Whether the trigger has held a batch that is still not settled."""
        if row is None:
            return self.held is not None
        return bool(row.waiting_since or (self.held and self.held.sequence_number not in row.settled))

    def ends_before(self, event: Mark) -> bool:
        newest = self.newest
        return newest is None or newest.sequence_number < event.sequence_number or newest.is_of_earlier_hub(event)

    def first_unsettled(self, *rows: Progress | None) -> Mark | None:
        """The first event that none of these rows has settled, with a time no later than its own."""
        if not (self.waits and self.oldest and self.newest):
            return None
        if self.oldest.is_of_earlier_hub(self.newest):
            return self.oldest
        settled = Settled()
        for row in rows:
            if (
                row
                and row.settled.since_ms <= self.oldest.enqueued_ms
                and not row.settled.contradicted_by(*self.oldest)
            ):
                settled = settled.plus(row.settled.ranges)
        number = settled.next_unsettled(self.oldest.sequence_number)
        return Mark(number, self.oldest.enqueued_ms) if number <= self.newest.sequence_number else None

    def plus(self, copy: Copy) -> Self | None:
        """None if the copy is not the next, because another process has added it."""
        if copy.number != self.end:
            return None
        totals = {"events": self.events + copy.events, "size": self.size + copy.size}
        oldest = self.oldest if self.waits else copy.first
        return self.replace(end=self.end + 1, oldest=oldest, newest=copy.last, **totals)

    def minus(self, copies: Sequence[Copy], following: Copy | None) -> Self | None:
        """Without these first copies. None if another process has taken them off."""
        if not (gone := [copy for copy in copies if copy.number >= self.start]):
            return None
        start, oldest = gone[-1].number + 1, following.first if following else gone[-1].last
        if start >= self.end:
            return self.replace(start=self.end, events=0, size=0, oldest=None, damaged=None)
        events, size = self.events - sum(each.events for each in gone), self.size - sum(each.size for each in gone)
        damaged = self.damaged if (self.damaged or 0) >= start else None
        return self.replace(start=start, events=events, size=size, oldest=oldest, damaged=damaged)


class Owners:
    """Which deployment slot a partition's events belong to, when slots share their storage. None is production."""

    def __init__(self, rows: Mapping[str, Progress]) -> None:
        self._rows, self._by_reader = rows, dict[str, str | None]()
        for key, row in rows.items():
            if self._by_reader.setdefault(_reader(key), row.deployment_slot) != row.deployment_slot:
                self._by_reader[_reader(key)] = None

    def of(self, key: str) -> str | None:
        """A partition that has had no batch goes with the others of its hub and consumer group."""
        return self._rows[key].deployment_slot if key in self._rows else self._by_reader.get(_reader(key))

    def belongs(self, key: str, slot: str | None, reader: str | None) -> bool:
        """`reader` is how the keys of the slot's own hub and consumer group begin. Production keeps all of those."""
        return self.of(key) == slot or (slot is None and reader is not None and key.startswith(reader))


def _reader(key: str) -> str:
    return key.rpartition("-")[0]
