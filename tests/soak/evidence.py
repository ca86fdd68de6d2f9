"""What a soak gathers, from each side, for the audit to compare."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class SessionFile:
    # The stored events, read once the session had settled.
    log: list = field(default_factory=list)
    # What a subscriber was sent, over all its streams. None for a child, which nobody watches.
    watched: list | None = None
    receipts: list = field(default_factory=list)
    # What each Ask returned.
    outcomes: list = field(default_factory=list)
    # For a fork: the last event that was copied.
    copied_through: int = 0
    is_deleted: bool = False


@dataclass
class Evidence:
    sessions: dict = field(default_factory=lambda: defaultdict(SessionFile))
    # How often each ticket is in the tools' file.
    effects: Counter = field(default_factory=Counter)
    # Each is (webhook-id, Outcome), as the receiver took it.
    webhooks: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    # Messages that one request showed the model twice.
    shown_twice: list = field(default_factory=list)
    stuck: list = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    commands: Counter = field(default_factory=Counter)
    resubscriptions: int = 0
    # Seconds, by what they were measured from.
    resumes: dict = field(default_factory=lambda: defaultdict(list))
