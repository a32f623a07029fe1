"""A run of the trigger between its deliveries. It ends with its last call, or before a batch that cannot join it."""

import asyncio
from contextlib import suppress

from resilience.consumer.work import Work
from resilience.engine.gate import Cause, Stopped
from resilience.scrub import error_summary

TRUST_SECONDS = 5.0  # Ownership cannot leave a process and come back faster, so a row this fresh is still ours.


class Outliving:
    """One partition's, in one process. Whoever calls `keep`, `take` or `end_unless_fit` has the partition's lock."""

    def __init__(self, one_run: asyncio.Lock) -> None:
        self._one_run = one_run
        self._work: Work | None = None
        self._watchers: dict[Work, asyncio.Task[None]] = {}

    def __bool__(self) -> bool:
        return self._work is not None

    @property
    def has_hanging_call(self) -> bool:
        """Whether a call has outlasted even the time limit of the last invocation."""
        return self._work is not None and self._work.gate.now() >= self._work.gate.end

    def keep(self, work: Work) -> None:
        """Every event of its batch is settled or stored, and it has the lease."""
        work.outlive_invocation()
        self._work = work
        if work not in self._watchers:
            self._watchers[work] = watcher = asyncio.create_task(self._end_with_its_last_call(work))
            watcher.add_done_callback(lambda _: self._watchers.pop(work))

    def take(self) -> Work | None:
        """For a delivery, which then either ends the run or gives it back."""
        work, self._work = self._work, None
        return work

    async def end_unless_fit(self, *, batch_follows_on: bool) -> None:
        """A batch joins the run only if that is surely still the partition's only one, and may start calls."""
        if not (work := self._work):
            return
        with suppress(Stopped):
            await work.gate.raise_if_stopped()
        is_fresh = work.lease.is_claimed and work.gate.now() - work.saved_at < TRUST_SECONDS
        if work.gate.stop_reason or not (batch_follows_on and is_fresh):
            work.gate.stop(Cause.OTHER_BATCH)
            await self._end(work)

    async def until_ended(self) -> None:
        """And until what became of its calls is saved."""
        if self._watchers:
            await asyncio.wait(self._watchers.values())

    async def _end_with_its_last_call(self, work: Work) -> None:
        while True:
            await work.calling.watch()
            async with self._one_run:
                if self._work is not work:  # It has been ended.
                    return
                if not work.calling.is_on:
                    await self._end(work)

    async def _end(self, work: Work) -> None:
        try:
            await work.finish_calls()
        except Exception as error:
            work.gate.stop(Cause.FAULT, error_summary(error))
            work.recorder.report("run parked events", error)
        self._work = None
        await work.end_without_batch()
