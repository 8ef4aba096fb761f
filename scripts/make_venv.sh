#!/bin/sh
# Create a virtual environment, in the folder given, with a Python that nnabla has wheels for.
set -eu
venv=$1

versions="3.10 3.9"
if [ "$(uname -m)" = aarch64 ]; then versions="3.9"; fi

has() { command -v "$1" >/dev/null 2>&1; }

# is_version PYTHON VERSION
is_version() {
    [ "$("$1" -c 'import sys; print(sys.implementation.name, "%d.%d" % sys.version_info[:2])' \
        2>/dev/null)" = "cpython $2" ]
}

# Interpreters that are installed already, one on each line.
installed() {
    printf '%s\n' "python$1" python3 python
    if has pyenv; then printf '%s\n' "$(pyenv root)/versions/$1".*/bin/python; fi
    if has uv; then uv python find "$1" 2>/dev/null || true; fi
}

# create_with PYTHON VERSION: on success, the script ends.
create_with() {
    if is_version "$1" "$2" && "$1" -m venv --clear "$venv"; then
        echo "Created $venv with CPython $2."
        exit 0
    fi
}

for version in $versions; do
    if is_version "$venv/bin/python" "$version" && [ -x "$venv/bin/pip" ]; then exit 0; fi
done

for version in $versions; do
    while read -r python; do create_with "$python" "$version"; done <<LIST
$(installed "$version")
LIST
done

version=${versions%% *}
if has uv && uv python install "$version"; then
    create_with "$(uv python find "$version")" "$version"
fi
for tool in micromamba conda; do
    if has $tool && $tool create --yes --quiet --prefix "$PWD/$venv-python" \
        --override-channels --channel conda-forge "python=$version"; then
        create_with "$venv-python/bin/python" "$version"
    fi
done

echo "error: nnabla needs CPython $version, and none was found that can make a virtual" \
    "environment. Get one with 'uv python install $version' or 'pyenv install $version'," \
    "or install micromamba or conda; then run make again." >&2
exit 1
