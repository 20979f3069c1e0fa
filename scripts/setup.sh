# Finds a Python for start.py, which does the rest. Scripts set $root and then source this file.

venv=$root/.venv
python=$venv/bin/python

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python3.14 python3.13 python3.12 python3.11 python "$python"
    fi
    for candidate; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            printf '%s\n' "$candidate"
            return
        fi
    done
    echo "error: wgtensor needs Python 3.11 or later. Install it, or name it: PYTHON=/path/to/python $0" >&2
    return 1
}

start() {
    base_python=$(find_python) || exit
    exec "$base_python" "$root/scripts/start.py" "$@"
}
