# Sourced by check and generate: enters this folder, and puts the pinned tools on PATH.
cd "$(dirname "${BASH_SOURCE[0]}")"
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rewake
venv=$cache/python-venv
if ! cmp -s requirements-dev.txt "$venv/installed"; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check -r requirements-dev.txt
  cp requirements-dev.txt "$venv/installed"
fi
export PATH=$venv/bin:$PATH PYTHONPYCACHEPREFIX=$cache/python-bytecode
