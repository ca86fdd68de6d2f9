"""The `[limits]` table of turnkeeper.toml."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

MIB = 1024 * 1024
# About 31 years. TOML can write inf, but no timestamp or deadline can hold it.
MOST_SECONDS = 10**9

Seconds = Annotated[float, Field(gt=0, le=MOST_SECONDS)]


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

    tool_seconds: Seconds = 300
    client_tool_seconds: Seconds = 300
    background_seconds: Seconds = 3600
    approval_seconds: Seconds = 24 * 3600
    no_progress_seconds: Seconds = 600
    model_silence_seconds: Seconds = 90
    model_stall_seconds: Seconds = 540
    model_backoff_seconds: Seconds = 60
    agent_wait_seconds: Seconds = 600
    dead_peer_seconds: Seconds = 10
    webhook_seconds: Seconds = 24 * 3600
    drain_seconds: Annotated[float, Field(ge=0, le=MOST_SECONDS)] = 25
