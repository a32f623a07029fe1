"""The counts that move the circuit. Their size is bounded whatever the settings."""

from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import Literal, NamedTuple, Self

from resilience.model.groups import PROOF
from resilience.model.recent import Arrival, RecentEvents
from resilience.model.record import Disposable, Frozen, Time

_STEPS = 30  # The window moves in this many steps.
_LONGEST_RUN = 150  # Older failures of a run share one entry.
_MOST_ERROR_TYPES = 8
_MOST_KEYS = 4  # Enough to find a key that has most of the failures.
_TIME = itemgetter(1)


class Count(NamedTuple):
    """Some handled events, one failure, or the end of some successes in a row."""

    epoch: int
    at: float
    window: float
    """The `failure_window` setting."""
    memory: float
    """Over about how many events the share of failures is judged."""
    keys: tuple[str, ...] = ()
    """The id of the group (or key) that failed, or those of up to two that succeeded. Empty text stands for none."""
    handled: int = 0
    retried: int = 0
    """How many of those had failed before. Their success does not show that a first call would succeed."""
    failed_first_call: bool = False
    """Whether it only says that a first call has met an outage. That ends the successes in a row."""
    error: str | None = None
    amid_successes: bool = False
    """Whether a later event was handled first, so that this failure is no part of a run."""
    excused: bool = False
    """Whether this failure is a rejection that is shown, but does not count towards the threshold."""
    outage: bool = False
    """Whether it is an outage, which is shown too, but has a rule of its own."""
    alone: bool = False
    """Whether it was met by the probe of an event that has waited while others succeeded, which proves nothing."""
    new_group: bool = False
    """Whether it has made a group begin to wait."""
    grace: float = 0
    """The `outage_grace` setting."""
    position: Arrival | None = None
    """Of the event that failed, or the newest that was handled. Without it, `recent` is left as it is."""


class Step(NamedTuple):
    """One step of the window."""

    start: Time
    failures: int
    events: int


