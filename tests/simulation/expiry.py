"""Which expired events the referee excuses: only those that no saver had a fair chance to copy."""

import functools
import json
from collections import Counter
from contextlib import contextmanager

_CHANCES = 2  # The first undisturbed tick may only finish the copy that an earlier one began.
UNDISTURBED_SECONDS = 3  # A tick that takes longer has met a slow service.

_parsed = functools.lru_cache(maxsize=64)(json.loads)


class Expiry:
    def __init__(self, world):
        self.world, self.hub = world, world.azure.hub
        self.chances, self.ticks = Counter(), []
        self._copied = set()

    def excuses(self, record):
        return self.has_expired(record) and not self.was_copied(record) and self.chances[record.event_id] < _CHANCES

    def has_expired(self, record):
        return bool(self.world.storm.retention) and record.event.sequence_number < self.hub.first(record.partition)

    def protect(self, events):
        self.chances.update({event.id: _CHANCES for event in events})

    def copied(self, key):
        """A partition's row of copies has been written."""
        row = json.loads(self.world.azure.table.rows["orders.saved", key].data)
        self.protect(self._in_hub(row["partition_id"], lambda event: event.sequence_number <= row["newest"][0]))
        self._copied.update(self._with_copies(row["partition_id"]))

    def was_copied(self, record):
        return record in self._copied

    def copies_wait(self):
        return any(row["deleted"] < row["end"] for row in self._rows("orders.saved"))

    def has_copy(self, record):
        return any(record.event.sequence_number in span for span in self._copied_spans(record.partition))

    def _with_copies(self, partition):
        copied = {number for span in self._copied_spans(partition) for number in span}
        return [record for record in self.world.stream.records[partition] if record.event.sequence_number in copied]

    def _copied_spans(self, partition):
        start = next((row["start"] for row in self._rows("orders.saved") if row["partition_id"] == partition), 0)
        return [
            range(row["first"][0], row["last"][0] + 1)
            for row in self._rows("orders.copies")
            if row["partition_id"] == partition
            and row["number"] >= start
            and row["blob"] in self.world.azure.blobs.blobs
        ]

    @contextmanager
    def tick(self, process, invocation):
        world, faults, began = self.world, process.faults, self.world.loop.wall_time()
        self.ticks.append(beside := [])
        for other in self.ticks[:-1]:
            other.append(invocation)
            beside.append(invocation)
        try:
            yield
        finally:
            self.ticks = [other for other in self.ticks if other is not beside]
        quick = world.loop.wall_time() - began < UNDISTURBED_SECONDS
        if quick and process.faults == faults and not (process.dead or invocation.cancelled() or beside):
            halfway = began - self.hub.retention / 2 - world.storm.skew
            for partition in world.storm.partitions:
                before = halfway - self._left_to_trigger(partition)
                due = self._in_hub(partition, lambda event, before=before: event.enqueued_time.timestamp() < before)
                self.chances.update(event.id for event in due)

    def _left_to_trigger(self, partition):
        """A trigger that is on, and has held a batch, gets a twelfth of the retention to save that itself."""
        row = self.world.referee.stored(partition).row
        behind_copies = any(each["held"] for each in self._rows("orders.saved") if each["partition_id"] == partition)
        has_held = (behind_copies or (row and row.waiting_since)) and self._trigger_has_left_some(partition)
        return self.hub.retention / 12 if has_held and not self.world.azure.switch.flag else 0

    def _trigger_has_left_some(self, partition):
        """Whether it was given a record that storage has neither as settled nor as parked."""
        referee = self.world.referee
        stored = referee.stored(partition)
        given = (record for record in self.world.stream.records[partition] if record in referee.delivered)
        return any(not (stored.is_settled(record) or stored.is_parked(record)) for record in given)

    def _rows(self, collection):
        return [_parsed(row.data) for key, row in self.world.azure.table.rows.items() if key[0] == collection]

    def _in_hub(self, partition, wanted):
        return filter(wanted, self.hub.partitions[partition][self.hub.first(partition) :])
