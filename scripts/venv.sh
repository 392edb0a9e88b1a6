# Sourced by the other scripts, with $root set to the checkout.
# shellcheck shell=sh disable=SC2154
venv=$root/.venv

fail() {
  echo "$0: $*" >&2
  exit 2
}

create_venv() {
  python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    fail "slurmgate needs Python 3.10 or newer, and '$python' is not that. Name another with PYTHON=/path/to/python"
  "$python" -c 'import ensurepip, venv' 2>/dev/null ||
    fail "'$python' cannot make a virtual environment: it lacks ensurepip. On Debian or Ubuntu: sudo apt-get install python3-venv"
  echo "Creating $venv" >&2
  "$python" -m venv --clear "$venv"
}

# install_project NAME EXTRAS: does nothing until pyproject.toml changes, or the checkout moves.
install_project() {
  "$venv/bin/pip" --version >/dev/null 2>&1 || create_venv
  stamp=$venv/installed-$1
  wanted=$(echo "$root" && cat "$root/pyproject.toml")
  [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
  echo "Installing slurmgate$2 into $venv" >&2
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root$2" >&2
  printf '%s\n' "$wanted" >"$stamp"
}
