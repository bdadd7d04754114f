"""Commands cannot write outside the run's clone. This tool can, and only to the run's own branch."""

import re
import subprocess
from pathlib import Path

from perdure import ToolContext, ToolError, tool

PROJECT = Path(__file__).with_name("project")


@tool(effect="idempotent")
def publish_branch(context: ToolContext) -> dict[str, str]:
    """Put your commits on this issue's branch in the project's repository, where people review them."""
    branch = re.split(r"[+.@]", context.run_id)[0]
    fetch = ["git", "fetch", "--no-tags", str(context.workspace), f"HEAD:refs/heads/{branch}"]
    if (done := subprocess.run(fetch, cwd=PROJECT, capture_output=True, text=True)).returncode:
        raise ToolError(done.stderr)
    return {"branch": branch}
