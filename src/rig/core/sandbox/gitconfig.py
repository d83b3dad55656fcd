"""Picks those of the user's git settings that a command may see."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.credentials import MARK, hide_in_text, may_hold_credential
from rig.core.basics.plain_settings import is_plain, is_secret_name
from rig.core.basics.repository import GitSetting, global_git_file
from rig.core.sandbox.gitscripts import GitScripts

_LEFT_OUT = re.compile(
    r"""
    # These hold credentials, or lead to a key or a connection that the sandbox does not have.
    (credential|http|https|imap|sendemail|gpg|ssh|url)\..+ | user\.signingkey | core\.(sshcommand|askpass|gitproxy)
    | .+\.(gpgsign|forcesignannotated|showsignature|verifysignatures)
    # These need a terminal, or leave a process running.
    | (core|sequence)\.editor | core\.(pager|fsmonitor) | (pager|gc|maintenance)\..+
    # These only make git faster, by forms of its files that rig would have to ask about.
    | core\.(splitindex|untrackedcache) | (index|feature)\..+ | init\.(templatedir|defaultrefformat)
    # rig has followed these, or sets them itself.
    | (include|includeif|safe)\..+ | core\.(excludesfile|attributesfile|worktree|bare)
    """,
    re.VERBOSE,
)
# Git's own sections. In any other, only a plain value is shared, since it may be some tool's token.
_KNOWN = re.compile(
    r"(add|advice|alias|am|apply|author|blame|branch|checkout|clean|clone|color|column|commit|committer|core|diff"
    r"|difftool|fetch|filter|format|grep|help|hook|i18n|init|log|mailmap|merge|mergetool|notes|pretty|protocol|pull"
    r"|push|rebase|rerere|revert|stash|status|submodule|tag|trailer|versionsort|worktree)\..+|user\.(name|email)"
)
_COMMAND = re.compile(r"alias\..+|.+\.(clean|smudge|process|textconv|command|external|driver|cmd)")
_TEXT_FILES = ("commit.template", "blame.ignorerevsfile", "mailmap.file", "diff.orderfile")
SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")
_REFUSAL = f"echo 'This git alias or filter holds a credential, so it is {MARK}.' >&2; false"


class GitConfig:
    """It adds the files that the shared settings name to `scripts`."""

    def __init__(self, settings: list[GitSetting], scripts: GitScripts) -> None:
        self.scripts = scripts
        self.ignored = global_git_file(settings, "core.excludesfile", "ignore")
        self.attributes = global_git_file(settings, "core.attributesfile", "attributes")
        shared = [pair for each in settings if each.is_global for pair in self._share(each)]
        # A filter that has to fail stays required, whatever the user's settings say further down.
        failing = {f"{key.rpartition('.')[0]}.required" for key, value in shared if value == _REFUSAL}
        self.shared = [(key, "true" if key in failing else value) for key, value in shared]
        in_force = {each.key: each.value.lower() for each in settings}
        self.signs = any(in_force.get(key) in ("true", "yes", "on", "1") for key in SIGNING)

    def _share(self, setting: GitSetting) -> Iterator[tuple[str, str]]:
        key, value = setting.key, setting.value
        if hide_in_text(key) != key or (_LEFT_OUT.fullmatch(key) and not key.startswith("alias.")):
            return
        if not _KNOWN.fullmatch(key):
            if is_plain(key, value):
                yield key, value
        elif _COMMAND.fullmatch(key):
            yield from self._share_command(setting)
        elif hide_in_text(value) == value and (not is_secret_name(key.rpartition(".")[2]) or is_plain(key, value)):
            if setting.may_name_files and key == "core.hookspath" and value.startswith(("/", "~")):
                self.scripts.add_hooks(Path(os.path.expanduser(value)))
            elif setting.may_name_files and key in _TEXT_FILES:
                self.scripts.add_text(Path(os.path.expanduser(value)))
            yield key, value

    def _share_command(self, setting: GitSetting) -> Iterator[tuple[str, str]]:
        key, is_safe = setting.key, not may_hold_credential(setting.value)
        are_scripts_whole = self.scripts.add_named_by(setting.value) if is_safe and setting.may_name_files else True
        if key.startswith("filter.") and not (is_safe and are_scripts_whole):
            # Git must stop here. Otherwise it would store the content unfiltered, or encrypted with the marker.
            yield key, _REFUSAL
            yield f"{key.rpartition('.')[0]}.required", "true"
        elif is_safe:
            yield key, setting.value
        else:
            yield key, f"!{_REFUSAL}" if key.startswith("alias.") else _REFUSAL
