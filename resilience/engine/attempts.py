"""The path of one event: attempts, and then handled, left waiting or a dead letter."""

from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_random

from resilience import telemetry
from resilience.engine.duplicates import Duplicates, Seen
from resilience.engine.gate import Cause, Gate, Stopped
from resilience.engine.handler import Handler, at_attempt
from resilience.engine.lanes import Lanes
from resilience.engine.logins import Logins
from resilience.engine.streaks import Streaks
from resilience.engine.verdicts import judge
from resilience.event import Event
from resilience.model.decide import SHORTEST_WAIT, Decision, Evidence, decide
from resilience.model.failure import Failure
from resilience.model.waiting import UNTRIED, Item, Wait
from resilience.scrub import error_summary
from resilience.settings import Settings

_SLOW_SECONDS = 1.0  # Two more such calls, and their pauses, would delay a batch noticeably.

Pause = Callable[[float], Awaitable[None]]


class Failed(NamedTuple):
    """How the calls for an event have ended, for now or for good."""

    item: Item
    event: Event
    decision: Decision
    new_group: bool = False
    """Whether its group has begun to wait with them."""
    stays: bool = False
    """Whether the run waits for its next call."""
    kept_its_lane: bool = False
    """Whether the later events of its lane have waited for it. In a list, or with no key, they may have gone first."""


class Outcomes(Protocol):
    """Where the scheduler's events come from, and what takes their outcomes. One it never hears of is unsettled."""

    done: deque[tuple[Item, Event]]
    """Events that were handled or need no call, in each lane's order. Threads append to it."""
    uncalled: set[Item]
    """Those among them that needed no call."""
    groups_wait: bool
    """Whether a group that is down waits as one."""

    def places(self) -> int:
        """How many calls may be under way now."""

    def is_careful(self) -> bool:
        """Whether an event keeps its place between its attempts, so that no other begins meanwhile."""

    def list_size(self) -> int:
        """How many events a batch handler may be given now."""

    async def event_of(self, item: Item) -> Event | None:
        """The event of one whose body is not in memory. None if it is no longer to be called, or not now."""

    def verdict(self, item: Item, event: Event) -> Failure | None:
        """Why it is to be a dead letter without a call, if it is."""

    def evidence(self, item: Item) -> Evidence: ...

    def note_failed_first_call(self) -> None:
        """Some event's first call has met an outage."""

    def note_wait(self, item: Item, wait: Wait) -> None: ...

    def waits_for(self, item: Item, seconds: float, *, is_attempt: bool) -> bool:
        """Whether the run is to last until the event's next call, so many seconds from now."""

    async def failed(self, failed: Failed) -> bool:
        """Returns whether the event is settled all the same, so that its lane may go on."""

    async def save(self) -> bool:
        """Record all that is done. Returns whether that worked."""


class Call(NamedTuple):
    """How a call ended, and how long it took."""

    error: BaseException | None
    seconds: float = 0
    before_handler: bool = False
    """Whether it was `decode`, `filter` or `dedupe` that raised, so that the handler was not called."""


@dataclass(slots=True, eq=False)
class RunningCall:
    """What one caller is at. A thread changes it for event after event."""

    item: Item | None
    """None for a call with several, and for `decode` or `filter`."""
    began: float


