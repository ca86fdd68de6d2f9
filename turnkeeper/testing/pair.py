"""Both services, as processes, on a simulated model."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from turnkeeper.testing.model import SimulatedModel
from turnkeeper.testing.service import Flags, Service


class Pair:
    """Use it as a context manager, and connect to its `address`.

    `config` is the path of a turnkeeper.toml, or its text. Text is written to `folder`, beside
    `files` (name to text), so tools can be imported from there. A `model` that is passed in is
    the caller's to start and stop.
    """

    def __init__(
        self,
        model: SimulatedModel | None = None,
        *,
        config: Path | str = "",
        files: Mapping[str, str] | None = None,
        store: Path | str | None = None,
        env: Mapping[str, str] | None = None,
        session_flags: Flags = (),
        agent_flags: Flags = (),
    ) -> None:
        self._owned = owned = ExitStack()
        self.model = model or owned.enter_context(SimulatedModel())
        if not self.model.url:
            raise RuntimeError("start the model before making a Pair on it")
        self.folder = Path(owned.enter_context(tempfile.TemporaryDirectory(prefix="turnkeeper-")))
        for name, text in (files or {}).items():
            (self.folder / name).write_text(text, encoding="utf-8")
        self.config = config if isinstance(config, Path) else self.folder / "turnkeeper.toml"
        if isinstance(config, str):
            self.config.write_text(config, encoding="utf-8")
        self.store = store or self.folder / "turnkeeper.db"
        key = {"ANTHROPIC_API_KEY": self.model.api_key} if self.model.api_key else {}
        self.agent = Service.agent(
            self.model.url, config=self.config, flags=agent_flags, env={**key, **(env or {})}
        )
        owned.callback(self.agent.close)
        self.session = Service.session(
            self.agent.address, self.store, config=self.config, flags=session_flags, env=env
        )
        owned.callback(self.session.close)

    @property
    def address(self) -> str:
        return self.session.address

    @property
    def log(self) -> str:
        return f"--- session service\n{self.session.log}--- agent service\n{self.agent.log}"

    def start(self) -> Self:
        """Start whichever services are not running, and thaw the others."""
        # The agent service first, or the first turn would begin with a Retrying event.
        for service in (self.agent, self.session):
            if service.running:
                service.thaw()
            else:
                service.start(wait=False)
            service.wait_ready()
        return self

    def restart(self) -> None:
        """Kill both services, and start them on the same ports and store."""
        self.session.kill()
        self.agent.kill()
        self.start()

    def close(self) -> None:
        self._owned.close()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()
