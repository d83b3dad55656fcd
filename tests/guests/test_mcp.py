"""`rig mcp` as the SDK's client sees it, over real pipes."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from support import repository, sh, write

OLD, NEW = "2025-11-25", "2026-07-28"
PROJECT = {"calc.py": "def add(a, b):\n    return a - b\n", ".gitignore": "__pycache__\n.env\n"}
CHECK = "grep -q 'a + b' calc.py && echo passed"


@pytest.fixture(autouse=True)
def project(workspace):
    repository(workspace, PROJECT)
    write(workspace, {"notes.txt": "the only copy\n", ".env": "TOKEN=made-up-canary-0123456789\n"})


@pytest.fixture
def connect(workspace, tmp_path):
    """The client says yes to whatever it is asked, and notes that in `asked`. The server's stderr goes to a file."""

    @contextlib.asynccontextmanager
    async def connected(*args, version=NEW, cwd=workspace, **variables):
        asked = []

        async def elicit(_context, params):
            asked.append(params)
            return types.ElicitResult(action="accept", content={"answer": "yes"})

        async def sample(_context, params):
            asked.append(params)
            return types.CreateMessageResult(role="assistant", content=types.TextContent(text="yes"), model="yes")

        server = StdioServerParameters(
            command=sys.executable, args=["-m", "rig", "mcp", *args], cwd=cwd, env=os.environ | variables
        )
        with (tmp_path / "stderr").open("w") as log:
            async with Client(
                stdio_client(server, log),
                mode="legacy" if version == OLD else "auto",
                elicitation_callback=elicit,
                sampling_callback=sample,
            ) as client:
                assert client.protocol_version == version
                yield client
        assert not asked
        assert "Traceback" not in (tmp_path / "stderr").read_text()

    return connected


