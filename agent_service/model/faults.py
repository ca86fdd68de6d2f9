"""Sorts the ways in which a model request fails by what can be done about them."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Cause(StrEnum):
    # Worth another try.
    UNAVAILABLE = "unavailable"
    RATE_LIMIT = "rate_limit"
    CONNECTION = "connection"
    STALL = "stall"
    # For the operator to mend.
    CREDENTIALS = "credentials"
    PERMISSION = "permission"
    SPENDING = "spending"
    MODEL = "model"
    SYSTEM_PROMPT = "system_prompt"
    TOOLS = "tools"
    OTHER = "other"
    # Cured by showing the model something else.
    OVERFLOW = "overflow"
    SIGNATURE = "signature"
    INVALID = "invalid_request"


PASSING = frozenset({Cause.UNAVAILABLE, Cause.RATE_LIMIT, Cause.CONNECTION, Cause.STALL})


@dataclass(frozen=True, slots=True)
class Fault:
    cause: Cause
    # As the API put it, so it may quote content: keep it out of logs and traces.
    words: str
    retry_after: float = 0.0
    # 0 unless the API itself reported the fault.
    http_status: int = 0


# An error inside a 200 stream has only its type to go by.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}
_CAUSE_OF_STATUS = {
    401: Cause.CREDENTIALS,
    402: Cause.SPENDING,
    403: Cause.PERMISSION,
    404: Cause.MODEL,
    408: Cause.UNAVAILABLE,
    409: Cause.UNAVAILABLE,
    413: Cause.OVERFLOW,
    429: Cause.RATE_LIMIT,
}
# The API has no codes for these kinds of 400. The first match counts.
_CAUSE_OF_WORDS = [
    (re.compile(pattern, re.IGNORECASE), cause)
    for pattern, cause in [
        (r"^system\b", Cause.SYSTEM_PROMPT),
        (r"^(tools|tool_choice)\b", Cause.TOOLS),
        (r"^\W?(model|max_tokens|thinking|output_config)\b", Cause.MODEL),
        (r"reached your specified|credit balance", Cause.SPENDING),
        (r"data retention|model does not support|not supported (for|on) this model", Cause.MODEL),
        (r"organization has been disabled", Cause.PERMISSION),
        (r"prompt is too long|context (limit|size|window|length)", Cause.OVERFLOW),
        (r"signature|different conversation|thinking`? blocks?", Cause.SIGNATURE),
    ]
]
_MAX_WORDS = 600


def api_fault(status: int, body: Any, retry_after: float = 0.0) -> Fault:
    """The fault that an error response, or an error event (status 200), stands for."""
    error = body.get("error") if isinstance(body, dict) else None
    if not isinstance(error, dict):
        error = {"message": body}
    kind = str(error.get("type") or "")
    message = str(error.get("message") or "no reason given")[:_MAX_WORDS]
    message = message.encode(errors="replace").decode()
    details = error.get("details")
    code = str(details.get("error_code")) if isinstance(details, dict) else ""
    http_status, label = status, f"HTTP {status}"
    if status == 200:
        status, label = _STATUS_OF_TYPE.get(kind, 500), "in mid-reply"
    if kind.isidentifier():
        label += f", {kind[:60]}"
    return Fault(_cause(status, code, message), f"{message} ({label})", retry_after, http_status)


def _cause(status: int, code: str, message: str) -> Cause:
    if code.endswith("spend_limit_reached"):
        return Cause.SPENDING
    if code == "request_json_values_limit_exceeded":
        return Cause.OVERFLOW
    if status >= 500:
        return Cause.UNAVAILABLE
    if status in (400, 422):
        matches = (cause for pattern, cause in _CAUSE_OF_WORDS if pattern.search(message))
        return next(matches, Cause.INVALID)
    return _CAUSE_OF_STATUS.get(status, Cause.OTHER)
