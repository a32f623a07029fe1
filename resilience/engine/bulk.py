"""Batch handlers: one group's ready events in one call, and halving a list that fails to find those at fault."""

from collections.abc import Hashable, Mapping, Sequence
from heapq import heappop, heappush

from resilience.engine.attempts import Attempts, Call, Pause
from resilience.engine.batch_results import PartlyFailed
from resilience.engine.duplicates import Seen
from resilience.engine.lanes import Lanes
from resilience.engine.queues import Lane, Turn
from resilience.event import ErasedEvent, Event, size_of
from resilience.model.decide import Decision, of_list
from resilience.model.failure import Failure
from resilience.model.waiting import UNTRIED, Item

_LONGEST_GATHERING = 5.0  # Seconds. With a slow `decode`, a whole list of parked events could take all of a run's time.


def gather_list(lanes: Lanes, first: Lane, size: int, *, one_of_each_key: bool) -> tuple[list[Item], list[Lane]]:
    """The events that may go together, in sequence, and their lanes, which are the caller's too.

    Of each lane it takes the first few, as far as they are of this group.
    """
    if (turn := first.turn) is None or _goes_alone(first.head):
        return [first.head], [first]
    size, last = _limits(turn, first.head, size)
    items, taken, passed_over = list[Item](), [first], list[Lane]()
    heads = [(first.head.position, 0, first.head)]
    while len(items) < size:
        other = turn.queue.first()
        if other and (not heads or other.head.position < heads[0][0]):
            turn.queue.pop()
            lanes.ready.note_taken(other)
            (passed_over if _goes_alone(other.head) else taken).append(other)
            if not _goes_alone(other.head):
                heappush(heads, (other.head.position, len(taken), other.head))
        elif heads and (not items or heads[0][0] <= last):
            _, number, item = heappop(heads)
            items.append(item)
            if (following := item.next) and _may_follow(item, following, one_of_each_key):
                heappush(heads, (following.position, number, following))
        else:
            break
    lanes.release(*passed_over)
    return items, taken


def _goes_alone(item: Item) -> bool:
    """Whether it has failed by itself, or needs no call."""
    wait = item.wait or UNTRIED
    return bool(wait.outages or wait.attempts or wait.skipped or wait.letter)


def _may_follow(item: Item, following: Item, one_of_each_key: bool) -> bool:
    if following.done or _goes_alone(following) or (one_of_each_key and item.key is not None):
        return False
    return following.group == item.group and (following.segment is None) == (item.segment is None)


def _limits(turn: Turn, first: Item, size: int) -> tuple[int, float]:
    """How long the list may be, and its last position, within the smallest failed list that had its first event."""
    halves = turn.halves
    while halves and halves[-1][0] < first.position:
        halves.pop()
    return (min(size, halves[-1][1]), halves[-1][0]) if halves else (size, float("inf"))


async def call_list(attempts: Attempts, turn: Turn, items: list[Item], first: Event, pause: Pause) -> None:
    """Call the handler with as many of the items as can go at once. Those that this leaves come in a later list."""
    gathered, (items, events) = items, await _those_that_fit(attempts, items, first, pause)
    try:
        if attempts.duplicates and events:
            async with attempts.gate.asking(first):
                items, events = _without_duplicates(attempts, items, events)
        if len(events) > 1:
            await _call(attempts, turn, items, events, pause)
        elif events:
            await attempts.settle(items[0], events[0], None, pause)
    finally:
        if attempts.duplicates:
            attempts.duplicates.let_go(*gathered)  # Also one that was left out, or others would wait for its value.


