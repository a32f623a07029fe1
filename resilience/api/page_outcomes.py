"""What the scheduler asks of a page. Nothing is parked from one, so each event's calls come to an end in it."""

from collections import Counter
from collections.abc import Callable

from resilience.api.page_gate import Page
from resilience.engine.attempts import Failed
from resilience.event import Event
from resilience.model.decide import Evidence
from resilience.model.failure import Failure
from resilience.model.waiting import Item, Wait
from resilience.settings import Settings


class PageOutcomes:
    groups_wait = False

    def __init__(self, page: Page, settings: Settings, clock: Callable[[], float]) -> None:
        self.done, self.uncalled = page.done, page.uncalled
        self._page, self._settings, self._clock = page, settings, clock
        self._failed_calls = Counter[Item]()
        self._throttled_since: dict[Item, float] = {}

    def places(self) -> int:
        return self._settings.concurrency

    def is_careful(self) -> bool:
        return True

    def list_size(self) -> int:
        return 1 if self._page.is_last_call() else self._settings.batch_size

    async def event_of(self, item: Item) -> Event | None:
        return item.event

    def verdict(self, item: Item, event: Event) -> Failure | None:
        return None

    def evidence(self, item: Item) -> Evidence:
        return Evidence(self._clock())

    def note_failed_first_call(self) -> None:
        """A dead letter's call is no event's first."""

    def note_wait(self, item: Item, wait: Wait) -> None:
        item.wait = wait
        self._failed_calls[item] += wait.reason != "throttled"

    def waits_for(self, item: Item, seconds: float, *, is_attempt: bool) -> bool:
        assert item.event
        return not self._page.gives_up(item.event, seconds)

    async def failed(self, failed: Failed) -> bool:
        failure, calls = failed.decision.failure, self._failed_calls[failed.item]
        if failed.decision.action == "wait" and not failure.refused_login:
            if failure.wait is not None and self._waits_too_long(failed.item, failure.wait):
                return await self._page.failed(failed.event, failure, is_its_own=True)
            if failure.wait is not None:
                self._page.hold_back(min(failure.wait, self._settings.max_wait))
                if not failed.stays:
                    await self._page.pause(self._page.last_start - self._page.now())
                    await self._page.raise_if_stopped()
                return False
            if failed.stays and calls < self._settings.attempts:  # A slow call gets its attempts too.
                return False
        failure.attempts = max(failure.attempts, calls)
        return await self._page.failed(failed.event, failure)

    def _waits_too_long(self, item: Item, seconds: float) -> bool:
        now = self._page.now()
        return now + seconds - self._throttled_since.setdefault(item, now) > self._page.longest_throttle

    async def save(self) -> bool:
        return True
