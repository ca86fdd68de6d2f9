"""The `[limits]` table of turnkeeper.toml."""

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

MIB = 1024 * 1024


class Limits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    id_bytes: PositiveInt = 256
    text_bytes: PositiveInt = MIB
    message_bytes: PositiveInt = 20 * MIB
    metadata_bytes: PositiveInt = 64 * 1024
    options_bytes: PositiveInt = 2 * MIB
    event_bytes: PositiveInt = 4 * MIB - 64 * 1024
    waiting_messages: PositiveInt = 1000
    waiting_bytes: PositiveInt = 64 * MIB
    tool_result_chars: PositiveInt = 100_000
    round_result_chars: PositiveInt = 500_000
    rounds: PositiveInt = 100
    hops: PositiveInt = 8
    concurrent_turns: PositiveInt = 2000
    model_retries: NonNegativeInt = 8
    unfinished_replies: PositiveInt = 3

    tool_seconds: PositiveFloat = 300
    client_tool_seconds: PositiveFloat = 300
    background_seconds: PositiveFloat = 3600
    approval_seconds: PositiveFloat = 24 * 3600
    no_progress_seconds: PositiveFloat = 600
    model_silence_seconds: PositiveFloat = 90
    model_stall_seconds: PositiveFloat = 600
    model_backoff_seconds: PositiveFloat = 60
    agent_wait_seconds: PositiveFloat = 600
    dead_peer_seconds: PositiveFloat = 10
    webhook_seconds: PositiveFloat = 24 * 3600
    drain_seconds: NonNegativeFloat = 25
