# shellcheck shell=bash
# What every script starts from.

set -euo pipefail

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
readonly TOP

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "${0##*/}: $*"
    exit 1
}

# Debian keeps PostgreSQL's server programs off PATH, in a folder for each version.
postgres_program() {
    local newest
    newest=$(compgen -G "/usr/lib/postgresql/*/bin/$1" | sort --version-sort | tail -n 1) || true
    command -v "${newest:-$1}"
}

# holding FOLDER COMMAND...: runs it in a subshell, once no other script holds that folder.
holding() (
    mkdir -p "$1"
    exec 9<"$1"
    flock 9
    "${@:2}"
)

configure_and_build() {
    local folder=$1 targets
    read -ra targets <<<"${TARGETS:-dimserve}"
    if [[ ! -f $folder/build.ninja ]]; then
        say "Configuring $folder"
        quietly meson setup "${@:2}" "$folder" "$TOP"
    fi
    say "Building in $folder"
    quietly ninja --quiet -C "$folder" "${targets[@]}"
}

# build FOLDER [MESON_OPTION...]: brings $TOP/FOLDER/dimserve up to date, or those in $TARGETS.
build() {
    holding "$TOP/$1" configure_and_build "$TOP/$1" "${@:2}"
}

# The build for users, as the Dockerfile makes it.
release_build() {
    build "$1" --buildtype=release -Db_lto=true
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        say "$output"
        die "this failed: $*"
    }
}

source "$TOP/scripts/lib/packages.sh"
