"""What the simulated model says in a soak."""

import itertools
import random
import re
import time
from collections import Counter

from turnkeeper.testing import Call, Drop, Gate, HttpError, Reply, Signal

MARK = re.compile(r"<m\d+>")


class Probe:
    """A turn that is held in mid-reply on the service to be struck, and that nobody touches."""

    def __init__(self, text, api_key):
        self.text, self._api_key = text, api_key
        self.gate = Gate()
        # Whether the first request came from the wanted agent, and when the next one came.
        self.is_held = Signal("the probe's first request")
        self.resumed = Signal("the probe's turn to resume")

    def answer(self, request):
        if self.is_held:
            self.resumed.set(time.monotonic())
            return "Back."
        is_wanted = any(self._api_key in value for value in request.headers.values())
        self.is_held.set(is_wanted)
        return Reply("Half", self.gate, " an answer.") if is_wanted else "Elsewhere."


class Script:
    def __init__(self, evidence, seed):
        self._evidence, self._random = evidence, random.Random(seed)
        self._tickets = itertools.count()
        self.probes = {}

    def __call__(self, request):
        if probe := self.probes.get(request.last_text):
            return probe.answer(request)
        marks = Counter(MARK.findall(request.transcript))
        self._evidence.shown_twice += [mark for mark, count in marks.items() if count > 1]
        draw = self._random.random()
        if draw < 0.02:
            return self._random.choice([HttpError(529), Reply("Half", Drop())])
        if draw > (0.2 if request.tool_results or "Background" in request.last_text else 0.75):
            return Reply("That is all there is to say.", pace=0.03)
        names = self._random.choices(request.tool_names, k=self._random.randint(1, 3))
        return Reply("On it.", *map(self._call, names))

    def _call(self, name):
        if name == "ask_agent":
            return Call(name, {"agent": "helper", "message": "Help me."})
        return Call(name, {"ticket": f"t{next(self._tickets)}"})
