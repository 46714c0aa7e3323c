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

# build FOLDER [MESON_OPTION...]: brings $TOP/FOLDER/dimserve up to date.
build() {
    local folder=$TOP/$1
    shift
    mkdir -p "$folder"
    (
        exec 9<"$folder"
        flock 9 # two scripts at once would write over each other's objects
        if [[ ! -f $folder/build.ninja ]]; then
            say "Configuring $folder"
            quietly meson setup "$@" "$folder" "$TOP"
        fi
        say "Building in $folder"
        quietly ninja --quiet -C "$folder"
    )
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
