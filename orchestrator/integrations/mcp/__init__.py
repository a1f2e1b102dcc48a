"""The MCP server behind `sandboxctl mcp`."""
