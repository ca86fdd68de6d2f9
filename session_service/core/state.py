"""What the rules know about a session.

These structs are a stored format: add fields with defaults, and never rename one.
"""

from hashlib import blake2b

from msgspec import Struct, field

from turnkeeper.agent.v1.agent_service_pb2 import CallPlan
from turnkeeper.settings import DEFAULT_AGENT
from turnkeeper.v1 import session_pb2
from turnkeeper.v1.event_pb2 import SessionEvent
from turnkeeper.v1.message_pb2 import Admission, Origin, ToolCall, Usage
from turnkeeper.v1.session_pb2 import SessionOptions, SessionState, ToolWaiting


class Private(Struct, omit_defaults=True):
    """What the log keeps beside an event and shows to no client."""

    # MessageAccepted: the options that the message carries. TurnEnded: those restored.
    options: SessionOptions | None = None
    # MessageAccepted: the span of its admission, when tracing is on.
    trace: str = ""
    # TurnStarted, TurnSteered: the MessageAccepted events of the messages taken.
    taken: list[int] = []
    # AssistantMessage: one for each tool call, without the call itself.
    plans: list[CallPlan] = []
    # AssistantMessage, HistoryEdited: the agent's own data.
    opaque: bytes = b""
    # HistoryEdited: words for the turn's detail.
    detail: str = ""


class Record(Struct):
    event: SessionEvent
    private: Private


class Message(Struct, omit_defaults=True):
    """An accepted message that has no outcome yet. Its content stays in the log."""

    id: str
    seq: int
    time: float
    admission: Admission.ValueType
    origin: Origin.ValueType
    size: int
    preview: str = ""
    sender: str = ""
    reply_to: str = ""
    metadata: dict[str, str] = {}
    hops: int = 0
    trace: str = ""
    options: SessionOptions | None = None


class Call(Struct, omit_defaults=True):
    """A tool call that has no result yet."""

    call: ToolCall
    plan: CallPlan
    started: bool = False
    # Without the call itself.
    waiting: ToolWaiting | None = None
    # When it began to wait or to run.
    time: float = 0


class Task(Struct, omit_defaults=True):
    """A background call whose result has not come yet."""

    call: ToolCall
    plan: CallPlan
    turn: int
    # The first message of the turn that began it, and that turn's hops.
    cause: Message
    hops: int
    losses: int = 0
    time: float = 0


class Turn(Struct, omit_defaults=True):
    messages: list[Message]
    time: float
    hops: int = 0
    rounds: int = 0
    text: str = ""
    details: list[str] = []
    usage: Usage = field(default_factory=Usage)
    calls: dict[str, Call] = {}
    children: list[str] = []
    # What the results of this round have used of their caps.
    result_chars: int = 0
    result_bytes: int = 0
    # Loads after a failure of the session service since the last progress.
    recoveries: int = 0
    # Over the whole turn, whereas a steer resets rounds.
    replies: int = 0
    calls_made: int = 0


class Attempt(Struct):
    number: int
    # The agent is there and waits for an instruction.
    ready: bool = False
    # The agent has a go-ahead that it has not answered.
    asked: bool = False
    draining: bool = False
    # The deadline of each call that it runs.
    running: dict[str, float] = {}


class Live(Struct, omit_defaults=True):
    """What holds only while the session is in this process's memory."""

    attempt: Attempt | None = None
    attempts: int = 0
    broken: int = 0
    misses: int = 0
    missing_since: float = 0
    noticed_at: float = 0
    heard_at: float = 0
    # The service is shutting down, so nothing new starts.
    leaving: bool = False


class State(Struct, omit_defaults=True):
    session_id: str
    # Random, so that derived ids differ from those of a deleted session of the same id.
    seed: str
    # The seq before its first event: 0 unless a deleted session had the same id.
    base_seq: int = 0
    last_seq: int = 0
    # 0 while the session does not exist.
    create_time: float = 0
    update_time: float = 0
    parent: str = ""
    parent_call: str = ""
    forked_from: tuple[str, int] | None = None
    stopped: bool = False
    deleting: bool = False
    options: SessionOptions = field(default_factory=SessionOptions)
    # The options before its first event, if a fork gave it any. No event records them.
    base_options: SessionOptions | None = None
    # The last options that the model's API took, if they have changed since.
    proven_options: SessionOptions | None = None
    turns: int = 0
    turn: Turn | None = None
    steers: dict[str, Message] = {}
    queue: dict[str, Message] = {}
    waiting_bytes: int = 0
    tasks: dict[str, Task] = {}
    calls_made: int = 0
    rounds_since_client: int = 0
    summarized_through: int = 0
    # Of the turns that have ended.
    usage: Usage = field(default_factory=Usage)
    live: Live = field(default_factory=Live)

    @property
    def exists(self) -> bool:
        return bool(self.create_time) and not self.deleting

    @property
    def has_work(self) -> bool:
        return self.turn is not None or bool(self.tasks) or self.deleting

    @property
    def agent(self) -> str:
        return self.options.agent or DEFAULT_AGENT

    @property
    def call_prefix(self) -> str:
        return f"call_{self.seed[:12]}_"

    def status(self) -> SessionState.ValueType:
        if self.turn is None:
            if self.stopped:
                return session_pb2.SESSION_STATE_STOPPED
            return session_pb2.SESSION_STATE_IDLE
        for call in self.turn.calls.values():
            if call.waiting and call.waiting.waiting_on != session_pb2.WAITING_ON_AGENT:
                return session_pb2.SESSION_STATE_NEEDS_INPUT
        return session_pb2.SESSION_STATE_RUNNING

    def waiting(self) -> list[Message]:
        return by_arrival([*self.steers.values(), *self.queue.values()])

    def pending(self, message_id: str) -> Message | None:
        taken = (m for m in (self.turn.messages if self.turn else ()) if m.id == message_id)
        return self.steers.get(message_id) or self.queue.get(message_id) or next(taken, None)

    def derive_id(self, kind: str, name: str) -> str:
        """An id that is the same whenever it is asked for, and that no client can foresee."""
        return (
            f"{kind}_{blake2b(f'{self.seed} {kind} {name}'.encode(), digest_size=12).hexdigest()}"
        )


def by_arrival(messages: list[Message]) -> list[Message]:
    return sorted(messages, key=lambda message: message.seq)


def add_usage(total: Usage, more: Usage) -> None:
    total.input_tokens += more.input_tokens
    total.output_tokens += more.output_tokens
    total.cache_read_tokens += more.cache_read_tokens
    total.cache_write_tokens += more.cache_write_tokens
