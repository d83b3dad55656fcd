"""What the words of a command line usually mean, whichever program they are for."""

import re

from rig.audit.scan.switches import WRAPPERS, program_name


def any_of(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


# Programs whose arguments are only text.
_SAYS = any_of(r"""echo printf print cat [ef]?grep rg sed awk jq test \[ : git gh curl which type man unset unalias
    pgrep pkill say die fail pass usage notify-send logger write-\w+ c?echo\w+ (\w+_)?(log|print|assert|msg)(_\w+)?
    (\w+_)?(info|warn|warning|error|err|debug|success|note|notice|ok)""")
# Besides the wrappers. In their table these would change which commands the gate asks about.
_STARTS = any_of(r"""pnpx bunx npm pnpm yarn bun deno node pipx pdm pixi mise nix python[\d.]* py hatch (micro)?mamba
    docker(-compose)? podman nerdctl kubectl devcontainer su gosu eval parallel unbuffer script flock tini dumb-init
    caffeinate ssh tmux screen bwrap firejail (ba|da|z|k|a)?sh pwsh powershell cmd call start make cd alias export
    cross-env dotenv op systemd-inhibit chronic taskset [\w.-]*(run|exec|retry|timeout)[\w.-]* \$.*""")
_WRAPS = {wrapper.split()[0] for wrapper in WRAPPERS}
# After these, a tool's name is that of a package or an environment, and -y is the installer's.
INSTALLS = any_of("apt(-get)? apk yum dnf zypper brew pip3? install uninstall add remove update upgrade")
NAMING_OPTIONS = any_of("-n --name -u --user -w --workdir --from --with --package --model --hostname --network")
ASSIGNMENT = re.compile(r"(?:--[\w-]+=|-e(?=[A-Z]))?([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)


def starts_another(word: str) -> bool:
    if len(word) >= 300:
        return False
    return word.startswith("$") or (name := program_name(word)) in _WRAPS or bool(_STARTS.fullmatch(name))


def only_says(word: str) -> bool:
    name = re.sub(r"^\$\{?(echo|printf)\}?$", r"\1", program_name(word)[:100])
    return bool(_SAYS.fullmatch(name)) and not starts_another(name)
