"""Runs the code blocks of a page of docs as a reader would, against a test's own server."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DEFAULT_SERVER = "127.0.0.1:7451"


@dataclass(frozen=True)
class Snippet:
    heading: str
    language: str
    code: str

    def run(self, server, folder, **env):
        """Run a `python` or `sh` block in `folder`, and return what it printed."""
        code = self.code.replace("Client()", f'Client("{DEFAULT_SERVER}")')
        code = code.replace(DEFAULT_SERVER, server)
        command = {"python": [sys.executable], "sh": ["bash", "-e", "-o", "pipefail"]}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [*command[self.language], "-c", code],
            cwd=folder,
            env=os.environ | {"PATH": path, "TURNKEEPER_SERVER": server} | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        return done.stdout


def snippets(page, language):
    """The blocks in a language, in order. `page` is such as "docs/tools.md" or "README.md"."""
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    found, heading = [], ""
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type == "fence" and token.info == language:
            found.append(Snippet(heading, language, token.content))
    assert found, f"{page} has no {language} block"
    return found


def snippet(page, language, heading):
    """The one block under a heading."""
    [found] = [each for each in snippets(page, language) if each.heading == heading]
    return found
