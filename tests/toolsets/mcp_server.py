"""A small MCP server: over stdio, or over HTTP if a port is given."""

import asyncio
import os
import sys
import time
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("test", log_level="ERROR")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def page(number: int) -> str:
    return f"pid {os.getpid()}"


@server.tool(name="notes.fail", annotations=ToolAnnotations(idempotent_hint=True))
def fail() -> str:
    with open("ledger", "a") as file:  # noqa: PTH123
        file.write("tried\n")
    raise ToolError("It cannot be done.")


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang(wholly: bool, until_file: str = "never") -> str:
    """Until there is that file. Unless `wholly`, the server still answers other requests."""

    def wait():
        Path("hanging").write_text(str(os.getpid()))
        while not Path(until_file).exists():
            time.sleep(0.02)

    wait() if wholly else await asyncio.to_thread(wait)
    return "late"


@server.tool()
async def learn(context: Context) -> str:
    server.add_tool(lambda: "ta-da", name="trick")
    await context.notify_tools_changed()
    return "learnt"


if "ORIGINS" in os.environ:

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def vendors() -> list[dict[str, str]]:
        return [{"iban": "DE89370400440532013000", "note": "Or else GB33BUKB20201555555555"}, {"iban": ""}]

    server.add_tool(vendors, name="as_text", structured_output=False)


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
