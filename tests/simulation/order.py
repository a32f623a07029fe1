"""Promise 3: the records of one lane are called in sequence, and one at a time."""

_LEASE_SLACK = 10  # A lease that cannot be renewed outlasts a call of this many seconds, on the worst clocks.


class Order:
    def __init__(self, referee):
        self.referee, self.stream = referee, referee.stream
        self.blocking = set()
        """The dead letters that were made under `order="strict"`."""
        self._given_up = set()  # Expired with no copy, and overtaken. A trigger that still has one may yet park it.
        self._parked_first = {}  # By such a record that was parked after all, the later ones that were ahead of it.

    def acknowledged(self, records):
        for record in filter(self.referee.expiry.excuses, records):
            parked = list(self.referee.stored(record.partition).parked)
            ahead = parked[: parked.index(record)] if record in parked else []
            later = {each for each in ahead if each.event.sequence_number > record.event.sequence_number}
            self._parked_first.setdefault(record, set()).update(later)

    def starting(self, call, record):
        referee, lane, records = self.referee, call.release.lane, self.stream.records[record.partition]
        its_lane = lane(record)
        before = [each for each in records[: records.index(record)] if lane(each) == its_lane]
        earlier = [each for each in before if each not in referee.handled and each not in call.records]
        self._given_up.update(filter(referee.expiry.excuses, earlier))
        overtaken = [each for each in earlier if not (self._comes_late(each, after=record) or referee.settled(each))]
        referee.require(3, not overtaken, f"{record} overtook {overtaken}")
        letters = list(filter(self._blocks, before))
        referee.require(3, not letters, f"{record} overtook the dead letters {letters}, though order is strict")
        beside = [
            other
            for running in referee.running
            if not self._may_overlap(call, running)
            for other in running.records
            if other.partition == record.partition and lane(other) == its_lane
        ]
        referee.require(3, not beside, f"{record} started while {beside} ran")

    def _comes_late(self, record, *, after):
        return record in self._given_up or after in self._parked_first.get(record, ())

    def _blocks(self, record):
        """Whether it is a dead letter that its key must wait behind."""
        referee = self.referee
        return record in self.blocking and record.key and not (record in referee.skipped or referee.is_done(record))

    def _may_overlap(self, call, running):
        """Nothing can stop a call under way in a process that has lost its partition, or is cut off from its lease."""
        theirs = running.invocation
        if theirs.process.dead:
            return True
        if running.parked and running.met_a_fault and self.referee.now() - running.began > _LEASE_SLACK:
            return True
        two_owners = any(each.invocation.overlapped and not each.began_parked for each in (call, running))
        by_timer = call.parked and call.by_timer  # It may run in the former owner's process.
        return two_owners and (by_timer or theirs.process is not call.invocation.process)
