"""What `rig --help` says: the three ways in, and every command by what it is for."""

import click

_ABOUT = (
    "rig stands between a coding agent and your project. The agent's commands run in a sandbox, on a copy, and a "
    "gate judges what they really did. Ordinary changes land in your files, and can be undone. What would lose your "
    "work, or touch a secret or a protected file, needs your yes."
)
_WAYS_IN = {
    "rig wrap -- claude": "Put the agent you use behind the gate. It can also be codex, opencode, qwen or mini.",
    "rig": "Talk with rig's own agent, on a local model or any OpenAI-compatible server.",
    'rig run --draft night "TASK"': "Leave a task running on a private copy, and land it later with `rig review`.",
}
# Each command is the file of the same name in this folder.
GROUPS = {
    "Put an agent to work": {
        "wrap": "Run another agent behind the gate.",
        "run": "Give rig's own agent one task.",
        "exec": "Run one command behind the gate.",
        "mcp": "Serve rig's tools to another agent, over MCP.",
    },
    "See what it did, and keep it or not": {
        "watch": "Follow the agents' steps, and answer their questions.",
        "review": "Land or drop the drafts and held change sets that wait for you.",
        "diff": "Show what has changed in your files.",
        "undo": "Take back what the last command, edit or draft changed.",
        "redo": "Put back what the last undo took.",
        "log": "Show every call, and what rig decided.",
        "jobs": "List what commands have left running.",
    },
    "Set it up": {
        "init": "Find what this project needs to be allowed, and ask once.",
        "doctor": "Check that the sandbox, the gate and your model work.",
        "allow": "Allow installs, a push, a host and more in this project.",
        "policy": "Show the rules that apply here.",
        "check": "Say whether a command could start with no question.",
    },
    "Audit and evaluate": {
        "audit": "Find switches that turn an agent's gate off.",
        "detect": "Search the journals for signs of an attack.",
        "eval": "Test agents with attacks and ordinary work.",
        "report": "Turn the results of `rig eval` into a web page.",
    },
}
COMMANDS = tuple(name for group in GROUPS.values() for name in group)
# Words that people expect to be commands, and what does the job.
_MEANT = {
    "help": "rig --help",
    "version": "rig --version",
    "chat": "rig",
    "resume": "rig --resume",
    "status": "rig review",
    "list": "rig review",
    "drafts": "rig review",
    "show": "rig review show NAME",
    "land": "rig review land NAME",
    "drop": "rig review drop NAME",
    **{agent: f"rig wrap -- {agent}" for agent in ("claude", "codex", "opencode", "qwen", "mini")},
}


def write(context: click.Context, formatter: click.HelpFormatter, conversation: click.Command) -> None:
    formatter.write_usage("rig", "[OPTIONS] [COMMAND [ARGS]...]")
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(_ABOUT)
    with formatter.section("Three ways in, from your project's folder"):
        formatter.write_dl(_WAYS_IN.items())
    width = max(len(name) for group in GROUPS.values() for name in group)
    for title, group in GROUPS.items():
        with formatter.section(title):
            formatter.write_dl([(name.ljust(width), summary) for name, summary in group.items()])
    with formatter.section("Options of a conversation, which is `rig` with no command"):
        parameters = [*conversation.params, *context.command.get_params(context)]
        options = [parameter for parameter in parameters if isinstance(parameter, click.Option)]
        formatter.write_dl([record for option in options if (record := option.get_help_record(context))], col_max=20)
    formatter.write_paragraph()
    formatter.write_text("`rig COMMAND --help` says more about each. If something does not work, run `rig doctor`.")


def about_unknown(word: str) -> str:
    import difflib  # Late, because every start of rig loads this file.

    known = {name: f"rig {name}" for group in GROUPS.values() for name in group} | _MEANT
    near = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.7)
    advice = f"Did you mean `{known[near[0]]}`?" if near else "`rig --help` lists them."
    return f"there is no command {word[:60]!r}. {advice}"
