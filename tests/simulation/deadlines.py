"""Promise 6: what must be announced, and by when.

A deadline runs only while the supervisor's ticks go undisturbed. It is missed if a tick begins after it, and ends
with the announcement still unsent. A change of the circuit waits for no tick: it has 15 s, while Azure works.
"""

import asyncio
import math
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from tests.simulation.delays import PROBE_SECONDS
from tests.simulation.expiry import UNDISTURBED_SECONDS

_HOUR, _LOOK_SECONDS = 3_600, 10
_CHANGE_SECONDS = 15
_LEASE_SECONDS = 30  # A process that has died may keep others from switching for this long.
_TIMER_IS_SILENT = 150
_TABLE_SECONDS = _LETTER_SECONDS = 60
_SURVEY_SECONDS = 70  # The supervisor asks the hub about lag once a minute.
_NOTICEABLE_GROWTH = 3  # Events in a minute. The supervisor and the referee do not count at the same instant.
_CHANGES = {
    "open": "circuit_opened",
    "paused": "circuit_paused",
    "trial": "circuit_resumed",
    "closed": "circuit_closed",
}


class Duty(NamedTuple):
    """A trouble that lasts. An announcement of its kind in the last hour will do, since each is made at most hourly."""

    kind: str
    trouble: str
    since: float
    seconds: float
    """How long after that it is due."""


