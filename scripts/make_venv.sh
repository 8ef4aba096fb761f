#!/bin/sh
# Create a virtual environment, in the folder given, with a Python that nnabla has wheels for.
set -eu
venv=$1
versions="3.10 3.9"
if [ "$(uname -m)" = aarch64 ]; then versions="3.9"; fi

# is_version PYTHON VERSION
is_version() {
    [ "$("$1" -c 'import sys; print(sys.implementation.name, "%d.%d" % sys.version_info[:2])' \
        2>/dev/null)" = "cpython $2" ]
}

for version in $versions; do
    if is_version "$venv/bin/python" "$version" && [ -x "$venv/bin/pip" ]; then exit 0; fi
done

for version in $versions; do
    for python in "$venv-python/bin/python" "python$version" python3 python \
        "$(pyenv root 2>/dev/null)/versions/$version".*/bin/python \
        "$(uv python find "$version" 2>/dev/null)"; do
        if is_version "$python" "$version" && "$python" -m venv --clear "$venv"; then exit 0; fi
    done
done

version=${versions%% *}
echo "nnabla needs CPython $version. Getting it from conda-forge, into $venv-python."
if ! python3 scripts/get_python.py "$version" "$venv-python"; then
    echo "error: could not get CPython $version. Check the connection and that python3 has pip," \
        "or install CPython $version yourself. Then run make again." >&2
    exit 1
fi
"$venv-python/bin/python" -m venv --clear "$venv"
