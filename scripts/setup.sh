# Functions shared by scripts/run, scripts/test and scripts/bench. Messages go to stderr.

print_message() { printf '%s\n' "$*" >&2; }
exit_with_error() { print_message "$*"; exit 1; }
has_command() { command -v "$1" >/dev/null 2>&1; }

# Run a command as root.
run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Install each of the given Debian packages that is missing.
install_apt_packages() {
    missing=
    for package; do
        dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null | grep -qx installed ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    print_message "Installing:$missing"
    run_as_root apt-get update -qq >&2 || print_message "Some package lists could not be updated."
    # shellcheck disable=SC2086
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends $missing >&2
}

PYTHON_VERSION=3.15

# Run a command as the user who will use the environment. scripts/test overrides this when it runs as root.
run_as_target_user() { "$@"; }

# Succeed if the interpreter $1 is Python $PYTHON_VERSION or later.
is_supported_python() {
    "$1" -c "import sys; sys.exit(sys.version_info < (${PYTHON_VERSION%.*}, ${PYTHON_VERSION#*.}))" 2>/dev/null
}

# Print every executable named $1 on PATH, one per line.
list_executables() {
    printf '%s\n' "$PATH" | tr : '\n' | while read -r directory; do
        [ ! -x "$directory/$1" ] || printf '%s\n' "$directory/$1"
    done
}

# Print the candidates for Python $1: those on PATH, then those that uv or pyenv installed.
list_python_candidates() {
    list_executables "python$1"
    list_executables python3
    ! has_command uv || uv python find --system --no-project "$1" 2>/dev/null || true
    printf '%s\n' "${UV_PYTHON_INSTALL_DIR:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/uv/python}/cpython-$1"[.-]*/bin/python3 \
        "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$1".*/bin/python3
}

# Print the real path of the first candidate for Python $1 that passes the check $2 and that the target user can run.
select_python() {
    list_python_candidates "$1" | while read -r candidate; do
        "$2" "$candidate" </dev/null || continue
        executable=$("$candidate" -c 'import os, sys; print(os.path.realpath(sys.executable))' </dev/null)
        if run_as_target_user "$executable" -c '' </dev/null 2>/dev/null; then
            printf '%s\n' "$executable"
            break
        fi
    done | grep .
}

# Print the path of a supported Python, or exit with installation instructions.
find_python() {
    select_python $PYTHON_VERSION is_supported_python ||
        exit_with_error "muntin needs Python $PYTHON_VERSION or later. Install it with 'uv python install $PYTHON_VERSION'" \
            "or from https://www.python.org/downloads/, and run this again."
}

# Succeed if the environment $1 has a supported Python and matches the checkout $2 with the extras $3.
is_environment_current() {
    is_supported_python "$1/bin/python" && [ "$(cat "$1/made-from" 2>/dev/null)" = "$(compute_fingerprint "$2" "$3")" ]
}

compute_fingerprint() {
    { echo "$1$2"; cat "$1/pyproject.toml" "$1/scripts/constraints.txt"; } | cksum
}

# Create the environment $1 from the checkout $2 with the extras $3, on the Python $4.
create_environment() {
    print_message "Setting up $1. This takes a minute, once."
    rm -f "$1/made-from"
    is_supported_python "$1/bin/python" && [ "$(readlink -f "$1/bin/python")" = "$4" ] || rm -rf "$1/bin" "$1/lib"
    "$4" -m venv "$1" >&2
    "$1/bin/python" -m pip install -qq --disable-pip-version-check \
        --constraint "$2/scripts/constraints.txt" --editable "$2$3" >&2 ||
        exit_with_error "Could not install muntin's dependencies. Check the network, and run this again."
    compute_fingerprint "$2" "$3" >"$1/made-from"
}
