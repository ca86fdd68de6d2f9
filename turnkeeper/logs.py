"""Log lines for a terminal or as JSON, without keys or what users and models wrote."""

import json
import logging
import traceback
from datetime import UTC, datetime

_IDS = ("session", "turn", "trace")
_OURS = ("turnkeeper", "turnkeeper_cli", "session_service", "agent_service")
# These quote the requests, replies and files that they handle. "client" is part of mcp.
_QUOTING_LIBRARIES = frozenset(
    {"aiohttp", "anthropic", "asyncio", "asyncpg", "chardet", "client", "concurrent"}
    | {"grpc", "httpcore2", "httpx2", "mcp", "PIL", "py", "pypdf"}
)
_REPEAT_SECONDS = 60


def configure_logs(
    service: str, level: str = "info", form: str = "text", unredacted: bool = False
) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(service, form == "json", unredacted))
    handler.addFilter(_Gate(logging.getLevelNamesMapping()[level.upper()], unredacted))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _OURS:
        logging.getLogger(name).setLevel(logging.DEBUG if level == "debug" else logging.INFO)


def printable(text: str) -> str:
    """The text on one line, with whatever a terminal would act on spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


class _Gate(logging.Filter):
    """Applies the level, and lets each of a library's complaints through once a minute."""

    def __init__(self, level: int, unredacted: bool) -> None:
        self._level = level
        self._unredacted = unredacted
        self._last_shown: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < self._level:
            return hasattr(record, "always")
        package = _package(record)
        if self._unredacted or package not in (*_QUOTING_LIBRARIES, "opentelemetry"):
            return True
        if record.levelno < logging.WARNING:
            return False
        if record.exc_info and package in ("asyncio", "grpc"):
            return True  # One line of theirs reports every uncaught exception of ours.
        place = (record.pathname, record.lineno)
        if record.created - self._last_shown.get(place, 0) < _REPEAT_SECONDS:
            return False
        self._last_shown[place] = record.created
        return True


class _Formatter(logging.Formatter):
    def __init__(self, service: str, as_json: bool, unredacted: bool) -> None:
        self._service = service
        self._as_json = as_json
        self._unredacted = unredacted

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        when = when.replace("+00:00", "Z")
        message = self._message(record)
        ids = {name: str(value) for name in _IDS if (value := getattr(record, name, None))}
        error = record.exc_info[1] if record.exc_info else None
        stack = self._stack(error) if error else []
        if self._as_json:
            line = {"time": when, "level": record.levelname.lower(), "service": self._service}
            line |= {"logger": record.name, "message": message, **ids}
            return json.dumps(line | ({"exception": "\n".join(stack)} if stack else {}))
        source = "" if _package(record) in _OURS else f"{record.name}: "
        head = f"{when} {record.levelname:<7} {self._service}: {source}{message}"
        head += "".join(f" {name}={json.dumps(ids[name], ensure_ascii=False)}" for name in ids)
        return "\n    ".join(map(printable, [head, *stack]))

    def _message(self, record: logging.LogRecord) -> str:
        if self._unredacted or _package(record) not in _QUOTING_LIBRARIES:
            return record.getMessage()
        place = f"{record.filename}:{record.lineno}"
        return f"a problem at {place} (--log-unredacted shows its text)"

    def _stack(self, error: BaseException) -> list[str]:
        if self._unredacted:
            return "".join(traceback.format_exception(error)).splitlines()
        return _stack_without_text(error, set())


def _package(record: logging.LogRecord) -> str:
    return record.name.partition(".")[0]


def _stack_without_text(error: BaseException, seen: set[int]) -> list[str]:
    """Where an exception and its causes were raised. Their texts may quote anything."""
    seen.add(id(error))
    lines = [type(error).__qualname__]
    for frame, number in traceback.walk_tb(error.__traceback__):
        lines.append(f"  at {frame.f_code.co_filename}:{number} in {frame.f_code.co_name}")
    causes = [error.__cause__ or (None if error.__suppress_context__ else error.__context__)]
    if isinstance(error, BaseExceptionGroup):
        causes += error.exceptions
    for cause in causes:
        if cause is not None and id(cause) not in seen:
            first, *rest = _stack_without_text(cause, seen)
            lines += [f"caused by {first}", *rest]
    return lines
