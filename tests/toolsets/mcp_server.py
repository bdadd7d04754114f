"""A small MCP server: over stdio, or over HTTP if a port is given."""

import os
import sys

from mcp.server import MCPServer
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


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
