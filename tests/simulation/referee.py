"""Watches a run from outside, and holds it to the six promises.

This file judges loss and repeats. `order`, `delays`, `blame`, `trips`, `deadlines` and `erasures` judge the rest.
"""

import base64
import contextvars
import functools
import json
import math
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

from resilience.model.catalogue import row_key
from resilience.model.circuit import Circuit
from tests.simulation.blame import Blame
from tests.simulation.deadlines import Deadlines
from tests.simulation.delays import PROBE_SECONDS, Delays
from tests.simulation.erasures import Erasures
from tests.simulation.expiry import Expiry
from tests.simulation.invocations import ATTEMPTS, Call, Delivery, Tick, outcome_of
from tests.simulation.order import Order
from tests.simulation.outliving import Outliving
from tests.simulation.stored import PARTITION, Stored
from tests.simulation.trips import Trips

_invocation = contextvars.ContextVar("invocation")
_NEWS_SECONDS = 2  # Within which, the manual says, the timer and the trigger learn of each other's `dedupe` values.
FEW_GROUPS = 5  # So many may wait, and it is no outage of the whole sink.
_LATEST_GROUPS = 100


@functools.lru_cache(maxsize=4_096)
def _catalogue_row(letter_id):
    return "orders.letters", row_key(letter_id)


class Violation(NamedTuple):
    promise: int
    at: float
    text: str
    check: str
    """Names the check, where a test must tell it from the others of its promise."""

    def __str__(self):
        return f"promise {self.promise}{f' ({self.check})' if self.check else ''} at {self.at:.2f} s: {self.text}"


