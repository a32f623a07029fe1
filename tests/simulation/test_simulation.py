from contextlib import suppress

import pytest

from resilience.api.customer import Customer
from resilience.consumer.consumer import Consumer
from resilience.consumer.delivery import Delivery
from resilience.consumer.gate import PartitionGate
from resilience.consumer.outcomes import PartitionOutcomes
from resilience.consumer.patience import Patience
from resilience.consumer.predecessors import Predecessors
from resilience.consumer.recorder import Recorder
from resilience.consumer.runs import Runs
from resilience.consumer.saved import Copies
from resilience.engine.duplicates import Duplicates, Seen
from resilience.engine.gate import Gate
from resilience.engine.lanes import Lanes
from resilience.errors import Held
from resilience.model import decide, rules
from resilience.model.backlog_facts import LeaseTaken
from resilience.model.counts import FailureCounts
from resilience.model.saved import Copy
from resilience.model.settled import Records
from resilience.store.letters import DeadLetters
from resilience.store.progress_row import ProgressRow
from resilience.store.tombstones import Tombstones
from resilience.supervisor.follow_up import FollowUp
from resilience.supervisor.outbox import Outbox
from resilience.supervisor.saver import Saver
from tests.simulation.storm import PLAIN, QUIET
from tests.simulation.world import simulate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", range(0, 60, 15))
def test_every_promise_is_kept(first):
    results = {seed: simulate(seed, seconds=150, steady=False) for seed in range(first, first + 15)}
    broken = {seed: violations[0] for seed, violations in results.items() if violations}
    assert not broken, "see `python -m tests.simulation --fix seconds=150 --fix steady=false --replay SEED`"


@pytest.mark.parametrize("first", range(0, 20, 10))
def test_every_promise_is_kept_while_azure_works(first):
    results = {seed: simulate(seed, steady=True) for seed in range(first, first + 10)}
    broken = {seed: violations[0] for seed, violations in results.items() if violations}
    assert not broken, "see `python -m tests.simulation --fix steady=true --replay SEED`"


def test_a_seed_tells_the_same_story_every_time():
    stories = [[], []]
    for story in stories:
        simulate(7, seconds=150, steady=False, trace=story.append)
    assert stories[0] == stories[1]
    assert len(stories[0]) > 100


SICK_KEY = QUIET | {"spells": ["sick key"], "sickness": "reported", "customers": 6}
SICK_TENANT = SICK_KEY | {"spells": ["sick tenant"]}
HELD_ENVELOPES = SICK_KEY | {"split": True, "keyless": "all"}
HARD_STORMS = {
    "a batch handler's tenant is down": SICK_TENANT | {"release": "batch by tenant"},
    "unordered events with no key wait": SICK_KEY | {"release": "unordered", "keyless": "all"},
    "park_by changes": SICK_TENANT
    | {"first_release": "key", "release": "tenant", "spells": ["sick tenant", "deployment"]},
    "many keys are sick": SICK_KEY | {"spells": ["sick and busy tenant"], "customers": 200, "seconds": 150},
    "sick keys in a quiet stream": SICK_TENANT | {"spells": ["sick tenant", "lull"], "customers": 20},
    "one tenant's dead letters": SICK_TENANT | {"release": "tenant", "sickness": "unreported", "failure_threshold": 3},
    "unlucky calls": QUIET | {"release": "tenant", "customers": 20, "spells": ["dropped calls"]},
    "a long total outage": QUIET | {"customers": 3, "spells": ["sink down"], "sickness": "recognised", "max_wait": 120},
    "records that kill": QUIET | {"split": True, "kinds": {"good": 5, "killer": 1}, "seconds": 15, "spells": []},
    "an envelope is held": HELD_ENVELOPES | {"seconds": 60},
    "two take turns at an envelope": HELD_ENVELOPES
    | {"release": "unordered", "sickness": "throttled", "retention": 80, "max_hold": 300},
    "owners cannot write": QUIET
    | {"kinds": {"good": 9, "hang": 1}, "spells": ["restless owners"], "hosts": 2, "max_hold": 300},
}


@pytest.mark.parametrize("storm", HARD_STORMS)
def test_every_promise_is_kept_in_a_storm_that_chance_seldom_brings(storm):
    assert not {seed: violations[0] for seed in range(6) if (violations := simulate(seed, **HARD_STORMS[storm]))}


