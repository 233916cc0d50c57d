"""The official SDK as a client of `outboard mcp`. The argument is its mode, or `stubs`."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import TextContent


async def say(client: Client, tool: str, **arguments: Any) -> str:
    first = (await client.call_tool(tool, arguments)).content[0]
    assert isinstance(first, TextContent)
    return first.text


async def work(client: Client) -> None:
    tools = {tool.name for tool in (await client.list_tools()).tools}
    assert {"Bash", "Read", "Edit", "Grep"} <= tools and "Agent" not in tools, tools
    await say(client, "Edit", file_path="a.txt", old_string="old", new_string="new")
    answers = await asyncio.gather(*(say(client, "Bash", command=f"echo {n}") for n in range(5)))
    assert answers == ["0", "1", "2", "3", "4"], answers
    assert await say(client, "Bash", command="cat a.txt; echo $OUTBOARD_HOME") == "new"
    await say(client, "Bash", command="echo kept > /mnt/memory/user/note.md")
    assert "kept" in await say(client, "Read", file_path="/mnt/memory/user/note.md")
    code = "print(len((await Glob(pattern='*.txt')).splitlines()), await Bash(command='cat a.txt'))"
    assert (await say(client, "code_execution", code=code)).strip() == "1 new"
    denied = await client.call_tool("Bash", {"command": "rm a.txt"})
    assert denied.is_error and denied.structured_content["denial"]["code"] == "denied_by_rule"


async def save_stubs(client: Client) -> None:
    paths = (await say(client, "Glob", pattern="/mnt/functions/**/*.pyi")).splitlines()
    assert len(paths) > 30, paths
    Path("stubs").mkdir()
    for number, path in enumerate(paths):
        numbered = (await say(client, "Read", file_path=path)).splitlines()
        lines = [line.partition("\t")[2] + "\n" for line in numbered]
        Path(f"stubs/stub{number}.pyi").write_text("".join(lines))


async def main(job: str) -> None:
    server = StdioServerParameters(
        command=os.environ["OUTBOARD"], args=["mcp"], env=dict(os.environ)
    )
    async with Client(server, mode="auto" if job == "auto" else "legacy") as client:
        await (save_stubs if job == "stubs" else work)(client)


asyncio.run(main(sys.argv[1]))
