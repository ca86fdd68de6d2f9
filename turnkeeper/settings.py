"""turnkeeper.toml, which both services read."""

import tomllib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from turnkeeper.errors import SetupError
from turnkeeper.limits import Limits, Seconds

DEFAULT_AGENT = "default"
DEFAULT_FILE = Path("turnkeeper.toml")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Agent(Table):
    description: str = ""
    model: str = "claude-sonnet-5-6"
    system: str = ""
    max_tokens: PositiveInt = 32_000
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    thinking_display: Literal["summarized", "omitted"] | None = None
    when_busy: Literal["queue", "steer", "reject"] = "queue"
    allow_auto: bool = False
    tools: list[str] = []
    mcp_servers: list[str] = []
    delegates: list[str] = []


class McpServer(Table):
    """Over an entry of the same name in mcp_servers_file, only the keys given here change."""

    # Empty means stdio with a command, and streamable HTTP with a url.
    type: Literal["", "stdio", "http", "streamable-http", "sse"] = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False
    # The tools to offer, by the server's names for them. None offers all.
    tools: list[str] | None = None
    approval: Literal["unless_read_only", "always", "never"] = "unless_read_only"
    auto_approve: list[str] = []
    trust_idempotent: bool = False
    timeout: Seconds | None = None
    connect_timeout: Seconds = 30


class Route(Table):
    url: str
    secret_env: str


class Settings(Table):
    agents: dict[str, Agent] = {}
    mcp_servers: dict[str, McpServer] = {}
    mcp_servers_file: str = ""
    routes: dict[str, Route] = {}
    limits: Limits = Limits()
    # Tools are imported from here, and relative paths start here.
    _folder: Path = Path()

    @property
    def folder(self) -> Path:
        return self._folder

    @model_validator(mode="after")
    def _check_delegates(self) -> Self:
        self.agents.setdefault(DEFAULT_AGENT, Agent())
        for name, agent in self.agents.items():
            for delegate in agent.delegates:
                if delegate not in self.agents:
                    raise ValueError(f"agents.{name}.delegates names no agent: {delegate!r}")
        return self


def load_settings(path: Path | None) -> Settings:
    """Read the named file, or else turnkeeper.toml in the working folder if there is one."""
    if path is None:
        if not DEFAULT_FILE.exists():
            return Settings()
        path = DEFAULT_FILE
    try:
        settings = Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8, as TOML requires: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise SetupError(f"{path}: {describe(error)}") from None
    settings._folder = path.resolve().parent
    return settings


def describe(error: ValidationError) -> str:
    """Each faulty key and its fault, on one line and without the values."""
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        words = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        words = words.removeprefix("Value error, ")
        faults.append(f"{key}: {words}" if key else words)
    return "; ".join(faults)