def swallowing(method, error):
    async def planted(*args):
        with suppress(error):
            await method(*args)

    return planted


async def overtaking(outcomes, event, failed=PartitionOutcomes.failed):
    await failed(outcomes, event)
    return True


def never_alone(gate, alone, turn=Gate._turn):
    return turn(gate, alone=False)


async def parking_on_belief(row, parking, park=ProgressRow.park):
    with suppress(ConnectionError):
        return await park(row, parking)
    row.note(*parking.facts(row.progress, parking.items) or ())
    return True


def cutting_what_fails(outcomes, item, wait):
    item.wait = wait
    outcomes.recorder.row.backlog.cut(item)


def forgetting_parked_events(lanes, items, add=Lanes.add, **options):
    add(lanes, [item for item in items if item.segment is None], **options)


def seizing_the_lease(taken, progress, apply=LeaseTaken.apply):
    return apply(taken, progress.replace(backlog=progress.backlog.replace(lease=None)))


async def leaving_no_marker(outcomes, failed):
    if stored := not await outcomes.recorder.store_letter(failed):
        outcomes.recorder.settle(failed.item, failed.event)
    return stored


def partly_settled(copy, settled):
    return copy.first.sequence_number in settled


async def nothing(*_, **__):
    return None


async def no_ids(*_):
    return []


def posting_no(*kinds, post=Outbox.post):
    def planted(outbox, kind, *args, **options):
        if kind not in kinds:
            post(outbox, kind, *args, **options)

    return planted


def neighbours_always_work(outcomes, item, evidence=PartitionOutcomes.evidence):
    known = evidence(outcomes, item)
    return known._replace(neighbours_worked_at=known.now)


async def holding_behind_any_parked_event(predecessors, first, work):
    return "ParkedFirst" if work.row.backlog.segments else None


def spell(*names, **more):
    return QUIET | {"spells": names, "customers": 6, "sickness": "reported"} | more


ROUGH = PLAIN | {"seconds": 150, "retention": None}
AIMED, STRICT = ROUGH | {"aimed": True, "strict": False}, ROUGH | {"aimed": True, "strict": True}
BROAD, EXPIRING = ROUGH | {"aimed": False}, ROUGH | {"retention": 80}
FAILING = BROAD | {"outage": "unreported"}
CROWDED = BROAD | {"hosts": 1, "partitions": 3, "seconds": 30, "kinds": {"slow": 5, "killer": 1}}
SLOW = AIMED | {"hosts": 2, "kinds": {"slow": 1}, "outage": "reported"}
ERASING = spell("sick key", "sink down", erasure=True, release="partition", retention=160, seconds=150)
UNSAVED = spell("saver off", "trigger off", retention=80, seconds=200)


async def granted(*_):
    return True


