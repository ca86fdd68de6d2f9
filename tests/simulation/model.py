"""A model that answers at random, once the API's rules have passed the request."""

import re

import orjson

from agent_service.model.faults import Cause, Fault, api_fault
from agent_service.model.stream_parser import Completion
from tests.simulation.ledger import require
from turnkeeper.testing import Rejection, check_request, sign_reply

# Content that the API rejects, saying where; that it rejects without saying; and that it refuses.
NAMED, UNNAMED, REFUSED = "GARBLED", "UNREADABLE", "FORBIDDEN"
NO_SUCH_MODEL = "claude-none"
MARK = re.compile(r"<m\d+>")
PAUSE = "One moment."
USAGE = {"input_tokens": 9, "output_tokens": 2}

TOOLS = ["write", "write", "read", "read", "pay", "build", "index", "locate", "ask_agent", "none"]
FAULTS = [
    api_fault(529, {"error": {"message": "Overloaded"}}),
    api_fault(429, {"error": {"message": "Slow down"}}, retry_after=1),
    api_fault(200, {"error": {"type": "overloaded_error", "message": "Overloaded"}}),
    api_fault(402, {"error": {"message": "No credit"}}),
    api_fault(400, {"error": {"message": "Invalid `signature` in `thinking` block"}}),
    Fault(Cause.CONNECTION, "the connection was lost"),
    Fault(Cause.STALL, "nothing came"),
]
ODD_STOPS = ["max_tokens", "pause_turn", "refusal", "model_context_window_exceeded", "new_reason"]


class Model:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self._window = self._random.choice([700, 1000, 1500])
        self._calls_tools = self._random.choice([0.3, 0.5, 0.7])
        self._serial = 0

    def mark(self):
        """What tells one message from all others in a request."""
        self._serial += 1
        return f"<m{self._serial}>"

    def words(self):
        world = self._world
        if world.fault(0.01):
            return self._random.choice([NAMED, UNNAMED, REFUSED, "very long " * 700])
        return "word " * self._random.choice([1, 3, 40])

    def answer(self, request, shown):
        """The text that is streamed, and what becomes of the request."""
        world, body, text = self._world, orjson.loads(request.body), request.body.decode()
        world.seen["request"] += 1
        if not request.is_summary:
            world.oracle.check_shown(MARK.findall(text), shown, text)
        if fault := self._judge(body, text):
            return "", fault
        if world.fault(0.05):
            return self._random.choice(["", "Half an"]), self._random.choice(FAULTS)
        if REFUSED in text:
            return "", Completion([], "refusal")
        if request.is_summary:
            return "", Completion([{"type": "text", "text": "The gist."}], "end_turn", usage=USAGE)
        completion = self._reply(body)
        return "".join(block.get("text", "") for block in completion.blocks), completion

    def _judge(self, body, text):
        last = body["messages"][-1]["content"][-1]
        try:
            check_request(
                body, context_window=self._window, resumes_pause=last.get("text") == PAUSE
            )
        except Rejection as rejection:
            is_fair = "too long" in rejection.message or body["model"] == NO_SUCH_MODEL
            require(is_fair, 3, f"the API rejects a request: {rejection.message}")
            return _error(rejection.status, rejection.message)
        if NAMED in text:
            for i, message in enumerate(body["messages"]):
                for j, block in enumerate(message["content"]):
                    if NAMED in str(block):
                        return _error(400, f"messages.{i}.content.{j}: cannot be read")
        return _error(400, "Something cannot be read") if UNNAMED in text else None

    def _reply(self, body):
        world, blocks, stop = self._world, [], "end_turn"
        if world.chance(0.4):
            blocks.append({"type": "thinking", "thinking": self._random.choice(["", "Hm."])})
        if world.chance(0.8):
            blocks.append({"type": "text", "text": self._random.choice(["Yes.", "Well, no.", " "])})
        if not world.is_last_call and world.chance(self._calls_tools):
            blocks += [self._call() for _ in range(self._random.choice([1, 1, 2, 3]))]
            stop = "tool_use"
        if world.fault(0.04):
            stop = self._random.choice(ODD_STOPS)
        if stop == "pause_turn":
            blocks = [{"type": "text", "text": PAUSE}]
        # As in the API, no thinking follows a call, so no signature covers its input.
        blocks = sign_reply(body, blocks[:1]) + blocks[1:]
        return Completion(blocks, stop, usage=USAGE)

    def _call(self):
        world, name = self._world, self._random.choice(TOOLS)
        self._serial += 1
        id = "toolu_again" if world.fault(0.05) else f"toolu_{self._serial}"
        input = '{"agent": "helper", "message": "Help me."}' if name == "ask_agent" else "{}"
        if world.fault(0.02):
            input = '{"path": "a.'
        return {"type": "tool_use", "id": id, "name": name, "input": input}


def _error(status, message):
    return api_fault(status, {"error": {"message": message}})
