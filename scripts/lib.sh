# shellcheck shell=bash
# Shared by the scripts in this folder.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/rig-dev

# Messages go to stderr, so that stdout stays the wrapped command's own.
say() { printf 'rig: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

new_enough() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

find_python() {
    local name
    if [[ -n ${PYTHON:-} ]]; then
        new_enough "$PYTHON" || die "PYTHON=$PYTHON is not Python 3.11 or newer: name one that is."
        echo "$PYTHON"
        return
    fi
    for name in python3 python3.{20..11}; do
        if new_enough "$name"; then
            echo "$name"
            return
        fi
    done
    die "Python 3.11 or newer is needed (found: $(python3 -V 2>/dev/null || echo none)):" \
        "install one, or name it with PYTHON=/path/to/python."
}

apt_install() {
    local sudo=() manual="apt-get install $*"
    have apt-get || die "missing: $*. There is no apt-get here: install them with your package manager."
    if [[ $(id -u) != 0 ]]; then
        have sudo || die "missing: $*. There is no sudo here: as root, run '$manual'."
        sudo=(sudo)
    fi
    say "installing system packages with ${sudo[*]:+sudo }apt-get: $*"
    if [[ -n ${sudo[*]} ]] && ! sudo true; then
        die "sudo was refused: as root, run '$manual'."
    fi
    # One broken third-party source fails the update, yet the install may still work.
    "${sudo[@]}" apt-get update -qq >&2 || true
    # A newly booted machine is often busy with its own upgrades, so wait for apt's lock.
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >&2 ||
        die "apt-get failed: mend the error above, then run '$manual' as root."
}

# Look for the thing itself before asking dpkg, so that other systems and other installers count too.
installed() {
    case $1 in
        bubblewrap) have bwrap ;;
        ripgrep) have rg ;;
        libc6-dev) gcc -E - <<<'#include <stdio.h>' >/dev/null 2>&1 ;;
        *) have "$1" || [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]] ;;
    esac
}

need_packages() {
    local package missing=()
    for package; do
        installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}"
}

# new_venv DIR: replaces whatever is there.
new_venv() {
    local python
    python=$(find_python) || exit
    # Debian and Ubuntu ship ensurepip apart from Python, in a package per version.
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
        apt_install "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
    fi
    "$python" -m venv --clear "$1" >&2
}

# need_tool NAME REQUIREMENT: installs a tool from PyPI in $CACHE/NAME, away from rig's locked versions.
need_tool() {
    local venv=$CACHE/$1
    if [[ $(cat "$venv/.installed" 2>/dev/null) != "$2" ]] || ! new_enough "$venv/bin/python"; then
        say "installing $2 in $venv"
        new_venv "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$2" >&2
        echo "$2" >"$venv/.installed"
    fi
}

# from_conda_forge NAME VARIABLE PROGRAMS PACKAGE...
# Prints a folder that holds the programs: the one that the variable names, or else one in the cache.
from_conda_forge() {
    local prefix=$CACHE/$1 variable=$2 programs=$3 program
    shift 3
    if [[ -n ${!variable:-} ]]; then
        for program in $programs; do
            [[ -x ${!variable}/$program ]] || die "$variable=${!variable} has no $program: name a folder with $programs."
        done
        echo "${!variable}"
        return
    fi
    mkdir -p "$CACHE"
    # Test workers start at the same moment, and would install over each other.
    exec 9>"$prefix.lock"
    ! have flock || flock 9
    if [[ $(cat "$prefix/.installed" 2>/dev/null) != "$*" ]]; then
        have micromamba || die "this needs $*: install micromamba to have them fetched," \
            "or set $variable to a folder that holds $programs."
        say "installing $* from conda-forge in $prefix"
        rm -rf "$prefix"
        micromamba create --yes --quiet --root-prefix "$CACHE/mamba" --prefix "$prefix" -c conda-forge "$@" >&2 ||
            die "micromamba could not install them: see above."
        echo "$*" >"$prefix/.installed"
    fi
    echo "$prefix/bin"
}