UNEVEN = spell("uneven calls", read_ahead=3, customers=20, concurrency=4)
# The promise and check that each breaks, the storms that find it soonest, and what to patch.
BUGS = {
    "acknowledging early": (1, BROAD, Consumer, "deliver", swallowing(Consumer.deliver, Held)),
    "skipping a failed letter": (1, FAILING, DeadLetters, "add", swallowing(DeadLetters.add, ConnectionError)),
    "acknowledging though the write that parks failed": (1, AIMED, ProgressRow, "park", parking_on_belief),
    "cutting an event that has only been tried": (1, AIMED, PartitionOutcomes, "note_wait", cutting_what_fails),
    "copying nothing before it expires": (1, EXPIRING, Saver, "tick", nothing),
    "deleting a copy once its first event is settled": (1, EXPIRING, Copy, "is_settled", partly_settled),
    "jumping over saved events": (3, EXPIRING, Copies, "_first_before", nothing),
    "blaming a bystander": (2, CROWDED, Gate, "_turn", never_alone),
    "letting an event overtake": (3, BROAD, PartitionOutcomes, "failed", overtaking),
    "calling a key that has events parked": (3, AIMED, Lanes, "add", forgetting_parked_events),
    "running parked events beside their holder": (3, SLOW, LeaseTaken, "apply", seizing_the_lease),
    "not waiting behind a dead letter": (3, STRICT, PartitionOutcomes, "dead_letter", leaving_no_marker),
    "not looking at the circuit mid-batch": (4, BROAD, PartitionGate, "check", nothing),
    "not counting failures": (4, FAILING | {"failure_threshold": 3, "seconds": 60}, Recorder, "_count_letter", nothing),
    "not saving progress": (5, BROAD, ProgressRow, "save", nothing),
    "announcing nothing": (6, BROAD, Outbox, "send", nothing),
    "leaving a trip to the timer": (
        "6 (circuit_opened)",
        spell("sink down", customers=20),
        FollowUp,
        "begin",
        lambda _: None,
    ),
    "parking nothing": ("2 (delay)", spell("sick key"), Runs, "_can_park", lambda *_: False),
    "holding batches for a deployment that never was": (
        "2 (delay)",
        spell("sick key", read_ahead=0),
        Predecessors,
        "_left_under_another_key",
        holding_behind_any_parked_event,
    ),
    "probing every other minute": ("2 (probe)", spell("sick key"), decide, "pause_before_next_call", lambda *_: 90),
    "tripping for one parked key": (
        "4 (false trip)",
        spell("sink down", customers=1),
        rules,
        "most_groups_wait",
        lambda _: True,
    ),
    "tripping for one key's dead letters": (
        "4 (false trip)",
        spell("sick key", sickness="unreported", failure_threshold=3),
        FailureCounts,
        "of_one_key",
        lambda *_: 0,
    ),
    "blaming an event for its destination's outage": (
        "4 (innocent)",
        spell("sick key", sickness="recognised", max_wait=400),
        PartitionOutcomes,
        "evidence",
        neighbours_always_work,
    ),
    "skipping no duplicate": ("5 (repeat)", spell(dedupe="body"), Duplicates, "look_up", lambda *_: Seen.NEVER),
    "skipping what is no duplicate": (1, BROAD | {"dedupe": "body"}, Duplicates, "look_up", lambda *_: Seen.BEFORE),
    "handling an erased event that the hub delivers again": ("1 (erasure)", ERASING, Tombstones, "between", no_ids),
    "erasing another customer's events": ("1 (erasure)", ERASING, Customer, "_owner_of", lambda *_, **__: "customer"),
    "letting a call outlive its invocation without the lease": ("3 (outlives)", UNEVEN, Patience, "has_lease", granted),
    "reading ahead without a limit": ("2 (read ahead)", UNEVEN, Delivery, "_may_store", lambda *_: True),
    "passing an envelope for one record": (1, BROAD | {"split": True}, Records, "are_all", True),
}


def first_violation(promise, storm):
    violations = (each for seed in range(300) for each in simulate(seed, **storm))
    return next((each for each in violations if each.startswith(f"promise {promise} ")), None)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(bug, monkeypatch):
    promise, storm, *patch = BUGS[bug]
    monkeypatch.setattr(*patch)
    assert first_violation(promise, storm)


# What each trouble's announcement is, a storm that brings it, and the referee's words for it.
TROUBLES = [
    ("circuit_opened", spell("sink down", customers=20), "to open"),
    ("circuit_still_open", spell("long pause", seconds=10), "the stream is stopped"),
    ("stream_stalled", spell("trigger off", "lull"), "has not moved"),
    ("stream_stalled", spell("slow sink", concurrency=1, customers=1), "has grown"),
    ("stream_stalled", spell("table down"), "the table is down"),
    ("stream_stalled", spell("timer off", "sick key", "lull", seconds=600), "nothing has run"),
    ("events_parked", spell("sick key"), "is parked"),
    ("events_failed", spell(kinds={"good": 9, "bad": 1}), "is a dead letter"),
    ("many_failures", spell("sick key", sickness="unreported", failure_threshold=3, customers=3), "have failed"),
    ("events_expiring", UNSAVED, "was not copied"),
    ("events_expired", UNSAVED, "is passed over"),
]


@pytest.mark.parametrize(("kind", "storm", "words"), TROUBLES, ids=[words for *_, words in TROUBLES])
def test_an_announcement_that_is_never_made_is_missed(kind, storm, words, monkeypatch):
    monkeypatch.setattr(Outbox, "post", posting_no(kind))
    assert words in first_violation(f"6 ({kind})", storm)
