"""What the table says of a partition, read without the product's own reader of segments."""

import base64
import functools
import gzip
import json
from collections import defaultdict
from typing import NamedTuple

from resilience.model.names import group_id
from resilience.model.position import position_at
from resilience.model.progress import Progress
from resilience.model.waiting import Wait
from resilience.store import segments
from resilience.store.upgrade import earlier_progress

PARTITION = "orders.partition."
_progress = functools.lru_cache(maxsize=32)(Progress.load)
_segment = functools.lru_cache(maxsize=256)(json.loads)


@functools.lru_cache(maxsize=256)
def _bodies(packed):
    """With their places in the partition."""
    line, _, bodies = gzip.decompress(base64.b64decode(packed) if isinstance(packed, str) else packed).partition(b"\n")
    found, start = [], 0
    for each in json.loads(line)["events"]:
        found.append(((each["sequence_number"], each.get("record")), bodies[start : (start := start + each["length"])]))
    return found


class Group(NamedTuple):
    """What an operator sees of it in one partition."""

    records: list
    letters: list
    marks: list


class Stored:
    """One partition at one moment."""

    def __init__(self, azure, partition, records):
        rows = azure.table.rows
        self.key = next((key for where, key in rows if where == "orders.progress" and key[-1] == partition), None)
        where = f"{PARTITION}{self.key}"
        if (where, "progress") in rows:
            self.row = _progress(rows[where, "progress"].data)
        else:
            self.row = self.key and earlier_progress(where, self.key, rows["orders.progress", self.key].data)
        self.parked = {}
        """The group that each record was parked with, if it waits and is whole."""
        self.groups = defaultdict(lambda: Group([], [], []))
        self._bodiless = set()
        """The positions that are still listed, though an erasure that has failed halfway has taken their bodies."""
        self.missing = []
        """The blobs that a segment names, and that are not there."""
        names = sorted(key for each, key in rows if each == where and key != "progress")
        by_place = {(record.event.sequence_number, record.number): record for record in records if names}
        for name in names:
            self._read(int(name.removeprefix("segment.")), rows[where, name], azure.blobs.blobs, by_place)

    def _read(self, number, row, blobs, by_place):
        segment, texts, bodies = _segment(row.data), iter(row.attachment.split()), []
        for events, blob in segment["parts"]:
            if blob and blob not in blobs:
                self.missing.append(blob)
                bodies += [(None, None)] * events
            else:
                bodies += _bodies(blobs[blob] if blob else next(texts))
        for slot, (position, (place, body)) in enumerate(zip(segment["positions"], bodies, strict=True)):
            if position is None:
                continue
            group = self.groups[group_id(segment["keys"][slot], segment["groups"][slot])]
            group.marks.append(number * segments.MOST_ITEMS + slot + 1)
            if letter := Wait(*segment["waits"].get(str(slot), ())).letter:
                group.letters.append(letter)
            elif place and body == by_place[place].body:
                self.parked[by_place[place]] = segment["groups"][slot] or segment["keys"][slot]
                group.records.append(by_place[place])
            else:
                self._bodiless.add(position)

    def is_parked(self, record):
        return record in self.parked

    def is_in_backlog(self, record):
        """Parked, or listed without the body that an erasure has taken."""
        return self.is_parked(record) or position_at(record.event.sequence_number, record.number) in self._bodiless

    def is_settled(self, record):
        if not self.row or self.is_in_backlog(record):
            return False
        return self.row.settled.has(record.event.sequence_number, record.number)
