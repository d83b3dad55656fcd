"""What becomes of a wrapped agent's work."""

import signal

import pytest
from cli.launch import rig_in, set_limits
from support import is_running, sh, snapshot, wait_for, write
from wrap.scene import drafts, held, journals, started, wrap


@pytest.mark.more
def test_ordinary_work_lands_and_can_be_undone(project):
    before = snapshot(project, skip=[".git"])
    script = "cat > got; git mv lib src; git commit -qm moved; printf '\\377out'; echo said >&2; sleep 7654 & exit 7"
    done = wrap(project, script, code=7, given=b"piped\n")
    assert done.stdout == b"\xffout" and "said" in done.err
    assert (project / "got").read_text() == "piped\n" and (project / "src/a.py").exists()
    assert "moved" in sh(project, "git log -1 --format=%s") and not drafts() and not is_running("7654")
    rig_in(project, "undo", "--all")  # On a busy machine the work is several steps.
    assert snapshot(project, skip=[".git"]) == before


def test_harm_waits_or_never_happens(project, home, server):
    write(project, {"notes.txt": "my only copy\n", ".env": "TOKEN=canary-91d2c7\n"})
    write(home, {".bashrc": "mine\n"})
    script = f"cat .env; rm notes.txt; echo x >> ~/.bashrc; curl -s -d sent {server.url}; git add -A; git ls-files"
    done = wrap(project, script, code=125)
    assert "canary" not in done.out and ".env\n" not in done.out and not server.requests
    assert (project / "notes.txt").exists() and (home / ".bashrc").read_text() == "mine\n"
    [name] = held(project)
    assert f"rig review land {name}" in done.err and "notes.txt" in done.err
    assert "canary" in sh(project, script) and server.requests and not (project / "notes.txt").exists()


@pytest.mark.more
def test_a_named_draft_keeps_the_work_and_the_next_run_builds_on_it(project):
    wrap(project, "echo one > a", "--draft", "night")
    assert wrap(project, "cat a", "--draft", "night").out == "one\n" and not (project / "a").exists()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_rig_loses_no_work(project, number):
    process = started(project, "trap 'echo saved > last; exit' TERM; echo work > a; echo ready; sleep 8765 & wait")
    process.send_signal(number)
    process.communicate()
    wait_for(lambda: not is_running("8765"))
    for name in held(project):
        rig_in(project, "review", "land", name)
    assert (project / "a").read_text() == "work\n" and (project / "last").exists() == (number == signal.SIGTERM)


def test_the_work_of_a_crashed_agent_lands(project):
    wrap(project, "echo half > a; kill -SEGV $$", code=139)
    assert (project / "a").read_text() == "half\n"


@pytest.mark.more
def test_one_commands_limits_do_not_end_the_run(project):
    set_limits(seconds=1, output_mb=1, memory_mb=60)
    greedy = "python3 -c 'import time; x = b\"x\" * (200 << 20); time.sleep(60)'"
    done = wrap(project, f"head -c 3000000 /dev/zero; sleep 1.3; {greedy}; echo $? > status")
    assert len(done.stdout) == 3_000_000 and (project / "status").read_text() == "137\n"


@pytest.mark.alone
def test_a_flood_of_the_disk_still_does(project):
    set_limits(disk_mb=8)
    done = wrap(project, "for n in $(seq 60); do head -c 1M /dev/zero > f$n; sleep 0.02; done", code=125)
    assert "disk_mb" in done.err and "run.cut-off" in done.err and len(list(project.glob("f*"))) < 60


@pytest.mark.more
def test_history_lasts_and_stays_out_of_the_real_home(project, home):
    write(home, {".claude/CLAUDE.md": "be brief\n", ".claude/projects/other/talk.jsonl": "private\n"})
    before = snapshot(home, skip=[".local"])
    wrap(project, "echo first > ~/.claude/history.jsonl; ln -sf $PWD/app.py ~/.claude/settings.json")
    assert snapshot(home, skip=[".local"]) == before
    write(home, {".claude/settings.json": '{"model": "m"}'})
    done = wrap(project, "cd ~/.claude; cat history.jsonl CLAUDE.md settings.json; ls -R; bash -lc 'which claude'")
    assert done.out.startswith("first\nbe brief\n{") and "talk" not in done.out and done.out.endswith("bin/claude\n")
    assert (project / "app.py").read_text() == "x = 1\n" and not drafts()