@dataclass(kw_only=True)
class Attempts:
    """Calls the handler for one run, again if need be."""

    pipeline: str
    handler: Handler
    settings: Settings
    gate: Gate
    lanes: Lanes
    outcomes: Outcomes
    clock: Callable[[], float]
    duplicates: Duplicates | None = None
    logins: Logins = field(default_factory=Logins)
    streaks: Streaks = field(default_factory=Streaks)
    running: dict[RunningCall, None] = field(default_factory=dict)
    """In the order in which their callers began."""
    call_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=1))
    """How long the latest calls took that succeeded."""
    unknown_errors: int = 0
    """How many calls have ended in one. Each brings some event nearer to its dead letter."""
    lasts_until: float = 0
    """When the latest call is due that the run waits for."""

    def __post_init__(self) -> None:
        self._clients = self.handler.lifespan.in_this_loop() if self.handler.lifespan else None

    def succeeded(self, item: Item, event: Event) -> None:
        """Threads call this too."""
        if self.duplicates:
            self.duplicates.note_handled(item)
        if self.logins.refusals:
            self.logins.note_success()
        if self._clients:
            self._clients.note_success()
        if self.lanes.groups or item.wait:
            self.lanes.succeeded(item, is_proof=self.streaks.are_proof(item))
        self.outcomes.done.append((item, event))
        item.done = True  # In this order, so that whoever sees it done will also collect it.

    def pass_over(self, item: Item, event: Event) -> None:
        """It is settled without a call. Threads call this too."""
        self.outcomes.uncalled.add(item)
        self.outcomes.done.append((item, event))
        item.done = True

    async def settle(self, item: Item, event: Event, first: Call | None, pause: Pause) -> None:
        """Make the event's attempts. The `first` may have been made."""
        new_group = not (item.has_failed or self.lanes.health_of(item).has_outage)
        try:
            call = first or await self._call_one(item, event, pause)
            if call and call.error is None:
                self.succeeded(item, event)
            elif call and (decision := await self._try_again(item, event, call, pause)):
                await self.end(item, event, decision, new_group=new_group)
        finally:
            if self.duplicates:
                self.duplicates.let_go(item)

    async def _try_again(self, item: Item, event: Event, failed: Call, pause: Pause) -> Decision | None:
        """None if the event is settled. Tenacity costs more than a quick handler, so it comes in after a failure."""
        calls_made = [failed]

        async def attempt() -> Decision | None:
            call = calls_made.pop() if calls_made else await self._call_one(item, event, pause)
            if call and call.error is None:
                self.succeeded(item, event)
            return self._decide(item, call) if call and call.error is not None else None

        def is_left_waiting(state: RetryCallState) -> bool:
            is_worth_it = self.outcomes.waits_for(item, state.upcoming_sleep, is_attempt=True)
            met_outage = item.wait is not None and item.wait.reason != "retrying"
            return not is_worth_it or (met_outage and self.lanes.health_of(item).is_down) or self._is_in_the_way(item)

        jitter = wait_random(0, self.settings.wait_initial)
        attempts = AsyncRetrying(
            retry=retry_if_result(lambda decision: decision is not None and decision.action == "retry"),
            wait=lambda state: min(self._due(item) - self.clock() + jitter(state), self.settings.wait_max),
            stop=is_left_waiting,
            sleep=pause,
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        decision: Decision | None = await attempts(attempt)
        return decision

    async def end(self, item: Item, event: Event, decision: Decision, *, new_group: bool) -> None:
        """Say how its calls have ended, and keep the run going if it is worth waiting for the next."""
        health, failure, stays = self.lanes.health_of(item), decision.failure, False
        if decision.action == "dead letter":
            await self.gate.raise_if_overruled()  # A thousand failures at once stop at the threshold too.
        elif (decision.action == "wait" or health.is_down) and failure.is_outage and not failure.refused_login:
            due = max(self._due(item), health.due if health.is_down else 0)
            is_attempt = 0 < health.failed_probes < self.settings.attempts
            if stays := self.outcomes.waits_for(item, due - self.clock(), is_attempt=is_attempt):
                self.lasts_until = max(self.lasts_until, due)
        elif self._is_in_the_way(item) and self.outcomes.waits_for(
            item, self._due(item) - self.clock(), is_attempt=True
        ):
            self.lasts_until = max(self.lasts_until, self._due(item))
        failed = Failed(item, event, decision, new_group, stays, not self.handler.batch)
        if await self.outcomes.failed(failed):
            item.done = True

    async def turned_away(self, item: Item) -> Call | None:
        """What stands for the event's call, if none may be made because logins are refused. May raise Stopped."""
        if not self.logins.refusals:
            return None
        self.logins.learn(self.outcomes.evidence(item).last_success)
        error = await self.logins.admit(*self._account(item), self.gate, waits=item.segment is None)
        return None if error is None else Call(error)

    async def call(self, items: Sequence[Item], events: Sequence[Event]) -> Call:
        """One call, when the gate allows it."""
        await self.gate.pace(events)
        async with self.gate.turn(events):
            if items[0].has_failed:
                telemetry.retried.add(1, {"pipeline": self.pipeline})
            with self.noting_call(items[0] if len(items) == 1 else None) as running:
                call = Call(await self.handler.call(events, self.gate), self.gate.now() - running.began)
        if call.error is None:
            self.call_seconds.append(call.seconds)
        return call

    async def admit(self, event: Event) -> bool | BaseException:
        """As `Handler.admit`. A plain `decode` can hang as a plain handler can, so it counts as a running call."""
        with self.noting_call(None):
            return await self.handler.admit(event, self.gate)

    @contextmanager
    def noting_call(self, item: Item | None) -> Iterator[RunningCall]:
        self.running[running := RunningCall(item, self.gate.now())] = None
        try:
            yield running
        finally:
            del self.running[running]

    async def catch_up(self, event: Event) -> None:
        """Learn which values other processes have handled."""
        assert self.duplicates
        try:
            await self.duplicates.catch_up(event)
        except Exception as error:
            self.gate.stop(Cause.STORAGE, f"the values that were handled cannot be read: {error_summary(error)}")
            raise Stopped from None

    def judge(self, item: Item, call: Call) -> Failure:
        """What a failed call means, for this event or for the list that it begins."""
        assert call.error is not None
        if self.gate.cancelled:
            raise Stopped  # The error may be the handler's answer to being cancelled.
        failure = judge(call.error, self.handler, recognise=self.settings.recognise_outages)
        if call.before_handler:  # Its event is not at fault for an outage, and no attempt cures anything else.
            failure = replace(failure, guess=False) if failure.is_outage else Failure("rejected", call.error, 1)
        failure.slow = call.seconds > _SLOW_SECONDS
        self.unknown_errors += not failure.is_outage
        if failure.is_outage and not failure.untried:
            self.lanes.ready.probes_succeed = False
            account, is_probe = self._account(item)
            if failure.refused_login:
                self.logins.note_refusal(account, is_probe, failure.error, self.gate, self.clock())
            if self._clients and failure.wait is None:  # A dependency that throttles has been reached.
                is_new = not (item.has_failed or self.lanes.health_of(item).is_down)  # Though it may be read ahead.
                self._clients.note_outage(
                    self.gate, is_probe=item.segment is not None and not is_new, is_slow=failure.slow
                )
        return failure

    def note_outage(self, item: Item, failure: Failure, *, lanes: int) -> None:
        """Tell the event's neighbours. `lanes` is how many had their first call in this one."""
        if not item.has_failed:
            self.outcomes.note_failed_first_call()
        if self.outcomes.groups_wait and (name := self.lanes.group_name(item)) is not None:
            health, now = self.lanes.health_of(item), self.clock()
            if lanes:
                self.streaks.failed(item)
            is_probe = health.is_down and self.lanes.has_turn(item)
            health = health.after_outage(failure, now, self.gate.epoch, self.settings, lanes=lanes, is_probe=is_probe)
            self.lanes.set_health(name, health)

    async def _call_one(self, item: Item, event: Event, pause: Pause) -> Call | None:
        """None if it needs no call. One that has the `dedupe` value of an event under way waits for how that ends."""
        if instead := await self.turned_away(item):
            return instead
        began = self.gate.now()
        if isinstance(is_wanted := await self.admit(event), BaseException):
            return Call(is_wanted, self.gate.now() - began, before_handler=True)
        if not is_wanted:
            self.pass_over(item, event)
            return None
        while self.duplicates:
            await self.catch_up(event)  # Another process may have handled its value during a pause.
            async with self.gate.asking(event):
                seen = self.duplicates.look_up(item, event)
            if isinstance(seen, BaseException):
                return Call(seen, before_handler=True)
            if seen is Seen.BEFORE:
                self.pass_over(item, event)
                return None
            if seen is Seen.NEVER:
                break
            await pause(SHORTEST_WAIT)
        return await self.call([item], [at_attempt(event, item.wait)])

    def _decide(self, item: Item, call: Call) -> Decision:
        failure, evidence = self.judge(item, call), self.outcomes.evidence(item)
        decision = decide(failure, item.wait or UNTRIED, evidence, self.settings)
        if failure.is_outage and not decision.expired:  # After an expiry, the group's next event is tried at once.
            self.note_outage(item, failure, lanes=int(not item.has_failed))
        wait = decision.wait
        if decision.action == "wait" and wait.reason == "outage":
            wait = wait._replace(due=evidence.now + (wait.due - evidence.now) * self.lanes.crowding)
        self.outcomes.note_wait(item, wait)
        decision.failure.attempts = max(decision.failure.attempts, wait.attempts)
        return decision._replace(wait=wait)

    def _is_in_the_way(self, item: Item) -> bool:
        """Whether a pause before its next attempt would hold up other lanes: a batch handler's group takes turns."""
        return self.handler.batch and not self.outcomes.is_careful() and self.lanes.others_await_turn_of(item)

    def _due(self, item: Item) -> float:
        return item.wait.due if item.wait else 0

    def _account(self, item: Item) -> tuple[Hashable, bool]:
        """What tells events with different logins apart, and whether this one waits while others succeed."""
        has_group, wait = item.key is not None or item.group is not None, item.wait or UNTRIED
        is_probe = wait.alone or 0 < wait.failed_at < self.outcomes.evidence(item).last_success
        return item.group_id if has_group else (id(self.lanes), self.lanes.name_of(item)), is_probe
