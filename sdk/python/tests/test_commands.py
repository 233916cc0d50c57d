"""Commands and files, which need no model."""

import asyncio
import os
import pickle
import random
from datetime import timedelta
from pathlib import Path

import pytest
from support import Model, runs, wait_for

import outboard
from outboard import Box


async def test_a_command_has_its_streams_its_status_and_its_setting():
    async with Box(env={"BOTH": "box", "MINE": "é 🙂 \u2028\x7f: #"}) as box:
        assert await box.ls() == []
        ran = await box.exec("echo out; echo err >&2; exit 3")
        assert (ran.stdout, ran.stderr, ran.exit_code, ran.ok) == ("out\n", "err\n", 3, False)
        ran = await box.exec(
            'printf "%s|" "$BOTH" "$MINE" "$PWD"', env={"BOTH": "call"}, cwd="/tmp"
        )
        assert ran.stdout == "call|é 🙂 \u2028\x7f: #|/tmp|"
        assert (await box.exec(["printf", "%s|", "a b", "$HOME; x"])).stdout == "a b|$HOME; x|"
        assert (await box.exec("cat")).stdout == ""
        data = random.Random(1).randbytes(1_200_000)
        assert (await box.exec("cat", stdin=data)).stdout_bytes == data
        assert (await box.exec("true", stdin=data)).ok
        assert (await box.exec(["no-such-program"])).exit_code == 127
        with pytest.raises(outboard.CommandFailed, match="exit code 1\nwhy") as failed:
            await box.exec("echo why >&2; false", check=True)
        assert failed.value.execution.stderr == "why\n"
        for wrong in ({"command": []}, {"command": "a\0"}, {"command": "ls", "cwd": "nowhere"}):
            with pytest.raises(outboard.InvalidRequest):
                await box.exec(**wrong)


async def test_commands_run_side_by_side_and_can_stay_in_the_background():
    async with Box() as box:
        await box.exec("mkfifo /tmp/pipe; sleep 6001 & echo $! > /tmp/pid")
        read, _ = await asyncio.gather(box.exec("cat /tmp/pipe"), box.exec("echo met > /tmp/pipe"))
        assert read.stdout == "met\n"
        assert (await box.exec("kill -0 $(cat /tmp/pid)")).ok


async def test_listeners_get_whole_characters_while_the_command_runs():
    async with Box() as box:
        pieces = []

        async def hear(text: str) -> None:
            pieces.append(text)
            await box.write("go", "")

        command = r"printf 'a\303'; until [ -e go ]; do sleep 0.02; done; printf '\251'"
        await box.exec(command, on_stdout=hear)
        assert pieces == ["a", "é"]


async def test_code_runs_in_three_languages():
    async with Box() as box:
        await box.write("helper.py", "VALUE = 42")
        python = "\ufeffimport helper\r\nprint(helper.VALUE, input())\r\n"
        assert (await box.execute(python, stdin="in\n")).stdout == "42 in\n"
        assert (
            await box.execute("console.log(`it's ${1 + 1}`)", "JavaScript")
        ).stdout == "it's 2\n"
        assert (await box.execute("x=4\r\necho $((x * 2))\r\n", "shell")).stdout == "8\n"
        assert "ZeroDivisionError" in (await box.execute("1 / 0")).stderr
        assert (await box.execute(f"print(len('{'x' * 200_000}'))")).stdout == "200000\n"
        for language in ("python", "javascript", "shell"):
            assert (await box.execute("", language)).ok
        with pytest.raises(outboard.InvalidRequest, match="python, javascript or shell"):
            await box.execute("puts 1", "ruby")


async def test_a_command_that_is_given_up_is_killed_with_its_children():
    async with Box() as box:
        task = asyncio.create_task(box.exec("sleep 6002 & sleep 6002"))
        await asyncio.to_thread(wait_for, lambda: runs("sleep 6002"))
        task.cancel()
        await asyncio.wait([task])
        wait_for(lambda: not runs("sleep 6002"))
        with pytest.raises(outboard.CommandTimeout) as late:
            await box.exec("sleep 6002", timeout=0.01)
        assert late.value.limit == "timeout" and isinstance(late.value, TimeoutError)
        with pytest.raises(ZeroDivisionError):
            await box.exec("echo; sleep 6002", on_stdout=lambda _: 1 / 0)
        wait_for(lambda: not runs("sleep 6002"))
        assert (await box.exec("echo still")).stdout == "still\n"