async def _those_that_fit(
    attempts: Attempts, items: Sequence[Item], first: Event, pause: Pause
) -> tuple[list[Item], list[Event]]:
    """As far as `batch_bytes`, or as an event that is not simply to be called. If that is the first, it goes alone.

    A parked event that `filter` no longer wants is passed over only once those before it are settled.
    """
    fitting, events, room = list[Item](), list[Event](), attempts.settings.batch_bytes
    handler, outcomes, now = attempts.handler, attempts.outcomes, attempts.gate.now
    began = now()
    for item in items:
        event = first if item is items[0] else item.event or await outcomes.event_of(item)
        if event is None or isinstance(event, ErasedEvent) or outcomes.verdict(item, event):
            break
        if handler.decode and events and now() - began > _LONGEST_GATHERING and handler.must_decode(event):
            break
        if item.segment is not None and (is_wanted := await attempts.admit(event)) is not True:
            if events:
                break
            if is_wanted is False:
                attempts.pass_over(item, event)
                continue
            await attempts.settle(item, event, Call(is_wanted, now() - began, before_handler=True), pause)
            break
        if (room := room - (size_of(event) if handler.decode else len(event.body))) < 0 and events:
            break
        fitting.append(item)
        events.append(event)
    return fitting, events


def _without_duplicates(attempts: Attempts, items: list[Item], events: list[Event]) -> tuple[list[Item], list[Event]]:
    """The list ends before an event whose value is in doubt. If that is the first, it goes alone.

    A duplicate is passed over only once the events before it in its lane are settled.
    """
    assert attempts.duplicates
    fresh: dict[Item, Event] = {}
    lanes_in_list: set[Hashable] = set()
    for item, event in zip(items, events, strict=False):
        seen, lane = attempts.duplicates.look_up(item, event), attempts.lanes.name_of(item)
        if seen is Seen.NEVER or (seen is not Seen.BEFORE and not fresh):
            fresh[item] = event
            lanes_in_list.add(lane)
        elif seen is Seen.BEFORE and lane not in lanes_in_list:
            attempts.pass_over(item, event)
        if seen not in (Seen.NEVER, Seen.BEFORE):
            break
    return list(fresh), list(fresh.values())


async def _call(attempts: Attempts, turn: Turn, items: list[Item], events: list[Event], pause: Pause) -> None:
    call = await attempts.turned_away(items[0]) or await attempts.call(items, events)
    if call.error is None or isinstance(call.error, PartlyFailed):
        errors = call.error.errors if call.error else {}
        await _take_answer(attempts, list(zip(items, events, strict=True)), errors, pause)
        return
    failure = attempts.judge(items[0], call)
    # Halving would only make a destination that throttles refuse more calls, or try a refused login again.
    may_halve = failure.wait is None and not failure.refused_login
    has_lasted = not attempts.outcomes.groups_wait or turn.group.health.failed_probes >= attempts.settings.attempts
    if not failure.is_outage or (may_halve and (has_lasted or turn.halves)):
        turn.halves.append((max(item.position for item in items), len(items) // 2))
    else:
        await _wait_together(attempts, items, events[0], failure)


async def _wait_together(attempts: Attempts, items: list[Item], first: Event, failure: Failure) -> None:
    """The outage is the group's. It is not known which event, if any, is at fault."""
    item, failure.guess = items[0], False
    new_group = not (item.has_failed or attempts.lanes.health_of(item).has_outage)
    attempts.note_outage(item, failure, lanes=len(items))
    attempts.outcomes.note_wait(item, wait := of_list(failure, item.wait or UNTRIED, attempts.outcomes.evidence(item)))
    await attempts.end(item, first, Decision("wait", failure, wait), new_group=new_group)


async def _take_answer(
    attempts: Attempts, called: list[tuple[Item, Event]], errors: Mapping[str, BaseException], pause: Pause
) -> None:
    """The events that the handler has named go on alone, as if each had raised its error."""
    named = [(item, event) for item, event in called if event.id in errors] if errors else []
    for item, event in called:
        if not (errors and event.id in errors):
            attempts.succeeded(item, event)
    waiting: set[Hashable] = set()
    for item, event in named:
        if (lane := attempts.lanes.name_of(item)) not in waiting:
            await attempts.settle(item, event, Call(errors[event.id]), pause)
            if not item.done:
                waiting.add(lane)