class FailureCounts(Frozen):
    """Failures and successes since the last resume: those of one partition, or a total."""

    epoch: int = 0
    """The circuit's epoch that these counts belong to. A resume starts a new one, and so forgets them."""
    window: tuple[Step, ...] = ()
    run: tuple[tuple[Time, int], ...] = ()
    """Times and numbers of the failures since the last success."""
    last_success: float = 0
    successes: int = 0
    errors: dict[str, int] = {}
    recovering: bool = False
    """Whether a run of failures was cut by a resume and has not ended yet. Its rejections do not trip twice."""
    excused: tuple[Step, ...] = ()
    """The window again, for the outages and rejections that do not count towards the threshold."""
    excused_run: int = 0
    """How many of those rejections there have been since the last success."""
    outage: tuple[float, float] | None = None
    """When calls first and last met an outage, since the last success."""
    outage_calls: int = 0
    outage_spread_at: float = 0
    """When it last made a group begin to wait. If it spreads after a lull, it counts as a new outage."""
    in_a_row: int = 0
    """First calls that have succeeded since one last met an outage. A total starts again from 0."""
    worked_at: float = 0
    """When one of those was last the twentieth, or a later one."""
    recent_failures: float = 0
    recent_events: float = 0
    """Among the latest events. Older ones weigh ever less, so that a long healthy past hides nothing."""
    recent_keys: dict[str, float] = {}
    run_keys: dict[str, float] = {}
    """The keys with the most failures among the latest events, and in the run, and at least how many each has."""
    succeeded: dict[str, float] = {}
    """The last two keys that succeeded, and when."""
    recent: RecentEvents = RecentEvents()
    """For the rules of ill health, which do not move the circuit. A total has none."""

    @property
    def in_run(self) -> int:
        return sum(failures for _, failures in self.run)

    def of_one_key(self, keys: dict[str, float], since: float) -> float:
        """The failures of the worst among `keys`, if another key has succeeded since that time."""
        worst = max(keys, key=keys.__getitem__, default=None)
        others_succeed = any(key != worst and at >= since for key, at in self.succeeded.items())
        return keys[worst] if worst and others_succeed else 0

    def in_epoch(self, epoch: int) -> Self:
        """As they are, or started again if there has been a resume."""
        if epoch == self.epoch:
            return self
        failing = self.recovering or bool(self.run) or any(step.failures for step in self.window[-1:])
        return type(self)(epoch=epoch, last_success=self.last_success, recovering=failing)

    def plus(self, count: Count) -> Self:
        """A count from before the last resume changes nothing."""
        if count.epoch != self.epoch:
            return self
        if count.failed_first_call:
            return self.replace(in_a_row=0)
        if count.error is None:
            return self._plus_successes(count)
        counts = self._plus_failure(count, count.error)
        if count.outage or count.position is None:
            return counts
        return counts.replace(recent=self.recent.plus_failed(count.error, count.position, count.at))

    def _plus_failure(self, count: Count, error: str) -> Self:
        recent = self.run or any(failures_in(steps, count.at - count.window) for steps in (self.window, self.excused))
        errors = dict(self.errors) if recent else {}
        if error in errors or len(errors) < _MOST_ERROR_TYPES:
            errors[error] = errors.get(error, 0) + 1
        if count.outage:
            return self.replace(errors=errors, excused=_stepped(self.excused, count))._plus_outage(count)
        if count.excused:
            in_run = self.excused_run + (not count.amid_successes)
            return self.replace(errors=errors, excused=_stepped(self.excused, count), excused_run=in_run)
        counts = self.replace(
            errors=errors,
            window=_stepped(self.window, count),
            recent_failures=self.recent_failures + 1,
            recent_events=self.recent_events + 1,
            recent_keys=_one_more(self.recent_keys, count.keys),
        )
        if count.amid_successes:
            return counts
        return counts.replace(run=_shortened([*self.run, (count.at, 1)]), run_keys=_one_more(self.run_keys, count.keys))

    def _plus_outage(self, count: Count) -> Self:
        if count.alone:
            return self
        is_new = self.outage is None or (count.new_group and count.at - self.outage_spread_at > count.grace > 0)
        return self.replace(
            outage=(count.at if is_new or self.outage is None else self.outage[0], count.at),
            outage_calls=self.outage_calls + 1,
            outage_spread_at=count.at if count.new_group or is_new else self.outage_spread_at,
        )

    def _plus_successes(self, count: Count) -> Self:
        weight = count.memory / self.recent_events if self.recent_events > count.memory else 1
        first_calls = count.handled - count.retried
        in_a_row = self.in_a_row + first_calls
        return self.replace(
            window=_stepped(self.window, count),
            run=(),
            run_keys={},
            excused_run=0,
            outage=None,
            outage_calls=0,
            in_a_row=in_a_row,
            worked_at=count.at if first_calls and in_a_row >= PROOF else self.worked_at,
            last_success=count.at,
            successes=self.successes + count.handled,
            recovering=False,
            recent_failures=self.recent_failures * weight,
            recent_events=self.recent_events * weight + count.handled,
            recent_keys={key: share * weight for key, share in self.recent_keys.items() if share * weight >= 1},
            succeeded=_latest_two(self.succeeded | dict.fromkeys(count.keys, count.at)),
            recent=self.recent.plus_handled(count.handled, count.position, count.at) if count.position else self.recent,
        )


class SharedCounts(Disposable):
    """What the instances that have failures tell each other, so that none need read every partition's row.

    It only says when to look: the circuit is moved by the partitions' own counts.
    """

    version: Literal[1] = 1
    counts: FailureCounts = FailureCounts()


