"""`url=`, against a team's server."""

import asyncio
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest
from support import Model, bash, binary, output, runs, wait_for, write

import outboard
from outboard import Box

KEY = "a-key-for-the-tests"


class Server:
    def __init__(self, home: Path) -> None:
        self.env = os.environ | {"OUTBOARD_HOME": str(home), "OUTBOARD_API_KEY": KEY}
        self.start("0")

    def start(self, address: str) -> None:
        command = [binary(), "--json", "serve", "--listen", address, "--drain", "1s"]
        self.process = subprocess.Popen(
            command, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.url = json.loads(self.process.stdout.readline())["url"]

    def stop(self) -> None:
        with self.process:
            self.process.terminate()


@pytest.fixture
def server(model: Model, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    server = Server(tmp_path / "server")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    yield server
    server.stop()


async def test_a_member_has_a_box_on_the_server(model: Model, server: Server):
    output(binary(), "user", "add", "member", env=server.env)
    key = json.loads(
        output(binary(), "--json", "token", "create", "--user", "member", env=server.env)
    )
    output(binary(), "--server", server.url, "login", "--with-key", input=key["key"])
    model.on("Go", write("made", "x"), ("box__double", {"n": 21}), "Done.")
    async with Box(url=server.url + "/", permissions={"deny": ["Bash(rm:*)"]}) as box:

        @box.function
        def double(n: int) -> int:
            return 2 * n

        await box.exec("sleep 6020 &")
        result = await box.code("Go")
        assert [it.path for it in result.files] == ["made"] and '"42"' in model.heard()
        fork = await box.fork()
        with pytest.raises(outboard.Denied):
            await fork.exec("rm made")
        wait_for(lambda: runs("sleep 6020", below=server.process.pid))
    assert not runs("sleep 6020")
    async with Box(id=box.id[:8], url=server.url) as box:
        assert await box.read_text("made") == "x"
        await box.rewind(0)
        assert not await box.exists("made")
        await box.delete()
    with pytest.raises(outboard.NotFound):
        await Box(id=box.id, url=server.url).open()


async def test_a_directory_goes_up_and_its_changes_come_back(
    server: Server, project: Path, monkeypatch: pytest.MonkeyPatch
):
    monkeypatch.setenv("OUTBOARD_URL", server.url)
    monkeypatch.setenv("OUTBOARD_API_KEY", KEY)
    async with Box(project / "src", permissions={"deny": ["Bash(rm:*)"]}) as box:
        await box.exec("echo more >> b.txt; test ! -e ../.env", check=True)
        with pytest.raises(outboard.Denied):
            await box.exec("rm b.txt")
    assert box.id[:8] in output(binary(), "sessions")
    async with Box(id=box.id) as box:
        assert (await box.apply()).files == ["src/b.txt"]
    assert (project / "src/b.txt").read_text() == "below\nmore\n"


async def test_a_server_and_a_private_one_leave_each_others_work_alone(
    model: Model, home: Path, caplog: pytest.LogCaptureFixture
):
    model.on("Wait", bash("sleep 6023"), "Done.")
    async with Box() as box:
        turn = asyncio.create_task(box.code("Wait"))
        await asyncio.to_thread(wait_for, lambda: runs("sleep 6023"))
        server = Server(home)
        try:
            # The private server has not used up the first key.
            async with Box(url=server.url, api_key=KEY) as teams, Box(env={"A": "1"}) as other:
                assert (await teams.exec("true")).ok and (await other.exec("true")).ok
        finally:
            server.stop()
        assert not turn.done() and caplog.messages == []
        turn.cancel()


async def test_ports_are_private_and_a_replaced_token_is_fetched_again(server: Server):
    with httpx.Client(base_url=server.url, headers={"x-api-key": KEY}, trust_env=False) as api:
        other = api.post("/v1/outboard/keys", json={}).json()

        def connect(box: Box, key: str) -> dict[str, str]:
            path = f"/v2/sandboxes/{box.id}/connect"
            return api.post(path, json={}, headers={"x-api-key": key}).json()

        async with Box(url=server.url, api_key=KEY) as box:
            before = connect(box, other["key"])
            assert before["trafficAccessToken"]
            assert connect(await box.fork(), KEY)["trafficAccessToken"]
            api.delete(f"/v1/outboard/keys/{other['id']}").raise_for_status()
            wait_for(lambda: connect(box, KEY)["envdAccessToken"] != before["envdAccessToken"])
            assert (await box.exec("true")).ok


async def test_what_the_server_will_not_do_is_refused(server: Server):
    with pytest.raises(outboard.ConfigError, match=r"no effect: .*allowed_hosts"):
        await Box(url=server.url, api_key=KEY, allowed_hosts=["a.test"]).open()
    with pytest.raises(outboard.Unauthorized, match="unknown"):
        await Box(url=server.url, api_key="wrong").open()
    with pytest.raises(outboard.Unauthorized, match="no key"):
        await Box(url=server.url).open()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(outboard.ServerError, match="cannot reach"):
            await Box(url=f"http://127.0.0.1:{deaf.getsockname()[1]}", api_key=KEY).open()


async def test_a_turn_goes_on_through_a_restart(model: Model, server: Server):
    model.on("Go", write("before", ""), bash("echo $$ > /tmp/pid; exec sleep 6021"), "Done.")
    async with Box(url=server.url, api_key=KEY) as box:
        turn = asyncio.create_task(box.code("Go"))
        await asyncio.to_thread(wait_for, lambda: runs("sleep 6021"))
        server.stop()
        server.start(server.url.removeprefix("http://"))
        await asyncio.to_thread(wait_for, lambda: runs("sleep 6021"))
        await box.exec("kill $(cat /tmp/pid)", check=True)
        assert [it.path for it in (await turn).files] == ["before"]


async def test_a_box_renews_its_sandbox_and_wakes_one_that_ran_out(
    server: Server, monkeypatch: pytest.MonkeyPatch
):
    api = httpx.Client(base_url=server.url, headers={"x-api-key": KEY}, trust_env=False)
    with api:
        async with Box(url=server.url, api_key=KEY) as box:
            await box.exec("echo kept > file; sleep 6022 &")
            api.post(f"/sandboxes/{box.id}/timeout", json={"timeout": 0}).raise_for_status()
            wait_for(lambda: not runs("sleep 6022"))
            assert await box.read_text("file") == "kept\n"

        def ends() -> str:
            return api.get(f"/sandboxes/{box.id}").json()["endAt"]

        monkeypatch.setattr("outboard._places.Remote.lease", 1)
        async with box:
            first = ends()
            await asyncio.to_thread(wait_for, lambda: ends() > first)
