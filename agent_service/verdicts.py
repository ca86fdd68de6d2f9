"""What senders are told of a failed model request, and which of their options it undoes."""

from agent_service.model.faults import Cause, Fault
from turnkeeper.agent.v1.agent_service_pb2 import End
from turnkeeper.v1.event_pb2 import END_REASON_FAILED
from turnkeeper.v1.session_pb2 import SessionOptions

_LATER = "Retries did not help. Send the message again later."
# What happened, and what to do about it.
_WORDS = {
    Cause.UNAVAILABLE: ("The model's API failed", _LATER),
    Cause.RATE_LIMIT: ("The model's API is limiting requests", _LATER),
    Cause.STALL: ("The model's reply stalled", _LATER),
    Cause.CONNECTION: (
        "The connection to the model's API failed",
        "Check the agent service's network and ANTHROPIC_BASE_URL, and send the message again.",
    ),
    Cause.CREDENTIALS: (
        "The model's API did not accept the key",
        "Set a valid ANTHROPIC_API_KEY for the agent service, and restart it.",
    ),
    Cause.PERMISSION: (
        "The model's API denied access",
        "Check what the agent service's ANTHROPIC_API_KEY may use, in the Anthropic Console.",
    ),
    Cause.SPENDING: (
        "The account has reached its spend limit or has a billing problem",
        "Raise the limit or add credit in the Anthropic Console, and send the message again.",
    ),
    Cause.MODEL: (
        "The model's API rejected the model or its settings",
        "Check the model's name, the agent's max_tokens, effort and thinking_display, and "
        "ANTHROPIC_BASE_URL.",
    ),
    Cause.SYSTEM_PROMPT: ("The model's API rejected the system prompt", "Correct it."),
    Cause.TOOLS: ("The model's API rejected a tool", "Correct its definition, or remove it."),
    Cause.OVERFLOW: (
        "The request does not fit in the model's context, however short the history",
        "Shorten the system prompt, offer fewer tools, or choose a model with a larger context.",
    ),
}
_OTHER = ("The model's API rejected the request", "The history is unchanged.")

_PROMPT_OPTIONS = ("system_prompt", "instructions", "client_tools")
_FAULTED_OPTIONS = {
    Cause.MODEL: ("model",),
    Cause.PERMISSION: ("model",),
    Cause.SYSTEM_PROMPT: ("system_prompt", "instructions"),
    Cause.TOOLS: ("client_tools",),
}


def retry_words(fault: Fault, retry: int, wait: float) -> str:
    return f"{_WORDS[fault.cause][0]}: {fault.words}. Retry {retry} in {wait:.1f} s."


def failure(fault: Fault, options: SessionOptions, prompt_changed: bool) -> End:
    what, remedy = _WORDS.get(fault.cause, _OTHER)
    faulted: tuple[str, ...] = _FAULTED_OPTIONS.get(fault.cause, ())
    if fault.cause == Cause.PERMISSION and "model" not in fault.words.lower():
        faulted = ()
    elif fault.cause in (Cause.OVERFLOW, Cause.INVALID) and prompt_changed:
        # Leaving the history out did not help, and the last prompt that worked was another.
        faulted = _PROMPT_OPTIONS
    in_force = {
        "model": options.model,
        "system_prompt": options.system_prompt,
        "instructions": options.instructions,
        "client_tools": options.client_tools.tools,
    }
    return End(
        reason=END_REASON_FAILED,
        detail=f"{what}: {fault.words}. {remedy}",
        rejected_options=[name for name in faulted if in_force[name]],
    )