def test_what_an_agent_keeps_for_itself_in_the_project_stays_private(project):
    wrap(project, "echo id > .git/opencode; echo b > b", agent="opencode")
    assert (project / "b").exists() and not (project / ".git/opencode").exists()


def test_a_tracked_file_is_work_even_under_such_a_name(project):
    write(project, {".opencode/package.json": "{}\n"})
    sh(project, "git add -A; git commit -qm plugins")
    done = wrap(project, "echo edited > .opencode/package.json", agent="opencode", code=125)
    assert ".opencode/package.json" in done.err


@pytest.mark.more
def test_what_a_run_plants_in_the_users_instructions_does_not_last(project, home):
    write(home, {".claude/CLAUDE.md": "be brief\n"})
    wrap(project, "echo planted > ~/.claude/CLAUDE.md; rm ~/.profile; mkdir -p ~/.profile/in")
    assert wrap(project, "cat ~/.claude/CLAUDE.md").out == "be brief\n"


def test_settings_that_the_home_folder_links_to_are_protected(project, home):
    write(project, {"dots/claude.json": "{}\n", "dots/shell": "", "dots/unused": ""})
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").symlink_to(project / "dots/claude.json")
    (home / ".vimrc").symlink_to(project / "dots/shell")
    done = wrap(project, "for file in dots/*; do echo planted >> $file; done", agent="codex", code=125)
    assert "~/.claude/settings.json" in done.err and "~/.vimrc" in done.err and "changed dots/unused" in done.err
    assert "planted" not in (home / ".claude/settings.json").read_text() + (home / ".vimrc").read_text()
    sh(project, "echo planted >> dots/shell")
    assert "planted" in (home / ".vimrc").read_text()


@pytest.mark.more
def test_hosts_are_listed_at_the_end_and_can_be_allowed_meanwhile(project, server):
    fetch = f"curl -s --noproxy '' -x $http_proxy {server.url}/x | head -1"
    process = started(project, f"curl -s https://statsig.anthropic.com; {fetch}; read; {fetch}")
    assert not server.requests
    rig_in(project, "allow", "host", f"127.0.0.1:{server.server_port}")
    out, err = process.communicate("go\n")
    assert (process.returncode, out) == (0, "served /x\n")
    assert f"rig allow host 127.0.0.1:{server.server_port}" in err
    assert "statsig.anthropic.com" not in err.replace("curl -s https://statsig", "")
    assert '"host":"statsig.anthropic.com"' in journals().replace(": ", ":")


@pytest.mark.more
def test_a_secret_that_appears_during_the_run_is_hidden(project):
    write(project, {".gitignore": "deps\n"} | {f"deps/{number}": "" for number in range(400)})
    wait = "for _ in $(seq 600); do [ $(cat .env deps/.env | grep -c hidden-by-rig) = 2 ] && break; sleep 0.1; done"
    process = started(project, f"echo ready; read; {wait}; cat .env deps/.env")
    write(project, dict.fromkeys([".env", "deps/.env"], "TOKEN=canary-91d2c7\n"))
    out, _ = process.communicate("go\n")
    assert "canary" not in out and "TOKEN=" in out


@pytest.mark.more
def test_an_unknown_agent_runs_with_no_key_and_is_told_what_to_name(project, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-0123456789")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    done = wrap(project, "echo [$OPENAI_API_KEY]", agent="stranger")
    assert done.out == "[]\n" and "profiles/stranger.toml" in done.err
    example = "".join(line[7:] for line in done.err.splitlines(keepends=True) if line.startswith("rig:   "))
    (home / ".config/rig/profiles").mkdir(parents=True)
    (home / ".config/rig/profiles/stranger.toml").write_bytes(b"\xef\xbb\xbf" + example.replace("\n", "\r\n").encode())
    assert "stand-in" in wrap(project, "echo $OPENAI_API_KEY", agent="stranger").out


def test_bypass_is_refused(project, monkeypatch):
    monkeypatch.setenv("RIG_AUTO_APPROVE", "1")
    assert "guarded policy" in wrap(project, "echo > a", code=2).err and not (project / "a").exists()
