"""Which answer a request gets, and the record of requests."""

import re
import threading
from collections import deque
from collections.abc import Callable

from turnkeeper.testing.replies import Answer
from turnkeeper.testing.request import Request
from turnkeeper.testing.signal import Signal

Step = Answer | Callable[[Request], Answer]


def echo(request: Request) -> str:
    """The answer when no script has one."""
    heard = [result.text for result in request.tool_results] + [request.last_text]
    return f"Simulated reply to: {' '.join(filter(None, heard))[:1000]}"


class Script:
    """Answers, each used once and in order. A function in the last place is used for ever."""

    def __init__(self, *steps: Step, key: str = "") -> None:
        self.key = key
        self.requests: list[Request] = []
        self._steps = deque(steps)
        self._whole_key = re.compile(rf"(?<!\w){re.escape(key)}(?!\w)")
        self._arrivals: dict[int, Signal[Request]] = {}
        self._taken = 0
        self._lock = threading.Lock()

    def add(self, *steps: Step) -> None:
        self._steps.extend(steps)

    def request(self, index: int) -> Signal[Request]:
        """The request at that index, whether it has come yet or not."""
        with self._lock:
            about = f" that mentions {self.key!r}" if self.key else ""
            arrival = self._arrivals.setdefault(index, Signal(f"model request {index}{about}"))
            if index < len(self.requests):
                arrival.set(self.requests[index])
            return arrival

    def next_request(self) -> Signal[Request]:
        """The first request that this method has not yet given."""
        self._taken += 1
        return self.request(self._taken - 1)

    def record(self, request: Request) -> None:
        with self._lock:
            self.requests.append(request)
        self.request(len(self.requests) - 1)

    def mentioned_at(self, request: Request) -> int:
        """Where the conversation last holds the key as whole words, or -1."""
        if self.key not in request.transcript:
            return -1
        matches = self._whole_key.finditer(request.transcript)
        return max((match.start() for match in matches), default=-1)

    def take(self, request: Request) -> Answer | None:
        if not self._steps:
            return None
        step = self._steps[0]
        if len(self._steps) > 1 or not callable(step):
            self._steps.popleft()
        return step(request) if callable(step) else step


def choose(request: Request, keyed: list[Script], unkeyed: Script, *, record: bool) -> Answer:
    """Ask the script whose key was mentioned last, and pass over those that have run out."""
    places = sorted((script.mentioned_at(request), index) for index, script in enumerate(keyed))
    scripts = [keyed[index] for place, index in reversed(places) if place >= 0] + [unkeyed]
    try:
        for script in scripts:
            if (answer := script.take(request)) is not None:
                return answer
        return echo(request)
    finally:
        # Last, so that a test which wakes now and adds steps cannot change this answer.
        if record:
            for script in scripts:
                script.record(request)
