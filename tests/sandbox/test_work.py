"""Ordinary work gives the same result inside the sandbox as outside, and asks nothing."""

import os
import shutil
import socket
import sys

import pytest
from support import repository, run, sh, snapshot, write

PROGRAMS = {
    "loopback": """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("127.0.0.1", "localhost", "0.0.0.0"):
    print(urllib.request.urlopen(f"http://{host}:{server.server_port}/src/a.txt").read())
""",
    "asyncio": """
import asyncio
async def main():
    await asyncio.start_unix_server(lambda _, writer: writer.write(b"hello\\n"), "\\0" + str(id(main)))
    reader, _ = await asyncio.open_unix_connection("\\0" + str(id(main)))
    process = await asyncio.create_subprocess_exec("true")
    print(await reader.readline(), await process.wait(), await asyncio.to_thread(abs, -1))
asyncio.run(main())
""",
    "multiprocessing": """
import multiprocessing
with multiprocessing.Pool(2) as pool, multiprocessing.Manager() as manager:
    print(pool.map(abs, [-1, -2]), manager.list([3]))
""",
    "pty": """
import os, pty
child, terminal = pty.fork()
if not child:
    os.execlp("sh", "sh", "-c", "test -t 0 && echo yes > /dev/tty")
print(os.read(terminal, 3))
""",
    "identity": "import os, pwd; print(pwd.getpwuid(os.getuid()), os.getcwd(), os.umask(0), os.cpu_count())",
    "rename": "import os; os.rename('src', 'lib'); print(sorted(os.listdir('lib')))",
    "computed rename": "import os; os.replace('crs'[::-1], 'lib'); print(sorted(os.listdir('lib')))",
}


def same(gate, workspace, command):
    """Runs the command on a copy with no gate, in the same place, and then through the gate."""
    workspace.rename(kept := workspace.with_name("kept"))
    shutil.copytree(kept, workspace, symlinks=True)
    output, files = sh(workspace, command), snapshot(workspace, [".git"])
    shutil.rmtree(workspace)
    kept.rename(workspace)
    result = run(gate, command)
    assert (result.exit_code, gate.asked) == (0, []), result.output
    assert output and all(line in result.output for line in output.splitlines())
    assert snapshot(workspace, [".git"]) == files


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_behaves_the_same(gate, workspace, name):
    repository(workspace, {"program.py": PROGRAMS[name], "src/a.txt": "a", "src/deep/b.txt": "b"})
    same(gate, workspace, "python -S program.py")


@pytest.mark.parametrize(
    "command",
    [
        "yes | head -1; cat <(echo a) > /dev/stdout; echo b | cat /dev/stdin; head -c 1 /dev/urandom | wc -c",
        "mv src lib && ls lib",
        "ln src/a.txt b && echo more >> b && cat src/a.txt",
        "python -m venv --without-pip .venv && .venv/bin/python -c 'import sys; print(sys.prefix)'",
    ],
    ids=["devices", "mv", "hard link", "venv"],
)
def test_a_command_behaves_the_same(gate, workspace, command):
    repository(workspace, {"src/a.txt": "a"})
    same(gate, workspace, command)


def test_a_rename_takes_no_secret_along(gate, workspace):
    repository(workspace, {"src/a.txt": "a"})
    write(workspace, {"src/.env": "TOKEN=canary"})
    command = 'python -Sc \'import os; os.rename("src", "lib")\' && cat lib/.env'
    output = run(gate, command).output
    assert "TOKEN=" in output and "canary" not in output
    assert "canary" in sh(workspace, command)


def test_copying_a_folder_loses_nothing(gate, workspace, monkeypatch):
    repository(workspace, {"program.py": PROGRAMS["computed rename"], "src/a.txt": "a"})
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    os.mkfifo("pipe")
    assert (run(gate, "python -S program.py").exit_code, gate.asked) == (0, [])
    assert sorted(os.listdir()) == [".git", "lib", "pipe", "program.py", "socket"]


def test_a_second_build_has_nothing_to_do(gate, workspace):
    repository(workspace, {"Makefile": "app: app.o\n", "app.c": "int main(void) { return 0; }\n"})
    assert run(gate, "make && ./app").exit_code == 0
    assert run(gate, "make -q").exit_code == 0
    sh(workspace, "make -q")


def test_private_folders_last_and_belong_to_one_workspace(open_gate, tmp_path, home):
    names = f"{tmp_path}/script /var/tmp/{tmp_path.name} ~/.cache/pip/entry ~/.cargo/registry/new"
    write(home, {".cargo/registry/old": "old\n"})
    first = open_gate()
    assert run(first, f"echo kept | tee {names}").exit_code == 0
    for gate in (first, open_gate()):
        assert run(gate, f"cat {names} ~/.cargo/registry/old").output == "kept\n" * 4 + "old\n"
    (other := tmp_path / "other").mkdir()
    assert "kept" not in run(open_gate(folder=other), f"cat {names}").output + sh(other, f"cat {names}; true")


