"""A run's side of the lease on its partition's backlog: whether it has it, and for how long it may rely on that."""

import math
from dataclasses import dataclass, field

from resilience.consumer.gate import PartitionGate
from resilience.model.backlog import LEASE_SECONDS, Lease
from resilience.model.backlog_facts import LeaseReleased, LeaseRenewed, LeaseTaken
from resilience.store.ports import Clock
from resilience.store.progress_row import ProgressRow

_TRUSTED_SECONDS = 10.0  # The rest of its time is for a call under way, and for clocks that differ.


@dataclass
class BacklogLease:
    """It only notes facts in the row. They count once the run has written that.

    `ahead` is how many of the stored events the run has merely read ahead.
    """

    process: str
    row: ProgressRow
    gate: PartitionGate
    clock: Clock
    is_claimed: bool = field(default=False, init=False)
    """After a write that failed, it is no more than a claim. It is renewed and released, in case it has landed."""

    @property
    def is_free(self) -> bool:
        return self.row.progress.backlog.is_free_for(self.process, self.clock())

    @property
    def is_sure(self) -> bool:
        return self.is_claimed and math.isfinite(self.gate.lease_trusted_until)

    @property
    def is_wanted_by_another(self) -> bool:
        return self.row.progress.backlog.is_wanted_by_another(self.process, self.clock())

    def claim(self, *, ahead: int) -> None:
        self.row.note(LeaseTaken(self._from_now(ahead), self.clock()))
        self.is_claimed = True

    def check_claim(self) -> None:
        """After its write, which shows whether another process came first."""
        if not self._is_in_row():
            self.is_claimed, self.gate.lease_trusted_until = False, math.inf
        self.row.holds_lease = self.is_claimed

    def renew(self, *, ahead: int) -> None:
        self.row.note(LeaseRenewed(self._from_now(ahead)))

    def check_renewal(self, began: float, *, saved: bool) -> None:
        """After its write, which `began` at this time on the event loop's clock."""
        if not self._is_in_row():
            self.gate.lease_trusted_until = -math.inf
        elif saved:
            self.gate.lease_trusted_until = began + _TRUSTED_SECONDS

    def release(self, *, next_due: float, is_searched: bool) -> None:
        self.row.note(LeaseReleased(self.process, next_due, self.row.backlog.changes_known, is_searched))
        self.is_claimed = False

    def let_lapse(self) -> None:
        """Without a release, so that the next holder sees that this run did not end in order."""
        self.is_claimed = False

    def _from_now(self, ahead: int) -> Lease:
        return Lease(process=self.process, until=self.clock() + LEASE_SECONDS, ahead=ahead)

    def _is_in_row(self) -> bool:
        lease = self.row.progress.backlog.lease
        return lease is not None and lease.process == self.process and not self.row.backlog.is_spoilt
