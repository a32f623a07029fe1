"""When the counts show that an event's neighbours work."""

from resilience.model.counts import Count, FailureCounts, total
from resilience.model.groups import PROOF


def count(at, **what):
    return Count(epoch=0, at=at, window=30, memory=100, **what)


def test_twenty_first_calls_in_a_row_are_proof():
    counts = FailureCounts().plus(count(1, handled=PROOF - 1))
    assert counts.worked_at == 0
    assert counts.plus(count(2, handled=1)).worked_at == 2
    assert counts.plus(count(2, handled=1, retried=1)).worked_at == 0
    assert counts.plus(count(2, failed_first_call=True)).plus(count(3, handled=1)).worked_at == 0


def test_a_quiet_partitions_successes_do_not_make_anothers_next_success_proof():
    quiet = FailureCounts().plus(count(1, handled=100))
    unwell = FailureCounts().plus(count(50, failed_first_call=True))
    assert total([quiet, unwell], epoch=0, since=30).plus(count(60, handled=1)).worked_at == 1
