# shellcheck shell=bash
# What every file in scripts/suites starts from. A suite runs at the top of the checkout.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
cd "$TOP" || exit

readonly TEST_BUILD=build-test

# test_build [FOLDER SANITIZERS [MESON_OPTION...]]: by default $TEST_BUILD, with ASan and UBSan.
test_build() {
    need_packages build test
    build "${1:-$TEST_BUILD}" -Dwerror=true -Db_sanitize="${2:-address,undefined}" "${@:3}"
}

# run_pytest FOLDER [ARGUMENT...]: tests the binary in that build folder.
run_pytest() {
    need_packages demo stack
    need_python_tools
    # More workers than cores, since the tests mostly wait for servers.
    DIMSERVE_BINARY=$TOP/$1/dimserve pytest --numprocesses 4 --dist worksteal "${@:2}"
}
