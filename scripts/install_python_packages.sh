#!/usr/bin/env bash
# Installs a requirements file into .venv, unless that has been done since the file last changed.
set -euo pipefail
cd "$(dirname "$0")/.."

requirements=$1
installed=.venv/installed-${requirements//\//-}
cmp -s "$requirements" "$installed" && exit 0
# One at a time, since CI installs in the background.
exec {lock}<scripts/install_python_packages.sh
flock "$lock"
cmp -s "$requirements" "$installed" && exit 0

if [[ ! -x .venv/bin/pip ]]; then
  python3 -c 'import ensurepip' 2>/dev/null || scripts/install_packages.sh python3 python3-venv ca-certificates
  python3 -m venv .venv
fi
echo "Installing $requirements into .venv"
# Few of their modules are ever imported, and Python compiles those itself.
.venv/bin/pip install --quiet --no-compile --disable-pip-version-check --requirement "$requirements"
cp "$requirements" "$installed"