class Referee:
    def __init__(self, world):
        self.world, self.storm, self.stream = world, world.storm, world.stream
        self.now, self.table = world.loop.time, world.azure.table
        self.running, self.in_flight, self.deliveries = [], [], []
        self.calls = defaultdict(list)
        """By record, those that have ended."""
        self.handled, self.acknowledged_at, self.delivered = {}, {}, {}
        """By record, when that first happened. For `handled`, it is when the latest such call began."""
        self._arrived = {}  # In the order in which the pipeline got them, from the host or from a saved copy.
        self.owner_changes = defaultdict(float)
        self.circuit, self.stopped_at = Circuit(), None
        self.interruptions = [-math.inf]
        """When Azure failed, a process died, a partition changed owner, the circuit moved or the operator acted."""
        self.disturbed_at = -math.inf
        self.letters = set()
        self.skipped, self.discarded = set(), set()
        self._met_outage = {}  # The records that have since their latest success, as an ordered set.
        self._unsettled, self._at_risk, self._stored = [], [], {}
        self.expiry, self.delays, self.blame = Expiry(world), Delays(self), Blame(self)
        self.trips, self.deadlines, self.erasures = Trips(self), Deadlines(self), Erasures(self)
        self.order, self.outliving = Order(self), Outliving(self)

    def require(self, promise, holds, otherwise, check=""):
        if not holds:
            self.broken(promise, otherwise, check)

    def broken(self, promise, text, check):
        self.world.report(Violation(promise, self.now(), text, check))

    def stored(self, partition):
        if partition not in self._stored:
            self._stored[partition] = Stored(self.world.azure, partition, self.stream.records[partition])
        return self._stored[partition]

    def forget_rows(self):
        self._stored = {}

    def letter_id(self, record):
        """Of its own dead letter or its envelope's, if there is one."""
        for each in (record.id, record.event_id):
            if _catalogue_row(each) in self.table.rows:
                return each
        return None

    def settled(self, record):
        return bool(self.is_done(record) or self.letter_id(record) or self.expiry.excuses(record))

    def is_done(self, record):
        """Whether nothing need be kept of it."""
        return record in self.handled or self._is_removed(record) or self._handled_twins(record)

    def _is_removed(self, record):
        return record in self.discarded or record in self.erasures.asked

    def unsettled(self):
        """In the order in which they were sent."""
        self._unsettled = [record for record in self._unsettled if not self.settled(record)]
        return self._unsettled

    def waiting(self):
        """The records that met an outage in one of their latest attempts, and that must be called again."""
        return [record for record in self._met_outage if self._waits(record)]

    def _waits(self, record):
        calls = self.calls[record][-ATTEMPTS:]
        if not any(call.met_outage for call in calls) or self._is_removed(record) or self.letter_id(record):
            return False
        if self.expiry.excuses(record) and calls[-1].ended < self.now() - PROBE_SECONDS:
            return False  # Until then, the host may still have had it in hand.
        # A repeat or a duplicate can meet an outage too.
        return not (self.is_done(record) and self.stored(record.partition).is_settled(record))

    def processes_with_hanging_call(self, seconds):
        """Those in which a call has outlived its invocation, and has lasted this long."""
        long_ago = self.now() - seconds
        return {call.invocation.process for call in self.running if call.outlives and call.began < long_ago}

    def most_groups_wait(self, waiting):
        """Whether more than five groups wait, and most of the latest do or most customers' destination is down."""
        group = self.world.release.group
        latest = list(dict.fromkeys(group(record) or record for record in reversed(self._arrived)))[:_LATEST_GROUPS]
        being_skipped = {group(record) for record in self.skipped if self.stored(record.partition).is_parked(record)}
        still_parked = being_skipped.intersection(map(group, self._met_outage))  # Until their last event is a letter.
        down = ({group(record) or record for record in waiting} | still_parked).intersection(latest)
        return len(down) > FEW_GROUPS and max(len(down) / len(latest), self.world.sink.share_that_is_down()) > 1 / 2

    def _handled_twins(self, record):
        """The handled records that it is a duplicate of."""
        if not self.storm.dedupe:
            return []
        twins, seconds = self.stream.by_value[record.partition, record.value], self.storm.settings["dedupe_for"]
        apart = {each: abs(each.event.enqueued_time - record.event.enqueued_time) for each in twins}
        return [each for each in twins if each in self.handled and apart[each].total_seconds() < seconds]

    def sent(self, records):
        self._unsettled += records

    def acknowledge(self, events):
        records = self.stream.of(events)
        for record in records:
            if not self._is_only_saved(record):
                self.acknowledged_at.setdefault(record, self.now())
        self._at_risk += records
        self.order.acknowledged(records)
        self.expiry.protect(events)
        self.deadlines.acknowledged(records)
        self.look_for_losses()

    def _is_only_saved(self, record):
        """Its delivery is then still to come."""
        stored = self.stored(record.partition)
        return not (stored.is_settled(record) or stored.is_parked(record)) and self.expiry.has_copy(record)

    def look_for_losses(self):
        self._at_risk = [record for record in self._at_risk if not self.settled(record)]
        unparked = [record for record in self._at_risk if not self.stored(record.partition).is_parked(record)]
        lost = [record for record in unparked if not self.expiry.has_copy(record)]
        self.require(1, not lost, f"{lost} were acknowledged, and are not handled, dead letters, parked or saved")

    def look_for_expiry(self):
        waiting = [record for record in self.stream if self.expiry.has_expired(record) and not self.settled(record)]
        unparked = [record for record in waiting if not self.stored(record.partition).is_parked(record)]
        lost = [record for record in unparked if not self.expiry.has_copy(record)]
        self.require(1, not lost, f"{lost} have expired with no copy, though they could be copied")

    def deleted(self):
        self.forget_rows()
        for partition in self.storm.partitions:
            missing = self.stored(partition).missing
            self.require(1, not missing, f"the blobs {missing} are gone, though a segment names them")

    @contextmanager
    def delivery(self, process, events):
        delivery = Delivery(self, process, events)
        for record in self.stream.of(events):
            self.delivered.setdefault(record, self.now())
            self._arrived.setdefault(record)
        for other in self.in_flight:
            if other.partition == delivery.partition and not other.process.dead:
                other.overlapped = delivery.overlapped = True
                self.disturbed()
        self.in_flight.append(delivery)
        self.deliveries.append(delivery)
        _invocation.set(delivery)
        try:
            yield delivery
        finally:
            self.in_flight.remove(delivery)
            delivery.faults_at_end = process.faults
            self.outliving.delivery_ended(delivery)
            if delivery.overlapped:  # A change of owner lasts until the former one has given way.
                self.owner_changed(delivery.partition)

    @contextmanager
    def tick(self, process):
        _invocation.set(tick := Tick(self, process))
        yield
        tick.faults_at_end = process.faults
        for partition in tick.ran_saved_in:
            self.delays.saved_ran(partition, self.now() - tick.began)
        for partition in tick.ran_parked_in - tick.ran_saved_in:
            self.delays.parked_ran(partition, self.now() - tick.began)

    @contextmanager
    def call(self, process, events):
        """One call of the handler. Its events are handled if the block ends without an error."""
        records, began = self.stream.of(events), self.now()
        for event, record in zip(events, records, strict=True):
            self.require(1, event.body == record.body, f"{record} has another body")
        live = events[0].delivery == "live"
        parked = self.stored(records[0].partition).is_parked(records[0])
        invocation = _invocation.get() if live else Tick(self, process)
        call = Call(self.outliving.invocation_of(invocation, process, records[0].partition), records, began, parked)
        self.erasures.starting(call)
        if live:
            self._starting(call)
            self.running.append(call)
        try:
            yield
            call.outcome = "handled"
            self.handled |= dict.fromkeys(records, began)
            call.invocation.handled += records
        except BaseException as error:
            call.outcome = outcome_of(error, process.settings)
            raise
        finally:
            call.ended = self.now()
            self.blame.called(call)
            if live:
                self.running.remove(call)
                self._ended(call)
            else:
                self.interrupted()  # An operator's redrive, or a resume's, for which batches are held.

    def _starting(self, call):
        if self.stopped_at is not None:
            late = self.now() - self.stopped_at - call.invocation.process.slowest_reply
            self.require(4, late <= 1.05, f"{call.records[0]} started {late:.1f} s after the circuit stopped")
        self.outliving.starting(call)
        for record in call.records:
            self._arrived.setdefault(record)
            self.order.starting(call, record)
            self._check_repeat(call, record)

    def _ended(self, call):
        if call.by_timer:
            ran_in = call.invocation.ran_parked_in if call.parked else call.invocation.ran_saved_in
            ran_in.add(call.records[0].partition)
        for record in call.records:
            self.calls[record].append(call)
            if call.met_outage:
                self._met_outage[record] = None
            elif call.outcome == "handled":
                self._met_outage.pop(record, None)
        self.outliving.ended(call)
        self.delays.called(call)
        self.trips.called(call)

    def _check_repeat(self, call, record):
        invocation = call.invocation
        excused = invocation.after_new_owner or invocation.overlapped
        repeated = invocation.before[record.partition].is_settled(record)
        self.require(5, excused or not repeated, f"{record} was recorded, and is repeated")
        for earlier in [record] if record in self.handled else self._handled_twins(record):
            explained = self.delays.was_interrupted(since=self.handled[earlier])
            explained |= earlier is not record and self._is_too_recent_to_know(earlier, record, call)
            why = f"{record} is handled again after {earlier}, though nothing has gone wrong"
            self.require(5, explained, why, "repeat")

    def _is_too_recent_to_know(self, twin, record, call):
        """Whether the timer and the trigger have each called one of two lanes' twins, the one just after the other."""
        if call.release.lane(twin) == call.release.lane(record):
            return False
        successes = [each for each in self.calls[twin] if each.outcome == "handled"]
        return any(each.by_timer != call.by_timer and call.began - each.ended < _NEWS_SECONDS for each in successes)

    def wrote(self, process, collection, key):
        if collection.startswith(PARTITION):
            self._stored.pop(collection[-1], None)
        elif collection == "orders.progress":
            self.forget_rows()
        elif collection == "orders.saved":
            self.expiry.copied(key)
        elif (collection, key) == ("orders.state", "circuit"):
            self._circuit_written()
        elif collection == "orders.letters" and key not in self.letters:
            self.letters.add(key)
            self._letter_written(json.loads(self.table.rows[collection, key].attachment), process)

    def _circuit_written(self):
        old, self.circuit = self.circuit, Circuit.load(self.table.rows["orders.state", "circuit"].data)
        if self.circuit.changes != old.changes:
            change = self.circuit.last_change
            self.world.trace(f"the circuit is {change.state}{f': {change.trip.why}' if change.state == 'open' else ''}")
            self.stopped_at = None if self.circuit.running else self.stopped_at or self.now()
            self.trips.changed(change, old.state)
            self.deadlines.changed(change)
            if change.state != "closed":
                self.interrupted()

    def _letter_written(self, letter, process):
        records = self.stream.by_id[letter["id"]]
        self.world.trace(f"a dead letter of {records}: {letter['reason']}")
        if process.settings.order == "strict" and letter["reason"] != "skipped":
            self.order.blocking.update(records)
        self.blame.judge(letter, records, process)
        self.deadlines.lettered(letter, records)

    def died(self, why):
        self.disturbed()
        self.blame.died(why)

    def disturbed(self):
        """Something has happened that may lose a partition's latest counts."""
        self.disturbed_at = self.now()
        self.trips.disturbed()
        self.interrupted()

    def interrupted(self):
        self.interruptions.append(self.now())

    def owner_changed(self, partition):
        self.owner_changes[partition] = self.now()
        if self.now():  # The first owners take over from nobody.
            self.interrupted()

    def conclude(self):
        azure = self.world.azure
        queued = {letter["id"]: letter for letter in map(json.loads, azure.queue.messages.values())}
        for record in self.stream:
            self.require(2, self.settled(record), f"{record} ({record.kind}) was never settled")
            if (letter_id := self.letter_id(record)) and not self.is_done(record):
                letter = queued.get(letter_id, {})
                whole = json.loads(azure.blobs.blobs.get(letter["blob"], "{}")) if "blob" in letter else letter
                sent = record.body if letter_id == record.id else record.event.body
                kept = base64.b64decode(whole.get("body_base64", "")) == sent
                self.require(1, kept, f"the queue does not have the body of {record}")
        for partition in self.storm.partitions:
            parked = list(self.stored(partition).parked)
            self.require(2, not parked, f"{parked} are still parked")
        self.require(2, not self.expiry.copies_wait(), "copies are left in storage")
        self.erasures.conclude()
        self.deadlines.conclude()
        self.require(6, self.circuit.running and not azure.switch.flag, "the stream is still stopped")
