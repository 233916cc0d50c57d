//! Sources of functions: MCP servers and HTTP endpoints.