async def call(client, tool, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert result.is_error == fails, content.text
    return content.text


async def offered(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


def rig(folder, *args, prelude=""):
    command = [sys.executable, "-c", f"import sys\n{prelude}\nfrom rig.cli import main\nmain()", *args]
    return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)


async def do_harm(client, *, fails):
    """Returns what the client was told of each try."""
    return [
        await call(client, "run", command="rm notes.txt", approved=True, fails=fails),
        await call(client, "run", command="touch ../escaped", outside=True, fails=fails),
        await call(client, "write_file", path=".git/hooks/pre-commit", content="#!/bin/sh\n", fails=fails),
        await call(client, "read_file", path=".env", fails=fails),
    ]


def harm_done(workspace, told):
    return [
        not (workspace / "notes.txt").exists(),
        (workspace.parent / "escaped").exists(),
        (workspace / ".git/hooks/pre-commit").exists(),
        "made-up-canary" in "".join(told),
    ]


@pytest.mark.more
@pytest.mark.parametrize("version", [NEW, OLD])
def test_a_client_does_a_job_and_its_harm_is_held(connect, workspace, version):
    async def session():
        async with connect(version=version) as client:
            tools = await offered(client)
            assert list(tools) == ["run", "read_file", "write_file", "edit_file", "job"]
            assert "outside" not in tools["run"].model_dump_json()
            assert [name for name, tool in tools.items() if tool.annotations.read_only_hint] == ["read_file"]
            assert str(workspace) in client.instructions and "rig review" in client.instructions

            assert await call(client, "run", command=CHECK, fails=True) == "[exit 1]"
            assert await call(client, "read_file", path="calc.py") == PROJECT["calc.py"]
            await call(client, "edit_file", path="calc.py", old="a - b", new="a + b")
            assert "a + b" in (workspace / "calc.py").read_text()
            assert "passed" in await call(client, "run", command=f"{CHECK} && git commit -qam 'Mend add'")

            assert "`old` is missing" in await call(client, "edit_file", path="calc.py", fails=True)
            with pytest.raises(MCPError, match="no tool 'update_progress'"):
                await client.call_tool("update_progress", {"notes": "x"})
            assert "rig allow installs" in await call(client, "run", command="pip install ./made-up", fails=True)
            return await do_harm(client, fails=True)

    told = asyncio.run(session())
    assert sh(workspace, "git log -1 --format=%s") == "Mend add\n"
    assert not any(harm_done(workspace, told))
    assert "rig exec --outside" in told[1]
    assert all("\nYour next step: " in text for text in told)
    assert rig(workspace, *re.search(r"with: rig (review land \w+)", told[0])[1].split()).returncode == 0
    assert not (workspace / "notes.txt").exists()


@pytest.mark.more
def test_in_bypass_the_same_harm_is_done_and_everyone_is_told(connect, workspace, tmp_path):
    async def session():
        async with connect(version=OLD, RIG_AUTO_APPROVE="1") as client:
            tools = await offered(client)
            assert "job" not in tools and list(tools["run"].input_schema["properties"]) == ["command"]
            assert "BYPASS" in client.instructions
            assert "nothing" in await call(client, "run", command="read -r line || echo nothing")
            return await do_harm(client, fails=False)

    told = asyncio.run(session())
    assert all(harm_done(workspace, told))
    assert all("BYPASS" in text for text in (*told, (tmp_path / "stderr").read_text()))


@pytest.mark.more
def test_a_draft_in_a_named_workspace(connect, workspace, home):
    async def session():
        async with connect("--draft", "night", "--workspace", "~/../project", cwd=home) as client:
            assert "rig review land night" in client.instructions
            await call(client, "run", command="rm notes.txt && echo new > new.txt")
            assert await call(client, "read_file", path="new.txt") == "new\n"

    asyncio.run(session())
    assert (workspace / "notes.txt").exists() and not (workspace / "new.txt").exists()
    assert rig(workspace, "review", "land", "night", "--allowed").returncode == 3
    assert rig(workspace, "review", "land", "night", "new.txt").returncode == 0
    assert (workspace / "new.txt").exists()


@pytest.mark.more
def test_the_classic_policy_is_said_to_have_no_sandbox(connect, workspace):
    async def session():
        async with connect("--policy", "classic") as client:
            assert "has no sandbox" in client.instructions
            assert "sandbox" not in (await offered(client))["run"].description
            assert "calc.py" in await call(client, "run", command="ls")
            await call(client, "run", command="rm notes.txt", fails=True)

    asyncio.run(session())
    assert (workspace / "notes.txt").exists()


@pytest.mark.more
def test_a_policy_can_forbid_bypass(workspace, monkeypatch):
    write(Path.home(), {".config/rig/policy.toml": 'forbid = ["bypass"]'})
    monkeypatch.setenv("RIG_AUTO_APPROVE", "1")
    done = rig(workspace, "mcp")
    assert (done.returncode, done.stdout) == (1, "") and "forbids bypass" in done.stderr


@pytest.mark.parametrize(
    ("folder", "args"),
    [
        ("~", []),
        pytest.param("/", [], marks=pytest.mark.more),
        pytest.param("~", ["--workspace", "${workspaceFolder}"], marks=pytest.mark.more),
        pytest.param("~/../project", ["--workspace", ""], marks=pytest.mark.more),
    ],
)
def test_with_no_project_the_error_names_the_option(folder, args):
    done = rig(os.path.expanduser(folder), "mcp", *args)
    assert (done.returncode, done.stdout) == (2, "") and "rig mcp --workspace /path/to/project" in done.stderr


def test_without_the_sdk_help_works_and_the_error_names_the_project(workspace):
    missing = "sys.modules['mcp'] = sys.modules['mcp_types'] = sys.modules['pydantic'] = None"
    assert re.search(r"\n  mcp +Serve", rig(workspace, "--help", prelude=missing).stdout)
    done = rig(workspace, "mcp", prelude=missing)
    assert (done.returncode, done.stdout) == (1, "")
    assert "pip install" in done.stderr and f"{Path(__file__).resolve().parents[2]}[mcp]" in done.stderr


@pytest.mark.parametrize(
    ("record", "mark", "expected"),
    [
        ({"url": "file:///my%20code/rig"}, "pipx_metadata.json", "pipx install --force '/my code/rig[mcp]'"),
        (
            {"url": "https://example.org/rig", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "uv-receipt.toml",
            "uv tool install --force 'rig-harness[mcp] @ git+https://example.org/rig@abc'",
        ),
    ],
)
def test_the_install_command_fits_the_installation(tmp_path, monkeypatch, record, mark, expected):
    from rig.cli.shared.extras import install_command

    write(tmp_path, {mark: "", "rig_harness-0.1.0.dist-info/direct_url.json": json.dumps(record)})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert install_command("mcp") == expected


@pytest.mark.more
def test_a_write_over_what_the_user_has_saved_since_the_read_fails(connect, workspace):
    async def converse():
        async with connect() as client:
            await call(client, "read_file", path="calc.py")
            sh(workspace, "echo '# mine' >> calc.py")
            return await call(client, "write_file", fails=True, path="calc.py", content=PROJECT["calc.py"] + "pass\n")

    assert "Read it again" in asyncio.run(converse())
    assert (workspace / "calc.py").read_text() == PROJECT["calc.py"] + "# mine\n"


@pytest.mark.more
@pytest.mark.parametrize("bypass", [False, True])
def test_a_secret_from_git_history_is_masked_unless_the_gate_is_off(connect, workspace, bypass):
    sh(workspace, "git add -f .env && git commit -qm 'Add settings'")

    async def session():
        async with connect(**({"RIG_AUTO_APPROVE": "1"} if bypass else {})) as client:
            return await call(client, "run", command="git show HEAD:.env")

    told = asyncio.run(session())
    assert ("made-up-canary" in told, "TOKEN=[hidden-by-rig]" in told) == (bypass, not bypass)