def total(partitions: Iterable[FailureCounts], epoch: int, since: float, grace: float = 0) -> FailureCounts:
    """All partitions together, with a window that begins at `since`. `grace` is the `outage_grace` setting."""
    current = [each for each in partitions if each.epoch == epoch]
    last_success = max((each.last_success for each in current), default=0)
    errors: Counter[str] = Counter()
    run: list[tuple[float, int]] = []
    run_keys: Counter[str] = Counter()
    for each in current:
        # A partition's own success has already emptied its run, whatever the clocks say.
        theirs = [entry for entry in each.run if entry[0] >= last_success or each.last_success == last_success]
        if theirs or failures_in(each.window + each.excused, since):
            errors.update(each.errors)
        run += theirs
        run_keys.update(each.run_keys if theirs else {})
    failing = [each for each in current if each.outage and each.outage[1] >= last_success]
    outages = [each.outage for each in failing if each.outage]
    spread_at = max((each.outage_spread_at for each in failing), default=0)
    starts = [each.outage[0] for each in failing if each.outage and each.outage_spread_at >= spread_at - grace]
    active = [each for each in current if each.window and each.window[-1].start >= since]
    recent_keys: Counter[str] = Counter()
    for each in active:
        recent_keys.update(each.recent_keys)
    return FailureCounts(
        epoch=epoch,
        outage=(max(min(starts), last_success), max(last for _, last in outages)) if outages else None,
        outage_calls=sum(each.outage_calls for each in failing),
        outage_spread_at=spread_at,
        worked_at=max((each.worked_at for each in current), default=0),
        recent_failures=sum(each.recent_failures for each in active),
        recent_events=sum(each.recent_events for each in active),
        recent_keys=dict(recent_keys.most_common(_MOST_KEYS)),
        run_keys=dict(run_keys.most_common(_MOST_KEYS)),
        succeeded=_latest_two(dict(sorted((seen for each in active for seen in each.succeeded.items()), key=_TIME))),
        window=_summed(step for each in current for step in each.window if step.start >= since),
        excused=_summed(step for each in current for step in each.excused if step.start >= since),
        run=_shortened(sorted(run)),
        excused_run=sum(each.excused_run for each in current),
        last_success=last_success,
        successes=sum(each.successes for each in current),
        errors=dict(errors.most_common(_MOST_ERROR_TYPES)),
    )


def failures_in(steps: Iterable[Step], since: float) -> int:
    return sum(step.failures for step in steps if step.start >= since)


def _stepped(steps: tuple[Step, ...], count: Count) -> tuple[Step, ...]:
    kept = [step for step in steps if step.start >= count.at - count.window]
    start, failures = count.at - count.at % (count.window / _STEPS), int(count.error is not None)
    step = kept.pop() if kept and kept[-1].start >= start else Step(start, 0, 0)
    return (*kept, Step(step.start, step.failures + failures, step.events + failures + count.handled))


def _summed(steps: Iterable[Step]) -> tuple[Step, ...]:
    sums: dict[float, Step] = {}
    for step in steps:
        _, failures, events = sums.get(step.start, (0, 0, 0))
        sums[step.start] = Step(step.start, failures + step.failures, events + step.events)
    return tuple(sorted(sums.values()))


def _shortened(run: list[tuple[float, int]]) -> tuple[tuple[float, int], ...]:
    if len(run) <= _LONGEST_RUN:
        return tuple(run)
    return ((run[0][0], sum(failures for _, failures in run[:-_LONGEST_RUN])), *run[-_LONGEST_RUN:])


def _one_more(keys: dict[str, float], failed: tuple[str, ...]) -> dict[str, float]:
    """If there is no room for the key, every other loses one instead. A key with most of the failures always stays."""
    key = failed[0] if failed else ""
    if key in keys or len(keys) < _MOST_KEYS:
        return keys | {key: keys.get(key, 0) + 1}
    return {other: failures - 1 for other, failures in keys.items() if failures > 1}


def _latest_two(times: dict[str, float]) -> dict[str, float]:
    return dict(sorted(times.items(), key=_TIME)[-2:])
