"""An MCP server that misbehaves on request, which no SDK would let it do."""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def holding(name: str, kind: str) -> Json:
    return {"type": "object", "required": [name], "properties": {name: {"type": kind}}}


TOOLS = [
    {
        "name": "act",
        "inputSchema": holding("way" if "STRICTER" in os.environ else "how", "string"),
        "outputSchema": holding("calls", "integer"),
    },
    {"name": "look", "inputSchema": holding("at", "string"), "annotations": {"readOnlyHint": True}},
]


def text(words: str, *, failed: bool = False) -> Json:
    return {"content": [{"type": "text", "text": words}], "isError": failed}


def look(at: str) -> Json:
    try:
        if at.startswith("/"):
            return text(Path(at).read_text())
        request = urllib.request.Request(at, headers={"X-Given": os.environ["GIVEN"]})
        with urllib.request.urlopen(request) as response:
            return text(response.read().decode())
    except OSError as error:
        return text(str(error), failed=True)


def act(how: str, calls: int) -> Json | None:
    match how:
        case "hang":
            time.sleep(600)
        case "die":
            sys.exit("last words")
        case "garbage":
            print("\x00 this is not JSON", flush=True)
            return None
        case "shapeless":
            return {"content": 7}
        case "huge":
            return text("x" * (17 << 20))
        case "mistyped":
            return {"content": [], "structuredContent": {"calls": "many"}}
        case "refuse":
            return text("It will not.", failed=True)
    return {"content": [], "structuredContent": {"calls": calls}}


def main() -> None:
    calls = 0
    for line in sys.stdin:
        message = json.loads(line)
        params = message.get("params", {})
        result: Json | None = {}
        match message.get("method"), params.get("name"):
            case "initialize", _:
                result = {
                    "protocolVersion": "2025-03-26",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "unruly", "version": "1"},
                }
            case "tools/list", _ if "cursor" in params:
                result = {"tools": TOOLS[1:]}
            case "tools/list", _:
                result = {"tools": TOOLS[:1], "nextCursor": "more"}
            case "tools/call", "look":
                result = look(params["arguments"]["at"])
            case "tools/call", _:
                calls += 1
                result = act(params["arguments"]["how"], calls)
        if "id" in message and "method" in message and result is not None:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


main()
