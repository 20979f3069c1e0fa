# The set-up that scripts/demo and scripts/test share. They set $root, source this file, and call set_up.

venv=$root/.venv
python=$venv/bin/python
driver_package=mesa-vulkan-drivers

say() {
    printf '%s\n' "$*" >&2
}

fail() {
    say "error: $*"
    exit 1
}

is_recent_python() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python3.14 python3.13 python3.12 python3.11 python
    fi
    for candidate; do
        if is_recent_python "$candidate"; then
            printf '%s\n' "$candidate"
            return
        fi
    done
    fail "wgtensor needs Python 3.11 or later. Install it, or name it: PYTHON=/path/to/python $0"
}

make_environment() {
    if is_recent_python "$python" && "$python" -c 'import pip' 2>/dev/null; then
        return
    fi
    base_python=$(find_python) || exit
    say "Making a virtual environment in $venv"
    "$base_python" -m venv --clear "$venv" ||
        fail "could not make a virtual environment. On Debian or Ubuntu, run: sudo apt-get install python3-venv"
}

# The stamp lets a second run start at once, also with no network.
install_package() {
    stamp=$venv/installed-$(printf '%s' "$root$1" | cat - "$root/setup.cfg" | cksum | tr ' ' -)
    if [ ! -e "$stamp" ]; then
        say "Installing wgtensor$1"
        (cd "$root" && "$python" -m pip install --quiet --disable-pip-version-check --editable ".$1") ||
            fail "pip could not install wgtensor$1"
        : >"$stamp"
    fi
}

has_adapter() {
    adapters=$("$python" -c 'import wgtensor; print(len(wgtensor.devices()))') || fail "wgtensor does not start"
    [ "$adapters" != 0 ]
}

install_driver() {
    by_hand="sudo apt-get update && sudo apt-get install $driver_package"
    advice="no WebGPU adapter was found. Install your GPU's driver or, on Debian or Ubuntu, a software one: $by_hand"
    command -v apt-get >/dev/null || fail "$advice"
    if [ "$(id -u)" = 0 ]; then
        set -- env DEBIAN_FRONTEND=noninteractive
    elif sudo -n true 2>/dev/null; then
        set -- sudo -n env DEBIAN_FRONTEND=noninteractive
    else
        fail "$advice"
    fi
    say "No WebGPU adapter was found, so installing $driver_package, which has a software one, with apt-get"
    # One broken source fails the update, though the package may still be there.
    "$@" apt-get update -qq >&2 || true
    "$@" apt-get install -qq -y --no-install-recommends "$driver_package" >&2 ||
        fail "could not install the driver. Run: $by_hand"
    has_adapter || fail "$driver_package is installed, but there is still no adapter. Is VK_DRIVER_FILES set?"
}

# The argument is the extras to install, such as "[test]", or "".
set_up() {
    make_environment
    install_package "$1"
    has_adapter || install_driver
}