class Deadlines:
    def __init__(self, referee):
        self.referee, self.world, self.storm, self.now = referee, referee.world, referee.storm, referee.now
        self._latest, self._sent = {}, set()
        """When each kind was last announced, and the kind and time of each announcement."""
        self._changes, self._changed_at = [], 0
        """The circuit's changes that have yet to be looked for, and the time of its latest."""
        self._undisturbed_since = 0
        self._table_down = (None, 0)
        """The process that has found it so at each tick, and since when."""
        self._moved_at = dict.fromkeys(self.storm.partitions, 0)
        self._lags = {partition: [] for partition in self.storm.partitions}
        self._failed_at, self._lettered_at, self._parked_at = [], {}, {}
        self._uncopied = []
        """The records that expired unread, with no copy."""

    def announced(self, announcement):
        self.world.trace(f"announced: {announcement.kind}: {announcement.summary}")
        self._latest[announcement.kind] = self.now()
        self._sent.add((announcement.kind, announcement.time))

    def changed(self, change):
        self._changes.append(change)
        self._changed_at = self.now()
        if change.state in ("open", "paused"):  # It may be resumed before the next tick.
            self._lags = {partition: [] for partition in self._lags}
        if self.storm.steady or not self.world.stormy:
            self.world.loop.call_later(_CHANGE_SECONDS, self._check_followed_up, change, self.now())

    async def watch(self):
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self.referee.blame.look()

    def lettered(self, letter, records):
        self._moved_at[records[0].partition] = self.now()
        self._lettered_at[records[0]] = self.now()
        if letter["reason"] in ("exhausted", "crashed") and not self.referee.blame.has_outlasted(records[0]):
            self._failed_at.append(self.now())

    def acknowledged(self, records):
        self._moved_at[records[0].partition] = self.now()
        for record in records:
            if self.referee.stored(record.partition).is_parked(record):  # Or else it is settled, or saved.
                self._parked_at.setdefault(record, self.now())

    @contextmanager
    def tick(self, process):
        began, faults, changes = self.now(), process.faults, list(self._changes)
        duties = list(self._duties(process.settings))
        table_was_down = self.world.azure.table.down
        yield
        self._check_table(process, began, table_was_down)
        if process.dead or process.faults > faults or self.now() - began > UNDISTURBED_SECONDS:
            self._undisturbed_since = self.now()
            return
        self._check_changes(changes)
        for duty in duties if self._changed_at < began else ():
            if began - max(duty.since, self._undisturbed_since) >= duty.seconds + self.storm.clock_gap:
                self._check(duty)

    def conclude(self):
        self._check_changes([change for change in self._changes if change.state in ("open", "paused")])

    def _check(self, duty):
        said = self.now() - self._latest.get(duty.kind, -math.inf) <= _HOUR + _SURVEY_SECONDS + self.storm.clock_gap
        why = f"{duty.trouble} since {duty.since:.0f} s, and that is not announced"
        self.referee.require(6, said, why, duty.kind)

    def _check_changes(self, changes):
        for change in changes:
            self._check_announced(change)
        self._changes = [change for change in self._changes if change not in changes]

    def _check_announced(self, change):
        kind = _CHANGES[change.state]
        why = f"change {change.serial} of the circuit, to {change.state}, is not announced"
        self.referee.require(6, (kind, datetime.fromtimestamp(change.at, UTC)) in self._sent, why, kind)

    def _check_followed_up(self, change, made_at):
        if self.referee.disturbed_at < made_at - _LEASE_SECONDS:
            self._check_announced(change)
            is_switched = bool(self.world.azure.switch.flag) != self.referee.circuit.running
            why = f"the trigger is not switched {_CHANGE_SECONDS} s after change {change.serial} of the circuit"
            self.referee.require(6, is_switched or self._changed_at > made_at, why, "switch")

    def _check_table(self, process, began, was_down):
        """With no table, only a process that has itself seen it down for a minute can know that it has been."""
        azure = self.world.azure
        if not (was_down and azure.table.down) or azure.announcer.down or process.dead or self.storm.fault_rate:
            self._table_down = (None, 0)
        elif self._table_down[0] is not process:
            self._table_down = (process, self.now())
        elif began - self._table_down[1] >= _TABLE_SECONDS:
            self._check(Duty("stream_stalled", "the table is down", self._table_down[1], _TABLE_SECONDS))

    def _duties(self, settings):
        referee = self.referee
        for record in referee.unsettled():  # A saved event can be parked, though the host never delivers it.
            if record not in self._parked_at and referee.stored(record.partition).is_parked(record):
                self._parked_at[record] = self._moved_at[record.partition] = self.now()
        unread = [record for record in referee.unsettled() if record not in self._parked_at]
        parked = [record for record in referee.unsettled() if record in self._parked_at]
        parked = [record for record in parked if not self._is_read_ahead(record)]
        yield from self._expiry()
        yield from self._jumps()
        yield from self._new_letters()
        if not referee.circuit.running:
            self._lags = {partition: [] for partition in self._lags}
            yield Duty("circuit_still_open", "the stream is stopped", self._changed_at, _HOUR + _SURVEY_SECONDS)
            return
        for partition in self.storm.partitions:
            backlog = [record for record in unread if record.partition == partition]
            yield from self._stall(partition, backlog, settings)
            yield from self._growth(partition, backlog, settings)
        if parked:
            yield from self._parked(min(parked, key=self._parked_at.get), settings)
        yield from self._failures(settings)

    def _is_read_ahead(self, record):
        """Such an event is being handled. It counts as parked only from when that is no longer so."""
        backlog = self.referee.stored(record.partition).row.backlog
        if is_ahead := backlog.lease is not None and 0 < backlog.events <= backlog.lease.ahead:
            self._parked_at[record] = self.now()
        return is_ahead

    def _stall(self, partition, backlog, settings):
        """A partition that is held for so long opens the circuit instead, and that ends this duty."""
        if backlog:
            handled = (at for record, at in self.referee.handled.items() if record.partition == partition)
            since = max(backlog[0].sent_at, self._moved_at[partition], self._changed_at, *handled)
            trouble = f"the backlog of partition {partition} has not moved"
            yield Duty("stream_stalled", trouble, since, settings.max_hold + 2 * _SURVEY_SECONDS)

    def _growth(self, partition, backlog, settings):
        """The lag is kept for each tick since the last at which it was no higher than about a minute before."""
        lags, lag = self._lags[partition], len({record.event_id for record in backlog})
        minute_ago = [earlier for at, earlier in lags if 45 <= self.now() - at <= 75]
        if not backlog or (minute_ago and lag < max(minute_ago) + _NOTICEABLE_GROWTH):
            lags.clear()
        lags.append((self.now(), lag))
        trouble = f"the lag of partition {partition} has grown"
        yield Duty("stream_stalled", trouble, lags[0][0], settings.max_hold + 2 * _SURVEY_SECONDS)

    def _parked(self, oldest, settings):
        referee, group = self.referee, self.world.release.group
        since = max(self._parked_at[oldest], self._changed_at)
        yield Duty("events_parked", f"{oldest} is parked", since, settings.max_hold)
        if "timer" in self.world.disabled and not referee.order.blocking:
            its_group = [each for each in self.world.stream.records[oldest.partition] if group(each) == group(oldest)]
            since = max([since, *(call.ended for record in its_group for call in referee.calls[record])])
            overdue = max(settings.max_hold, _TIMER_IS_SILENT)
            yield Duty("stream_stalled", f"nothing has run {oldest}", since, overdue + PROBE_SECONDS)

    def _failures(self, settings):
        """Only the letters count that are in the window on any clock, and whose count has had time to be saved."""
        now, slack = self.now(), self.storm.clock_gap + 2
        start = max(now - settings.failure_window + slack, self._changed_at)
        letters = [at for at in self._failed_at if start < at < now - 2]
        if len(letters) > settings.failure_threshold and not self.referee.delays.was_interrupted(since=start):
            yield Duty("many_failures", f"{len(letters)} events have failed", letters[0], -self.storm.clock_gap)

    def _new_letters(self):
        """Those that are redriven or discarded before their announcement is due are left out of it."""
        announced = self._latest.get("events_failed", -math.inf)
        for record, at in self._lettered_at.items():
            if at > announced and self.referee.letter_id(record):
                yield Duty("events_failed", f"{record} is a dead letter", at, _LETTER_SECONDS)
                return

    def _expiry(self):
        """Copying that fails is announced while there is time left: in the second half of the event's retention."""
        referee, expiry = self.referee, self.referee.expiry
        for record in filter(expiry.has_expired, self.world.stream):
            if not (record in self._uncopied or record in referee.delivered or expiry.was_copied(record)):
                self._uncopied.append(record)
                half = self.storm.retention / 2
                yield Duty(
                    "events_expiring", f"{record} was not copied", record.sent_at + half, half - self.storm.clock_gap
                )

    def _jumps(self):
        """A jump can be seen only between two batches."""
        acknowledged_at = self.referee.acknowledged_at
        for record in self._uncopied:
            records = self.world.stream.records[record.partition]
            before, after = records[: records.index(record)], records[records.index(record) :]
            times = [acknowledged_at[each] for each in after if each in acknowledged_at]
            if times and any(each in acknowledged_at for each in before) and not self.referee.expiry.was_copied(record):
                yield Duty("events_expired", f"{record} is passed over", min(times), 0)
