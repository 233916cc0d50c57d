"""Has Outboard do one job by a script and by direct calls, and prints what the model was sent.

One loopback server plays both the shop and the model. That model follows a fixed plan and makes no
mistake, and it works out its answer from nothing but the results that Outboard sends it.

    python3 compare.py [PATH_OF_OUTBOARD]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TASK = "Which gold customers have open orders over three days late, and for how many cents?"
TOKEN = "shop-token-for-this-example"

Call = tuple[str, dict[str, Any]]
# Yields each turn's calls, is sent their results, and returns the answer.
Plan = Generator[list[Call], list[str], str]


def make_shop() -> dict[str, Any]:
    dice = random.Random(1)
    orders = [
        {
            "id": number,
            "customer": dice.randrange(60),
            "status": dice.choice(["open", "open", "closed"]),
            "cents": dice.randrange(500, 50_000),
        }
        for number in range(200)
    ]
    pages: dict[str, Any] = {"/orders": orders}
    for number in range(200):
        carrier, late = dice.choice(["post", "courier"]), dice.choice([0, 0, 0, 1, 2, 5, 9])
        pages[f"/shipments/{number}"] = {"order": number, "carrier": carrier, "days_late": late}
    for number in range(60):
        name, tier = f"Customer-{number}", dice.choice(["gold", "plain", "plain"])
        pages[f"/customers/{number}"] = {"id": number, "name": name, "tier": tier}
    return pages


def by_script() -> Plan:
    [paths] = yield [("Glob", {"pattern": "/mnt/functions/shop/*.pyi"})]
    yield [("Read", {"file_path": path}) for path in paths.splitlines()]
    [printed] = yield [("code_execution", {"code": (HERE / "late.py").read_text()})]
    return printed


def by_direct_calls(most_in_a_turn: int) -> Plan:
    def fetch(tool: str, ids: list[int]) -> Generator[list[Call], list[str], list[Any]]:
        results: list[str] = []
        for start in range(0, len(ids), most_in_a_turn):
            results += yield [(tool, {"id": id}) for id in ids[start : start + most_in_a_turn]]
        return [json.loads(result) for result in results]

    [listed] = yield [("shop__orders", {})]
    orders = [order for order in json.loads(listed) if order["status"] == "open"]
    shipments = yield from fetch("shop__shipment", [order["id"] for order in orders])
    owed: dict[int, int] = {}
    for order, shipment in zip(orders, shipments, strict=True):
        if shipment["days_late"] > 3:
            owed[order["customer"]] = owed.get(order["customer"], 0) + order["cents"]
    customers = yield from fetch("shop__customer", sorted(owed))
    return "\n".join(f"{it['name']} {owed[it['id']]}" for it in customers if it["tier"] == "gold")


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plan: Plan) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.plan, self.shop = plan, make_shop()
        self.awaited: list[str] = []
        self.request_sizes: list[int] = []
        self.shop_calls: list[str] = []

    def next_turn(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        results = {it["tool_call_id"]: it["content"] for it in messages if it["role"] == "tool"}
        answered = [results[id] for id in self.awaited]
        try:
            calls = self.plan.send(answered) if answered else next(self.plan)
        except StopIteration as end:
            return {"delta": {"content": end.value}, "finish_reason": "stop"}
        self.awaited = [f"call_{len(results) + index}" for index in range(len(calls))]
        made = [
            {"index": index, "id": id, "function": {"name": name, "arguments": json.dumps(given)}}
            for index, (id, (name, given)) in enumerate(zip(self.awaited, calls, strict=True))
        ]
        return {"delta": {"tool_calls": made}, "finish_reason": "tool_calls"}


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        if self.path not in self.server.shop or self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_error(404)
        self.server.shop_calls.append(self.path)
        self.reply("application/json", json.dumps(self.server.shop[self.path]))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/chat/completions":
            return self.send_error(404)
        self.server.request_sizes.append(len(body))
        chunk = json.dumps({"choices": [self.server.next_turn(json.loads(body)["messages"])]})
        self.reply("text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n")

    def reply(self, kind: str, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def run(outboard: str, label: str, plan: Plan, code_mode: bool) -> str:
    with Server(plan) as server, tempfile.TemporaryDirectory() as scratch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, home, project = (
            f"http://127.0.0.1:{server.server_port}",
            Path(scratch, "home"),
            Path(scratch, "project"),
        )
        home.mkdir()
        project.mkdir()
        config = (HERE / "outboard.yaml").read_text() + f"code_mode: {code_mode}\n"
        (home / "outboard.yaml").write_text(config)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "OUTBOARD_HOME": str(home),
            "OPENAI_BASE_URL": f"{url}/v1",
            "OUTBOARD_CONTEXT_TOKENS": "200000",
            "SHOP_URL": url,
            "SHOP_TOKEN": TOKEN,
        }
        command = [outboard, "-C", str(project), "run", "--model", "openai/fixed-plan", TASK]
        ran = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        server.shutdown()
    if ran.returncode != 0:
        sys.exit(ran.stderr)
    sizes, calls = server.request_sizes, len(server.shop_calls)
    print(f"{label:<28}{calls:>7}{len(sizes):>7}{sizes[-1]:>14,}{sum(sizes):>14,}")
    return ran.stdout.strip()


def main() -> None:
    outboard = sys.argv[1] if len(sys.argv) > 1 else "outboard"
    print(f"{'':<28}{'calls':>7}{'turns':>7}{'last request':>14}{'all requests':>14}  (bytes)")
    answers = {
        run(outboard, "one script", by_script(), code_mode=True),
        run(outboard, "direct, all at once", by_direct_calls(200), code_mode=False),
        run(outboard, "direct, 10 calls a turn", by_direct_calls(10), code_mode=False),
        run(outboard, "direct, 1 call a turn", by_direct_calls(1), code_mode=False),
    }
    if len(answers) != 1:
        sys.exit(f"The answers differ: {answers}")
    print(f"\nEach way gave the same answer:\n{answers.pop()}")


main()
