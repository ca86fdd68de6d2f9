"""The model chooses among fixed jobs. It never writes a command line."""

import os
from pathlib import Path
from typing import Literal

from turnkeeper import ToolOutput, tool
from turnkeeper.tools import run_command

HERE = Path(__file__).parent


@tool(background=True, timeout=1800)
async def run_job(job: Literal["package", "watch"]) -> ToolOutput:
    """Run a build job.

    Args:
        job: "package" makes an archive. "watch" runs until the session is stopped.
    """
    env = {"BUILD_DIR": os.environ.get("BUILD_DIR", str(HERE / "dist"))}
    result = await run_command("sh", "jobs.sh", job, cwd=HERE, env=env)
    text = f"{job} exited with status {result.status}: {result.output}"
    return ToolOutput(text=text, is_error=result.status != 0)