async def test_limits_are_typed_and_name_their_key(monkeypatch: pytest.MonkeyPatch):
    async with Box(memory="64m") as box:
        with pytest.raises(outboard.LimitExceeded) as hit:
            await box.execute(
                "import time\nprint('before')\nb = b'x' * (512 << 20)\ntime.sleep(60)"
            )
        assert (hit.value.limit, hit.value.execution.stdout) == ("sandbox.memory", "before\n")
        monkeypatch.setattr("outboard._commands.MAX_OUTPUT_BYTES", 1 << 20)
        with pytest.raises(outboard.LimitExceeded) as hit:
            await box.exec("yes")
        assert (hit.value.limit, len(hit.value.execution.stdout)) == ("output", 1 << 20)
    async with Box(timeout=0.2) as box:
        with pytest.raises(outboard.CommandTimeout) as hit:
            await box.exec("sleep 600")
        assert hit.value.limit == "sandbox.timeout"
    copy = pickle.loads(pickle.dumps(hit.value))
    assert (type(copy), str(copy), copy.limit) == (
        type(hit.value),
        str(hit.value),
        "sandbox.timeout",
    )


async def test_denials_are_typed(model: Model):
    host = f"localhost:{model.server_port}"
    async with Box(
        permissions={"deny": ["Bash(rm:*)", "Read(secret.txt)"]},
        limits={"rate": {"Write": "1/1h"}},
        allowed_hosts=[{"host": host, "methods": ["GET"]}],
    ) as box:
        with pytest.raises(outboard.Denied) as denied:
            await box.exec("touch ran; rm x")
        denial = denied.value.denial
        assert (denial.code, denial.rule) == ("denied_by_rule", "Bash(rm:*)")
        assert not await box.exists("ran")
        await box.write("first.txt", "x")
        await box.exec("touch secret.txt", check=True)
        with pytest.raises(outboard.Denied):
            await box.read_text("secret.txt")
        with pytest.raises(outboard.RateLimited) as limited:
            await box.write("again.txt", "x")
        assert 0 < limited.value.denial.retry_after <= 3600
        assert isinstance(limited.value, outboard.LimitExceeded)
        assert (await box.exec(f"curl -sf http://{host}/")).stdout == "reached"
        with pytest.raises(outboard.Denied) as denied:
            await box.exec(f"curl -sf -X PUT http://{host}/", check=True)
        assert denied.value.denial.code == "network_denied"


async def test_files_go_in_and_out_unchanged(tmp_path: Path):
    async with Box() as box:
        name = "dir/a b&c=d?#%+é.txt"
        await box.write(name, "é\r\n")
        assert await box.read_text(f"/workspace/{name}") == "é\r\n"
        data = random.Random(2).randbytes(2_500_000)
        (tmp_path / "big").write_bytes(data)
        await box.upload(tmp_path / "big")
        await box.download("big", "copy")
        assert Path("copy").read_bytes() == data
        await box.mkdir("dir")
        await box.mkdir("empty/below")
        await box.exec("ln -s big link")
        listed = [(it.name, it.type) for it in await box.ls()]
        kinds = ["file", "directory", "directory", "symlink"]
        assert listed == list(zip(["big", "dir", "empty", "link"], kinds, strict=True))
        await box.remove("dir")
        assert (await box.exists("dir"), await box.exists("big")) == (False, True)

        with pytest.raises(FileNotFoundError):
            await box.download("missing", "copy")
        assert (os.listdir(), Path("copy").read_bytes()) == (["copy"], data)
        with pytest.raises(outboard.InvalidRequest, match="empty"):
            await box.remove("")
        with pytest.raises(outboard.OutboardError):
            await box.mkdir("big")
        with pytest.raises(outboard.Denied):
            await box.write("/usr/x", "")


async def test_a_download_keeps_its_targets_mode_and_links():
    Path("private").touch(0o600)
    Path("link").symlink_to("private")
    async with Box() as box:
        await box.write("file", bytearray(b"new"))
        await box.download("file", "link")
        assert (Path("private").read_text(), Path("private").stat().st_mode & 0o777) == (
            "new",
            0o600,
        )
        assert Path("link").is_symlink()
        for target, error in ((".", outboard.InvalidRequest), ("no/file", outboard.NotFound)):
            with pytest.raises(error):
                await box.download("file", target)


async def test_a_wrong_argument_is_refused_and_changes_nothing():
    async with Box() as box:
        await box.write("file", "kept")
        wrong = [box.write("file", None), box.exec("cat", stdin=5), box.exec("ls", env={"A": 1})]
        for call in wrong:
            with pytest.raises(TypeError, match="must be str"):
                await call
        for path in ("~/file", "caf\udce9"):
            with pytest.raises(outboard.InvalidRequest):
                await box.write(path, "")
        assert (await box.exec("ls; cat file", timeout=timedelta(minutes=1))).stdout == "file\nkept"


async def test_without_a_model_only_the_agent_is_missing():
    async with Box() as box:
        await box.exec("sleep 6003 &")
        with pytest.raises(outboard.AgentFailed, match="ANTHROPIC_API_KEY"):
            await box.code("Hello")
        with pytest.raises(outboard.Denied, match="no desktop"):
            await box.screenshot()
        wait_for(lambda: runs("sleep 6003"))
