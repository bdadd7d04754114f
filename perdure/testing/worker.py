"""A worker that kills itself at a chosen moment of a tool: python -m perdure.testing.worker TOOL MOMENT [ARGUMENTS]"""

import os
import signal
import sys
from typing import Any

from perdure.cli import main
from perdure.protocol.values import Json
from perdure.tools.tool import Function, Tool, ToolContext


def arm(name: str, moment: str) -> None:
    invoke = Tool.invoke

    async def deadly(tool: Tool, function: Function, context: ToolContext, arguments: Json) -> Any:
        is_target = tool.name == name and function is tool.function
        try:
            if is_target and moment == "before":
                os.kill(os.getpid(), signal.SIGKILL)
            return await invoke(tool, function, context, arguments)
        finally:
            if is_target:
                os.kill(os.getpid(), signal.SIGKILL)

    Tool.invoke = deadly  # type: ignore[assignment,method-assign]


if __name__ == "__main__":
    arm(*sys.argv[1:3])
    main(["worker", *sys.argv[3:]])
