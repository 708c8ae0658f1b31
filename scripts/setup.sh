# Sourced by the other scripts: creates .venv and installs the package into it if needed, and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${RECBOLE_CDSR_VENV:-$root/.venv}

# The copy of setup.cfg is made last, so an interrupted or outdated install is redone.
if ! cmp -s "$root/setup.cfg" "$venv/installed.cfg"; then
  python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Set PYTHON to one.")'
  echo "Installing into $venv. This takes a few minutes, once." >&2
  [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
  # The tested release of torch, unless the environment already has one.
  "$venv/bin/python" -c 'import torch' 2> /dev/null || "$venv/bin/pip" install --quiet torch==2.13.0
  "$venv/bin/pip" install --quiet --editable "$root[serve,test]"
  cp "$root/setup.cfg" "$venv/installed.cfg"
fi
export PATH=$venv/bin:$PATH
