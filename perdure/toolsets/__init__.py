"""The built-in sets of tools, and tools from MCP servers."""
