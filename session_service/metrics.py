"""The session service's metrics. No label is a session's, or any text that a client chooses."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from session_service.core.state import State
from turnkeeper import telemetry
from turnkeeper.telemetry import instruments
from turnkeeper.telemetry.instruments import LONG, SHORT, Histogram, Labels, Total
from turnkeeper.v1 import session_pb2
from turnkeeper.v1.session_service_pb2 import RefusalReason

REFUSALS = telemetry.words_of(RefusalReason)

_COUNTS = [2**power for power in range(8)]
_WAITS = [0.01 * 4**power for power in range(12)]

messages = Total("turnkeeper.messages.accepted", "{message}", "Messages accepted.")
drops = Total("turnkeeper.messages.dropped", "{message}", "Waiting messages that no turn took.")
turns = Total("turnkeeper.turns.ended", "{turn}", "Turns that have ended.")
recoveries = Total("turnkeeper.recoveries", "{recovery}", "Failures that work had to get past.")
_posts = Total("turnkeeper.webhook.posts", "{post}", "Tries to post an outcome.")
_refusals = Total("turnkeeper.refusals", "{refusal}", "Calls and commands refused.")

queue_time = Histogram(
    "turnkeeper.message.queue_time", "s", "How long a queued or steered message waited.", _WAITS
)
first_token = Histogram(
    "turnkeeper.turn.time_to_first_token", "s", "From a turn's start to its first delta.", SHORT
)
tool_wait = Histogram(
    "turnkeeper.tool.wait_time", "s", "Waits for an approval, a client or a child agent.", _WAITS
)
turn_time = Histogram("gen_ai.invoke_agent.duration", "s", "How long a turn took.", LONG)
replies = Histogram(
    "gen_ai.invoke_agent.inference_calls", "{inference_call}", "Replies in a turn.", _COUNTS
)
tool_calls = Histogram(
    "gen_ai.invoke_agent.tool_calls", "{tool_call}", "Tool calls in a turn.", [0, *_COUNTS]
)


def count_refusal(reason: RefusalReason.ValueType) -> None:
    _refusals.add((("turnkeeper.refusal", REFUSALS[reason]),))


def count_post(route: str, *, taken: bool) -> None:
    _posts.add(
        (("turnkeeper.route", route), ("turnkeeper.outcome", "taken" if taken else "failed"))
    )


def agent_label(name: str) -> Labels:
    """An agent that the configuration does not have is refused, so there are few."""
    return (("gen_ai.agent.name", name),)


def watch(states: Callable[[], Iterable[State]], agents: Iterable[str]) -> None:
    """Report the work of the sessions in memory, which all that have work are."""

    def totals(count: Callable[[State], int]) -> Iterable[tuple[Labels, int]]:
        sums = Counter(dict.fromkeys(map(agent_label, agents), 0))
        for state in states():
            sums[agent_label(state.agent)] += count(state)
        return sums.items()

    for name, unit, description, count in _LEVELS:
        instruments.watch(name, unit, description, partial(totals, count))


def _needs_input(state: State) -> bool:
    # Not State.status, which the loop's thread could disturb.
    turn = state.turn
    waits = [call.waiting for call in list(turn.calls.values())] if turn else []
    return any(wait and wait.waiting_on != session_pb2.WAITING_ON_AGENT for wait in waits)


_LEVELS: list[tuple[str, str, str, Callable[[State], int]]] = [
    ("turnkeeper.turns.active", "{turn}", "Turns under way.", lambda s: s.turn is not None),
    ("turnkeeper.turns.needing_input", "{turn}", "Turns that wait on a client.", _needs_input),
    (
        "turnkeeper.messages.waiting",
        "{message}",
        "Queued and steered messages.",
        lambda s: len(s.queue) + len(s.steers),
    ),
    ("turnkeeper.tasks.active", "{task}", "Background tasks under way.", lambda s: len(s.tasks)),
]
