"""For how long a delivery waits for its calls, and when it leaves them to go on without it."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Sequence

from resilience.consumer.next_batch import NextBatch
from resilience.consumer.work import Work
from resilience.model.backlog_facts import LeaseWanted
from resilience.model.waiting import Item

PATIENCE = 1.2  # Seconds: enough for an event's attempts, with the default pauses.
# A batch of this size, whose first event is this old, has others behind it that should not wait for a pause.
_FULL_BATCH, _BEHIND_SECONDS = 50, 1.5
# Places must stand idle for this long, and for so many usual calls. Even work has ended by then, and stores nothing.
_IDLE_SECONDS, _IDLE_CALLS = 0.05, 2


class Patience:
    """One delivery's."""

    def __init__(self, work: Work, next_batch: NextBatch) -> None:
        self._work, self._next_batch, self._now = work, next_batch, work.gate.now
        assert work.recorder.batch
        events = work.recorder.batch.events
        lag = work.recorder.clock() - events[0].enqueued_time.timestamp() if len(events) >= _FULL_BATCH else 0
        self.is_behind, self._lag = lag > _BEHIND_SECONDS, max(lag, 0)
        self._pause = 0 if self.is_behind else next_batch.usual_pause(events[0], work.row.progress.settled)
        self._another_waits_from = self._now() + self._pause
        self._may_outlive = work.recorder.settings.read_ahead > 0 and work.row.is_stored and not work.is_timers
        self._unsettled = deque[Item]()

    def begin(self) -> None:
        """The first of its events are about to be called."""
        self._work.outcomes.patience_ends = self._now() + PATIENCE - self._lag
        self.plan()

    def give_up_outliving(self) -> None:
        """This delivery ends only when all calls have."""
        self._may_outlive = False
        self.plan()

    @property
    def slow_seconds(self) -> float:
        """A call that takes longer than this stands out."""
        usual = list(self._work.attempts.call_seconds)
        return max(_IDLE_SECONDS, _IDLE_CALLS * statistics.median(usual) if usual else 0)

    async def runs_out(self, items: Sequence[Item]) -> bool:
        """Wait for these events of the batch. True if calls are under way that are not worth waiting for any longer."""
        self._unsettled, look_again_at = deque(items), math.inf
        while look_again_at > self._now():
            await self._work.calling.until_at_rest(look_again_at)
            if not self._work.calling.is_on:
                return False
            look_again_at = self._worth_waiting_until() if self.plan() else math.inf
        return True

    async def has_lease(self) -> bool:
        """Only its holder lets calls outlive their invocation. Another is asked to yield, and is not waited for."""
        work, now = self._work, self._work.recorder.clock()
        if not work.lease.is_claimed:
            await work.take_lease()
        if work.lease.is_sure:
            return self.plan()  # Taking it may have shown a death.
        if work.row.progress.backlog.next_holder_at(now) is None:
            work.row.note(LeaseWanted(work.process, now))
        return False

    def plan(self) -> bool:
        """Returns whether calls may outlive this invocation. If they are likely to, the run starts more of them."""
        may_outlive = self._may_outlive and self._all_is_plain()
        self._work.outcomes.goes_on = may_outlive and (self._work.has_outlived or self._pause <= PATIENCE)
        return may_outlive

    def _all_is_plain(self) -> bool:
        """Anything else is dealt with inside an invocation, where the host sees a crash and ends a call that hangs."""
        work, gate, crashes = self._work, self._work.gate, self._work.row.progress.crashes
        if gate.stop_reason or gate.circuit.state != "closed" or crashes.searches or crashes.hung:
            return False
        return not (work.recorder.held or work.lease.is_wanted_by_another or work.calling.has_overdue_call)

    def _worth_waiting_until(self) -> float:
        """As things stand now."""
        work, unsettled, is_moving = self._work, self._unsettled, self._find_one_that_moves()
        if is_moving or not (unsettled or work.lease.is_claimed):  # Without the lease, the last call has just ended.
            until = math.inf
        else:
            until = work.outcomes.patience_ends if unsettled else 0
        if unsettled and work.calling.idle_since < math.inf:
            may_be_even = is_moving and not any(work.lanes.first_unsettled(item).wait for item in self._moving())
            idle_enough_at = work.calling.idle_since + (self.slow_seconds if may_be_even else 0)
            if idle_enough_at > self._now() or self._next_batch.would_start_calls(work.lanes):
                until = min(until, idle_enough_at)
        # Only the next batch is a reason to store a healthy event, or to let calls go on in the first place.
        return max(until, self._another_waits_from) if is_moving or not work.has_outlived else until

    def _find_one_that_moves(self) -> bool:
        """Those that are done are dropped, and those that wait go last. So the next look need not pass them again."""
        unsettled = self._unsettled
        for _ in range(len(unsettled)):
            if unsettled[0].done:
                unsettled.popleft()
            elif self._work.read_ahead.is_moving(unsettled[0]):
                return True
            else:
                unsettled.rotate(-1)
        return False

    def _moving(self) -> Iterator[Item]:
        return (item for item in self._unsettled if not item.done and self._work.read_ahead.is_moving(item))