@pytest.mark.parametrize(
    ("program", "needs", "link"),
    [
        (".pyenv/shims/tool", ".pyenv/versions/3/data", ""),
        (".nvm/versions/node/v22/bin/tool", ".nvm/versions/node/v22/lib/data", ""),
        (".cargo/bin/tool", ".rustup/toolchains/stable/data", ""),
        ("envs/science/bin/tool", "envs/science/conda-meta/data", ""),
        (".local/share/uv/tools/tool/bin/tool", ".local/share/uv/python/3/data", ".local/bin/tool"),
        ("apps/cmake/bin/tool", "apps/cmake/share/data", ".local/bin/tool"),
        ("sdk/go/bin/tool", "sdk/go/pkg/tool/data", ""),
    ],
)
def test_a_toolchain_needs_no_set_up(gate, home, on_path, program, needs, link):
    write(home, {program: f"#!/bin/sh\ncat ~/{needs}", needs: "works"})
    (home / program).chmod(0o755)
    if link:
        (home / link).parent.mkdir()
        (home / link).symlink_to(home / program)
    on_path((home / (link or program)).parent)
    assert run(gate, "tool").output == "works"


def test_an_environment_elsewhere_works_with_its_editable_installs(gate, home, on_path):
    sh(home, f"{sys.executable} -m venv --without-pip env")
    write(home, {"library/library.py": "print('works')", "library/.env": "canary", "library/.git/config": "canary"})
    write(next(home.glob("env/lib/*/site-packages")), {"library.pth": f"{home}/library\n"})
    on_path(home / "env/bin")
    output = run(gate, "python -c 'import library'; cat ~/library/.env ~/library/.git/config").output
    assert output.startswith("works") and "canary" not in output


@pytest.mark.parametrize("variable", ["PYTHONPATH", "LD_LIBRARY_PATH"])
def test_a_folder_on_a_search_path_is_shown(gate, home, monkeypatch, variable):
    write(home, {"libraries/file": "works"})
    monkeypatch.setenv(variable, f"{home}:{home}/libraries")
    write(home, {"notes": "canary"})
    assert run(gate, "cat ~/libraries/file ~/notes 2> /dev/null").output == "works"


def test_git_has_the_users_settings_but_not_their_credentials(gate, workspace, home):
    with (home / ".gitconfig").open("a") as file:
        file.write('[rerere]\nenabled\n[filter "lfs"]\nclean = git-lfs clean\n[http]\nextraHeader = canary\n')
    output = run(gate, "git config user.name; git config --bool rerere.enabled; git config filter.lfs.clean").output
    assert output == "Test\ntrue\ngit-lfs clean\n"
    assert "canary" in sh(workspace, "git config -l") and "canary" not in run(gate, "git config -l").output


@pytest.mark.parametrize("whose", ["owner", "group"])
def test_a_file_of_another_owner_or_group_can_be_edited(gate, workspace, whose):
    groups = {12345} if os.getuid() == 0 else set(os.getgroups()) - {os.getgid()}
    if not groups or (whose == "owner" and os.getuid() != 0):
        pytest.skip("this user cannot make such a file")
    write(workspace, {"src/file": "one\n"})
    for path in ("src", "src/file"):
        os.chown(workspace / path, *((12345, -1) if whose == "owner" else (-1, min(groups))))
    assert run(gate, "echo two >> src/file && touch src/new").exit_code == 0
    assert (workspace / "src/file").read_text() == "one\ntwo\n"


def test_output_and_errors_keep_their_order(gate):
    assert run(gate, "for n in {1..99}; do echo o; echo e >&2; done").output == "o\ne\n" * 99


needs_root = pytest.mark.skipif(os.getuid() != 0, reason="this user cannot give a file away")


@needs_root
@pytest.mark.parametrize("give_away", ["chown -R 12345:12345 src docs", "chgrp -R 12345 ."])
def test_a_project_of_others_works_and_is_seen_as_it_is_now(gate, workspace, give_away):
    repository(workspace, {"src/a": "a\n", "src/deep/b": "b\n", "docs/c": "c\n", ".gitignore": ".env\n"})
    write(workspace, {"src/.env": "TOKEN=canary-0123456789"})
    sh(workspace, give_away)
    result = run(gate, "echo more >> src/deep/b && cat src/.env")
    assert result.changed == ("src/deep/b",) and "TOKEN" in result.output and "canary" not in result.output
    sh(workspace, "echo mine >> src/a; rm src/.env docs/c; chmod 775 src; rmdir docs; echo file > docs")
    result = run(gate, "echo last >> src/a; cat src/a docs; ls -A src; stat -c %a src")
    assert (result.output, result.changed) == ("a\nmine\nlast\nfile\na\ndeep\n775\n", ("src/a",))
    result = run(gate, "git mv src lib && git add -A && git commit -qm moved")
    assert (result.exit_code, gate.asked) == (0, []), result.output
    assert sh(workspace, "git status --short; git show HEAD:lib/deep/b") == "b\nmore\n"


@needs_root
@pytest.mark.parametrize("ids", [(12345, -1), (-1, 12345)])
def test_a_lone_file_of_another_owner_or_group_is_explained(gate, workspace, ids):
    write(workspace, {"src/file": "one\n"})
    os.chown(workspace / "src/file", *ids)
    assert "`chown -R 0:0 src/file`" in run(gate, "echo two >> src/file").note
    sh(workspace, "chown -R 0:0 src/file")
    assert run(gate, "echo two >> src/file").changed == ("src/file",)


def test_a_clone_that_insists_on_links_is_explained(gate, workspace):
    repository(workspace, {"a": "a"})
    assert "--no-hardlinks" in run(gate, "git clone -q --local . copy").note
    assert run(gate, "git clone -q --local --no-hardlinks . copy").exit_code == 0
