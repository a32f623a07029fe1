"""What the referee notes of each invocation of the app, and of each call of the handler."""

import math
from dataclasses import dataclass

from resilience import Rejected, Unavailable

ATTEMPTS = 3


class Tick:
    """An invocation of the timer function."""

    overlapped = after_new_owner = False
    faults_at_end = None

    def __init__(self, referee, process):
        self.referee, self.process, self.faults, self.handled = referee, process, process.faults, []
        self.began = referee.now()
        self.ran_saved_in, self.ran_parked_in = set(), set()
        """The partitions whose saved events the timer has run, and those whose parked events."""
        self.before = {partition: referee.stored(partition) for partition in referee.storm.partitions}

    @property
    def met_a_fault(self):
        """Whether a call to Azure has failed in its process while it ran."""
        return (self.process.faults if self.faults_at_end is None else self.faults_at_end) > self.faults


class Delivery(Tick):
    """An invocation of the trigger."""

    acknowledged = False
    was_cancelled = True
    """Until it has returned or raised."""

    def __init__(self, referee, process, events):
        super().__init__(referee, process)
        self.events, self.partition = events, events[0].partition_id
        self.after_new_owner = referee.now() - referee.owner_changes[self.partition] < 10

    def ended(self, *, acknowledged, pause):
        """`pause` is the host's, before it delivers a held batch again."""
        referee, self.acknowledged, self.was_cancelled = self.referee, acknowledged, False
        if acknowledged:
            referee.acknowledge(self.events)
        else:
            referee.delays.held(self.partition, referee.now() - self.began, pause)
        if not (self.met_a_fault or self.overlapped or self._has_given_way):
            stored = referee.stored(self.partition)
            goes_on = acknowledged and stored.row and stored.row.backlog.lease  # Calls may have ended during its write.
            unrecorded = [
                record
                for record in self.handled
                if not (stored.is_settled(record) or (goes_on and stored.is_in_backlog(record)))
            ]
            why = f"{unrecorded} were handled, but are not recorded as settled"
            referee.require(5, not unrecorded, why, "recorded")

    @property
    def _has_given_way(self):
        """To the other of two owners, which may be between two deliveries of its batch."""
        row = self.referee.stored(self.partition).row
        if self.acknowledged or not (self.after_new_owner and row):
            return False
        others = {each.process for each in self.referee.deliveries if each.partition == self.partition} - {self.process}
        return any(row.owner == each.instance.consumer.process for each in others)


@dataclass(eq=False)
class Call:
    """One call of the handler."""

    invocation: Tick
    records: list
    began: float
    parked: bool
    outlives: bool = False
    """Whether it runs, or has run, while the host knew nothing of it."""
    ended: float = math.inf
    outcome: str = ""
    """`handled`, `rejected`, `error`, or an outage that is `declared` or `recognised`."""

    def __post_init__(self):
        self.began_parked = self.parked  # One that outlives its invocation is parked from then on.

    @property
    def met_outage(self):
        return self.outcome in ("declared", "recognised")

    @property
    def met_a_fault(self):
        invocation = self.invocation
        return invocation.process.faults > invocation.faults if self.outlives else invocation.met_a_fault

    @property
    def by_timer(self):
        return not isinstance(self.invocation, Delivery)

    @property
    def release(self):
        return self.invocation.process.release


def outcome_of(error, settings):
    if isinstance(error, Rejected):
        return "rejected"
    if isinstance(error, Unavailable):
        return "declared"
    return "recognised" if isinstance(error, OSError) and settings.recognise_outages else "error"
