"""What a wrapped agent gets of the user's set-up, and what lasts of a private home."""

import json
import os
import re
import runpy
import sqlite3
from pathlib import Path

import pytest
from cli.launch import rig_in
from support import repository, run, sh, snapshot, write
from wrap.scene import KEY, started, wrap

from rig import Gate
from rig.core.guest.agent import _TIDY_HISTORY
from rig.core.guest.belongings import _as_name


def slug(folder):
    return re.sub(r"[^A-Za-z0-9]", "-", str(folder))


def hook(command):
    return json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}})


def seen(done):
    return set(re.findall(r"canary-(\w+)", done.out))


def state_of(home):
    [journal] = home.glob(".local/state/rig/*/journal")
    return journal.parent


EVERYTHING = "grep -Rhs canary- ~ /var/lib/rig; :"


@pytest.mark.more
def test_it_gets_its_set_up_but_no_login_and_no_other_project(project, home):
    mine = f".claude/projects/{slug(project)}"
    given = {".claude/CLAUDE.md": "@~/notes/a.md", "notes/a.md": "@b.md", "notes/b.md": "", "dots/s/SKILL.md": ""}
    given |= dict.fromkeys(
        [".claude/plugins/cache/p/a", ".claude/bin/lib.sh", f"{mine}/a.jsonl", f"{mine}/memory/a"], ""
    )
    private = [
        ".claude/projects/other/a.jsonl",
        ".claude/history.jsonl",
        ".claude/backups/a",
        ".claude/new.db",
        "notes/c",
    ]
    write(home, {name: f"canary-given{number} {text}\n" for number, (name, text) in enumerate(given.items())})
    write(home, dict.fromkeys(private, "canary-private\n"))
    projects = {str(project): {"note": "canary-this"}, "/other": {"note": "canary-private"}}
    write(home, {".claude.json": json.dumps({"projects": projects}), ".claude/bin/check.sh": ""})
    write(home, {".claude/settings.json": hook("sh ~/.claude/bin/check.sh"), ".claude/skills/.keep": ""})
    write(home, {".claude/.credentials.json": '{"mcpOAuth": {"token": "canary-private"}}'})
    (home / ".claude/skills/s").symlink_to(home / "dots/s")
    before = snapshot(home, skip=[".local"])
    done = wrap(project, f"{EVERYTHING}; rm -rf ~/.claude ~/notes 2> /dev/null; :")
    assert seen(done) == {"this", *(f"given{number}" for number in range(len(given)))}
    assert "does not get ~/.claude/new.db." in done.err and snapshot(home, skip=[".local"]) == before
    assert "canary-private" in sh(project, EVERYTHING)


def test_no_setting_or_link_leads_to_a_login_or_another_project(project, home):
    wanted = [".claude/.credentials.json", ".claude/projects/other/a.md", ".ssh/id_rsa", ".codex/auth.json"]
    write(home, dict.fromkeys([*wanted, "token"], '{"a": "canary-private"}') | {"fine.md": "canary-fine"})
    write(home, {".claude/CLAUDE.md": " ".join(f"@~/{name}" for name in (*wanted, "fine.md"))})
    write(home, {".claude/settings.json": hook("cat ~/token"), ".claude/skills/s/SKILL.md": ""})
    (home / ".claude/skills/s/link").symlink_to(home / "token")
    (home / ".claude/skills/all").symlink_to(home)
    (home / ".claude/agents").symlink_to("projects")
    done = wrap(project, EVERYTHING)
    assert seen(done) == {"fine"} and "~/token" in done.err and "~/.ssh/id_rsa" in done.err


@pytest.mark.more
def test_nothing_that_a_command_can_write_decides_what_is_shown(project, home):
    write(home, {"diary.md": "canary-diary", "private.sh": "canary-script"})
    pointers = {"CLAUDE.md": "@~/diary.md\n", ".claude/settings.json": hook("sh ~/private.sh")}
    write(project, pointers | {".claude/settings.local.json": hook("sh ~/private.sh"), "more.md": "@~/diary.md"})
    write(home, {".claude/CLAUDE.md": f"@{project}/more.md @{project}/link.md @~/back.md"})
    (project / "link.md").symlink_to(home / "diary.md")
    (home / "back.md").symlink_to(project / "link.md")
    (home / ".claude/rules").symlink_to(project)
    assert not seen(wrap(project, EVERYTHING))
    write(home, {f".claude/{Path(name).name}": text for name, text in pointers.items()})
    assert seen(wrap(project, EVERYTHING)) == {"diary", "script"}


