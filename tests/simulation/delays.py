"""Promise 2: how long an event may wait for a call while Azure works and the circuit lets it go."""

import asyncio
from collections import Counter

from tests.simulation.invocations import ATTEMPTS

_TIMER_SECONDS = 60
_TIMER_PAUSE_SECONDS = 10  # For each failed attempt that the timer makes.
_LOOK_SECONDS = 5
_HEALTHY_SECONDS = 20
"""For an event in the hub with nothing ahead of it. The host reads every three seconds."""
_IDLE_SECONDS = 40
"""Before it runs saved events, the timer waits for longer than the host does, to see that no batch comes."""
PROBE_SECONDS = 75
"""Parked events begin to catch up within this time, counted from the end of any wait that was asked for."""
_RECOVERY_SECONDS = PROBE_SECONDS  # An interruption may cost a probe. That outlasts the host's longest pause too.
_PAUSE_SECONDS = 1  # No pause between two attempts in one delivery is longer.


class Delays:
    """A wait is counted without the time that its partition has had to spend on other events."""

    def __init__(self, referee):
        self.referee, self.world, self.storm, self.now = referee, referee.world, referee.storm, referee.now
        self._in_attempts = Counter()
        """By partition, the seconds spent on successes, and on events' first three failures with their pauses."""
        self._in_calls = Counter()
        """By partition, the seconds spent on any calls. A probe may have to wait for other groups' probes."""
        self._paused_until = Counter()
        self._comes_again_at = Counter()
        """By partition, when the host next delivers a batch that must wait for what an earlier deployment parked."""
        self._not_before = {}
        """By record, the end of the latest wait that its destination asked for."""
        self._timer_seconds = 10 if self.storm.retention else _TIMER_SECONDS
        self._clocks = {partition: {} for partition in self.storm.partitions}
        """For each record and group that is owed a call, its partition's idle time when that was first seen."""

    def was_interrupted(self, *, since):
        """Whether anything has gone wrong since then, or so shortly before that the app may not have recovered."""
        return self.referee.interruptions[-1] > since - _RECOVERY_SECONDS

    def called(self, call):
        partition, seconds = call.records[0].partition, call.ended - call.began
        calls_alone = [sum(len(each.records) == 1 for each in self.referee.calls[record]) for record in call.records]
        self._in_calls[partition] += seconds
        if call.outcome == "handled":
            self._in_attempts[partition] += seconds
        elif min(calls_alone) <= ATTEMPTS:
            self._in_attempts[partition] += seconds + (_TIMER_PAUSE_SECONDS if call.by_timer else _PAUSE_SECONDS)
        clocks = self._clocks[partition]
        for record in call.records:
            clocks.pop(record, None)
            clocks.pop(self._group(record, call.release), None)
        if call.met_outage and any(map(call.release.holds_partition, call.records)):
            clocks.clear()

    def asked_to_wait(self, records, seconds):
        self._not_before |= dict.fromkeys(records, self.now() + seconds)

    def held(self, partition, seconds, pause):
        """A batch that nears `functionTimeout` goes on in the next delivery, and the host pauses before that."""
        if seconds >= self.storm.function_timeout / 3:
            self._pause(partition, pause)
        stored = self.referee.stored(partition)
        if self._parked_by_other_rules(stored) and stored.row.hold and stored.row.hold.reason == "regrouped":
            self._comes_again_at[partition] = self.now() + pause

    def _parked_by_other_rules(self, stored):
        """The records that this deployment would not have parked, or would have put in another lane."""
        release = self.world.release
        return [
            record
            for record, group in stored.parked.items()
            if release.holds_partition(record) or (not record.key and group != release.group(record))
        ]

    def saved_ran(self, partition, seconds):
        """The timer's time is shorter, and its next tick may be on another instance, which waits anew."""
        if seconds >= self.storm.function_timeout / 4:
            self._pause(partition, _IDLE_SECONDS + self._timer_seconds)

    def parked_ran(self, partition, seconds):
        """A run that has used its quarter of a short `functionTimeout` leaves the rest to the next."""
        if seconds >= self.storm.function_timeout / 4:
            self._pause(partition, gap := max(self._timer_seconds - seconds, 0))
            self._in_calls[partition] += gap

    def _pause(self, partition, seconds):
        self._in_attempts[partition] += seconds
        self._paused_until[partition] = self.now() + seconds

    def _is_idle(self, partition):
        """Only then has all the time been counted that it has had to spend, and no more."""
        in_a_call = any(call.records[0].partition == partition for call in self.referee.running)
        return (
            not (in_a_call or self._waits_for_hanging_call(partition)) and self.now() >= self._paused_until[partition]
        )

    def _waits_for_hanging_call(self, partition):
        """Any delivery in its process does, once it has outlasted `functionTimeout`, so that the host ends it."""
        hanging = self.referee.processes_with_hanging_call(self.storm.function_timeout)
        return any(each.partition == partition and each.process in hanging for each in self.referee.in_flight)

    async def watch(self):
        referee, world = self.referee, self.world
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if not referee.circuit.running or world.azure.switch.flag or world.disabled - {"saver"}:
                referee.interrupted()
            for partition, clocks in self._clocks.items():
                if self.was_interrupted(since=self.now()):
                    clocks.clear()
                elif self._is_idle(partition):
                    self._look(partition)

    def _look(self, partition):
        referee, release = self.referee, self.world.release
        all_waiting = referee.waiting()
        waiting = [record for record in all_waiting if record.partition == partition]
        may_be_held = any(map(release.holds_partition, waiting)) or (waiting and referee.most_groups_wait(all_waiting))
        owed_a_probe = [record for record in waiting if record in referee.acknowledged_at or not may_be_held]
        groups = {group: record for record in owed_a_probe if (group := self._group(record, release))}
        healthy = [] if may_be_held else self._healthy(partition, waiting, groups)
        if self.now() < self._comes_again_at[partition]:
            healthy = list(filter(referee.stored(partition).is_parked, healthy))
        clocks = self._clocks[partition]
        for no_longer_owed in clocks.keys() - {*healthy, *groups}:
            del clocks[no_longer_owed]
        for record in healthy:
            checkpoint = self.world.azure.hub.checkpoints.get(partition, -1)
            is_passed = record.event.sequence_number <= checkpoint and record not in referee.acknowledged_at
            limit = _HEALTHY_SECONDS + (_IDLE_SECONDS if is_passed or referee.expiry.has_expired(record) else 0)
            if referee.stored(partition).is_parked(record):  # It may need the timer's next run.
                limit = max(limit, self._timer_seconds + 10)
            if waited := self._overdue(clocks, record, self._in_attempts[partition], limit):
                referee.broken(2, f"{record} is healthy, and has had no call for {waited:.0f} s", "delay")
        for record in owed_a_probe:
            if self.now() < self._not_before.get(record, 0):
                clocks.pop(self._group(record, release), None)
        for group, record in groups.items():
            if waited := self._overdue(clocks, group, self._in_calls[partition], PROBE_SECONDS):
                referee.broken(2, f"the group of {record} has had no probe for {waited:.0f} s", "probe")

    def _group(self, record, release):
        """A parked event keeps its group. For a batch handler, those that had only their key are one group."""
        parked_with = self.referee.stored(record.partition).parked.get(record)
        if release.batch and parked_with and parked_with == record.key:
            return "those with no value of `park_by`"
        return parked_with or release.group(record)

    def _overdue(self, clocks, owed, busy_seconds, limit):
        """How long it has waited, if that is too long. Its clock then starts again."""
        idle_seconds = self.now() - busy_seconds
        waited = idle_seconds - clocks.setdefault(owed, idle_seconds)
        if waited <= limit + self.storm.clock_gap:
            return None
        del clocks[owed]
        return waited

    def _healthy(self, partition, waiting, waiting_groups):
        """The first unsettled record of each lane, unless it is sick, its group waits or a letter blocks it."""
        referee, release, firsts = self.referee, self.world.release, {}
        for record in [*filter(referee.letter_id, referee.order.blocking), *referee.unsettled()]:
            if record.partition == partition:
                firsts.setdefault(release.lane(record), record)
        return [
            record
            for record in firsts.values()
            if not (
                record in waiting or self._group(record, release) in waiting_groups or record in referee.order.blocking
            )
            if not self.world.sink.outage_for(record.customer)
        ]