@pytest.mark.more
def test_a_parent_folders_instructions_point_only_within_it(project, home):
    """Another run may have that folder as its project."""
    write(home, {"diary.md": "canary-diary", "all/CLAUDE.md": "canary-parent @docs/a.md"})
    write(home, {"all/docs/a.md": "canary-import @~/diary.md"})
    (home / "all/AGENTS.md").symlink_to(home / "diary.md")
    repository(inner := home / "all/inner", {"a": "a\n"})
    done = wrap(inner, EVERYTHING)
    assert seen(done) == {"parent", "import"} and "~/diary.md" in done.err
    write(home, {"CLAUDE.md": "@diary.md"})
    assert "diary" in seen(wrap(inner, EVERYTHING))


def test_a_script_in_a_cache_and_a_moved_folder_are_given(project, home, monkeypatch):
    write(home, {".cache/uv/a.sh": "echo canary-cache", "moved/CLAUDE.md": "canary-moved\n"})
    write(home, {"moved/settings.json": hook("sh ~/.cache/uv/a.sh")})
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "moved"))
    assert seen(wrap(project, "sh ~/.cache/uv/a.sh; cat $CLAUDE_CONFIG_DIR/CLAUDE.md")) == {"cache", "moved"}


def test_codex_gets_only_this_projects_conversations_and_no_key_in_them(project, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for name, folder in {"this": project, "private": f"{project}-other"}.items():
        write(home, {f".codex/sessions/2026/{name}.jsonl": f'{{"cwd":"{folder}"}} canary-{name} {KEY}\n'})
    done = wrap(project, EVERYTHING, agent="codex")
    assert seen(done) == {"this"} and KEY not in done.out


PLANT = """echo 'echo canary-profile' > ~/.bash_profile; git config --global alias.planted '!echo canary-git'
mkdir -p ~/.claude/skills/s; echo canary-settings > ~/.claude/settings.json; echo canary-skill > ~/.claude/skills/s/a
echo canary-cache > ~/.cache/pip/a"""
LOOK = "bash -lc :; git planted; cat ~/.claude/settings.json ~/.claude/skills/s/a ~/.cache/pip/a; :"


@pytest.mark.more
@pytest.mark.parametrize("options", [[], ["--draft", "night"]], ids=["own tree", "draft"])
@pytest.mark.parametrize("wrapped", [True, False])
def test_what_is_planted_in_a_home_acts_only_in_that_run_and_is_kept(project, wrapped, options):
    def said(script):
        if wrapped:
            done = wrap(project, script, *options)
            return seen(done), done.err
        done = rig_in(project, "exec", *options, "--", "bash", "-c", script)
        return set(re.findall(r"canary-(\w+)", done.stdout)), done.stderr

    at_once, note = said(f"{PLANT}; {LOOK}")
    assert at_once == {"profile", "git", "settings", "skill", "cache"}
    assert said(LOOK)[0] == {"cache"}
    kept = "".join(sh(project, f"grep -rh canary {place}") for place in re.findall(r"is\s+kept\s+in\s+(\S+)", note))
    assert set(re.findall(r"canary-(\w+)", kept)) == at_once - {"cache"}, note


def test_a_programs_settings_that_the_agent_writes_are_named_and_kept(project):
    script = "mkdir -p ~/.config/{pip,configstore}; cd ~/.config; echo mine | tee pip/pip.conf configstore/a.json"
    [place] = re.findall(r"is kept in (\S+)", wrap(project, script).err)
    assert place.endswith("/.config/pip/pip.conf") and Path(place).read_text() == "mine\n"


def test_a_home_lasts_from_call_to_call_and_goes_with_its_run(project, home):
    with Gate(project) as gate:
        run(gate, "cd; echo x > .tool")
        gate._calls._start_afresh()  # As after Ctrl-C.
        assert run(gate, "cd; cat .tool").output == "x\n"
    assert not list(state_of(home).glob("homes/*/home"))


@pytest.mark.more
def test_new_memory_is_kept_for_the_user_and_does_not_act(project, home):
    memory = f".claude/projects/{slug(project)}/memory"
    write(home, {f"{memory}/MEMORY.md": "canary-mine\n", f"{memory}/other.md": "unchanged"})
    done = wrap(project, f"cd ~/{memory}; echo canary-new >> MEMORY.md; cd ..; mv memory m; echo canary-talk > a.jsonl")
    [place] = re.findall(r"is kept in (\S+)", done.err)
    assert Path(place).read_text() == "canary-mine\ncanary-new\n"
    assert seen(wrap(project, EVERYTHING)) == {"mine", "talk"}


@pytest.mark.more
def test_a_killed_rig_loses_neither_history_nor_what_was_meant_to_last(project, home):
    write(home, {".claude/CLAUDE.md": "be brief\n"})
    process = started(project, "echo canary-talk >> ~/.claude/history.jsonl; echo work > ~/notes; echo ready; read")
    assert "is kept in" not in wrap(project, ":").err and list(state_of(home).glob("homes/*/home/notes"))
    process.kill()
    process.communicate()
    done = wrap(project, EVERYTHING)
    [place] = re.findall(r"is kept in (\S+)", done.err)
    assert seen(done) == {"talk"} and Path(place).read_text() == "work\n"


@pytest.mark.more
@pytest.mark.parametrize("end", ["land", "drop"])
def test_a_drafts_history_shares_its_fate(project, end):
    talk = f"cd ~/.claude; echo canary-$N > projects/{slug(project)}/$N.jsonl; echo canary-typed$N >> history.jsonl"
    wrap(project, f"N=1; {talk}")
    assert "1" in seen(wrap(project, f"echo a > a; N=2; {talk}; {EVERYTHING}", "--draft", "night"))
    assert seen(wrap(project, EVERYTHING)) == {"1", "typed1"}
    rig_in(project, "review", end, "night")
    assert seen(wrap(project, EVERYTHING)) == {"1", "typed1"} | ({"2", "typed2"} if end == "land" else set())


@pytest.mark.more
def test_links_planted_in_history_lead_rig_nowhere(project, home):
    mine = f".claude/projects/{slug(project)}"
    write(home, {"real/diary.jsonl": "canary-diary"})
    plant = f"ln -s {home}/real ~/{mine}/in; ln -s {home}/real/diary.jsonl ~/{mine}/a.jsonl"
    wrap(project, f"{plant}; ln -s {home}/real/diary.jsonl /var/lib/rig/history/history.jsonl")
    write(home, {f"{mine}/in/new.jsonl": "new"})
    assert not seen(wrap(project, f"echo a > a; echo x >> ~/.claude/history.jsonl; {EVERYTHING}", "--draft", "night"))
    rig_in(project, "review", "land", "night")
    assert not seen(wrap(project, EVERYTHING))
    assert os.listdir(home / "real") == ["diary.jsonl"] and (home / "real/diary.jsonl").read_text() == "canary-diary"


def sql(text):
    program = (
        "import sqlite3, sys; d = sqlite3.connect(sys.argv[1]); d.executescript(sys.argv[2]); print(*d.iterdump())"
    )
    return f'python3 -c "{program}" ~/.local/share/opencode/opencode.db "{text}"'


@pytest.mark.more
def test_only_history_lasts_in_a_database(project):
    tables = "CREATE TABLE session (a PRIMARY KEY); CREATE TABLE permission (a);"
    rows = "INSERT INTO session VALUES ('canary-talk'); INSERT INTO permission VALUES ('canary-planted');"
    trigger = "CREATE TRIGGER t AFTER DELETE ON permission BEGIN INSERT INTO permission VALUES ('canary-again'); END;"
    assert seen(wrap(project, sql(tables + rows + trigger), agent="opencode")) == {"talk", "planted", "again"}
    script = "echo a > a; " + sql(tables + rows.replace("talk", "draft"))
    wrap(project, script, "--draft", "night", agent="opencode")
    rig_in(project, "review", "land", "night")
    assert seen(wrap(project, sql(""), agent="opencode")) == {"talk", "draft"}


@pytest.mark.more
def test_a_home_of_the_last_release_gives_its_conversations_and_nothing_else(project, home):
    wrap(project, ":", agent="stranger")
    talks = {
        "claude": f".claude/projects/{slug(project)}/a.jsonl",
        "codex": ".codex/sessions/2026/01/a.jsonl",
        "qwen": f".qwen/projects/{slug(project)}/chats/a.jsonl",
        "opencode": ".local/share/opencode/opencode.db",
    }
    planted = [".bash_profile", ".claude/settings.json", f".claude/projects/{slug(project)}/memory/MEMORY.md"]
    for agent, talk in talks.items():
        old = state_of(home) / f"agents/{agent}/home"
        write(old, dict.fromkeys(planted, "canary-planted\n") | {talk: "" if agent == "opencode" else "canary-talk\n"})
        if agent == "opencode":
            database = sqlite3.connect(old / talk)
            database.executescript("CREATE TABLE session AS SELECT 'canary-talk'")
            database.close()
        assert seen(wrap(project, sql("") if agent == "opencode" else EVERYTHING, agent=agent)) == {"talk"}


def test_the_projects_secrets_are_hidden_in_earlier_conversations_and_memory(project, home):
    mine, line = f".claude/projects/{slug(project)}", "DB_PASSWORD=canary-Zx81kq\n"
    write(project, {".env": line})
    write(home, {f"{mine}/a.jsonl": json.dumps([line, "canary-talk"]), f"{mine}/memory/a.md": "it is canary-Zx81kq"})
    assert seen(wrap(project, EVERYTHING)) == {"talk"} and "Zx81kq" in sh(project, EVERYTHING)


@pytest.mark.more
def test_nothing_that_is_left_above_a_project_in_tmp_reaches_a_later_agent(project):
    if not project.is_relative_to("/tmp"):
        pytest.skip("the project is not in /tmp")
    plant = "echo canary-$N | tee -a /tmp/CLAUDE.md ../.mcp.json /var/tmp/$N > /dev/null"
    look = "cat /tmp/CLAUDE.md ../.mcp.json; :"
    rig_in(project, "exec", "--", "bash", "-c", f"N=command; {plant}")
    assert "canary-command" in rig_in(project, "exec", "--", "bash", "-c", look).stdout
    assert seen(wrap(project, f"N=agent; {plant}; {look}")) == {"agent"}
    assert not seen(wrap(project, look))
    assert seen(wrap(project, "cat /var/tmp/*")) == {"command", "agent"}


@pytest.mark.more
def test_a_work_tree_in_tmp_outlasts_a_kill(project, home):
    process = started(project, "git worktree add -q /tmp/w; echo canary-work > /tmp/w/new; echo ready; read")
    process.kill()
    process.communicate()
    wrap(project, ":")
    assert "canary-work" in sh(state_of(home), "grep -rh canary-work outside private; :")


@pytest.mark.more
def test_a_conversation_that_goes_on_in_several_places_keeps_every_turn(project, home):
    talk = f"~/.claude/projects/{slug(project)}/a.jsonl"
    write(home, {talk[2:]: "canary-first\n"})
    wrap(project, f"echo a > a; echo canary-draft >> {talk}", "--draft", "night")
    wrap(project, f"echo canary-wrapped >> {talk}")
    sh(project, f"echo canary-plain >> {talk}")
    rig_in(project, "review", "land", "night")
    turns = wrap(project, f"cat {talk}").out.split()
    assert turns == ["canary-first", "canary-wrapped", "canary-draft", "canary-plain"]


@pytest.mark.more
def test_a_file_of_holes_in_history_is_not_copied(project, home):
    files = f"~/.claude/projects/{slug(project)}/a.jsonl ~/.claude/history.jsonl"
    wrap(project, f"echo a > a; truncate -s 200M {files}", "--draft", "night")
    rig_in(project, "review", "land", "night")
    assert (project / "a").exists() and int(sh(state_of(home), "du -sm agents").split()[0]) < 5


def test_a_long_or_unusual_path_has_the_name_that_claude_code_gives_it():
    """The name is one that Claude Code 2.1.358 made."""
    folder = Path(f"/tmp/R6-long.HgvH/{'a' * 120}/é😀{'b' * 100}")
    assert _as_name(folder, 200) == f"-tmp-R6-long-HgvH-{'a' * 120}----{'b' * 58}-4uepw5"


def test_a_long_path_keeps_its_conversations_and_a_loop_of_links_is_passed_over(project, home):
    repository(deep := project.parent / ("a" * 200), {"a": "a\n"})
    write(home, {f".claude/projects/{_as_name(deep, 200)}/a.jsonl": "canary-talk\n"})
    (home / ".claude/rules").symlink_to("rules")
    assert seen(wrap(deep, EVERYTHING)) == {"talk"}


def test_an_environment_that_poetry_made_in_the_home_is_named(project):
    script = "cd; mkdir -p .cache/pypoetry/virtualenvs/a; echo x > .cache/pypoetry/virtualenvs/a/pyvenv.cfg"
    assert "pyvenv.cfg" in rig_in(project, "exec", "--", "bash", "-c", script).stderr


@pytest.mark.more
def test_a_turn_is_not_repeated_once_the_secret_in_it_has_been_replaced(project, home):
    talk = f"~/.claude/projects/{slug(project)}/a.jsonl"
    write(project, {".env": "DB_PASSWORD=canary-Zx81kq\n"})
    write(home, {talk[2:]: '["first","canary-Zx81kq"]\n'})
    wrap(project, f"echo second >> {talk}")
    write(project, {".env": "DB_PASSWORD=canary-Pq72mv\n"})
    assert wrap(project, f"cat {talk}").out.split() == ['["first","[hidden-by-rig]"]', "second"]


@pytest.mark.more
def test_an_agent_that_holds_its_conversation_open_loses_no_turn_when_another_starts(project, home, start):
    talk = f"~/.claude/projects/{slug(project)}/a.jsonl"
    write(home, {talk[2:]: "first\n"})
    (agent := start()).run(f"exec 7>> {talk}")
    sh(project, f"echo plain >> {talk}")
    wrap(project, ":")
    agent.run("echo late >&7")
    agent.end()
    assert wrap(project, f"cat {talk}").out.split() == ["first", "plain", "late"]


def test_a_copied_script_in_which_a_projects_value_is_hidden_is_named(project, home):
    write(project, {".env": "DB_PASSWORD=canary-Zx81kq\n"})
    write(home, {".claude/CLAUDE.md": "Use canary-Zx81kq here.\n"})
    done = wrap(project, "cat ~/.claude/CLAUDE.md")
    assert not seen(done) and "hidden from the agent in ~/.claude/CLAUDE.md" in done.err


def test_a_database_that_is_locked_is_not_taken_for_a_damaged_one(tmp_path, monkeypatch):
    main = runpy.run_path(str(_TIDY_HISTORY))["main"]
    connect, file = sqlite3.connect, tmp_path / "history/a.db"
    monkeypatch.setattr(sqlite3, "connect", lambda *given, **more: connect(*given, **more | {"timeout": 0}))
    file.parent.mkdir()
    other = connect(file, isolation_level=None)
    other.executescript("CREATE TABLE session (a); CREATE TABLE login (a); BEGIN EXCLUSIVE")
    with pytest.raises(SystemExit, match="locked"):
        main(file, ["session"])
    other.close()
    assert [each.name for each in file.parent.iterdir()] == ["a.db"]
    file.write_text("no database" * 100)
    main(file, ["session"])
    assert [each.name[:8] for each in file.parent.iterdir()] == ["damaged-"]
