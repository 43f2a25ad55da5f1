#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing.
set -euo pipefail

if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
  echo "This system has no apt, so nothing is installed. Weft needs its equivalents of: $*" >&2
  exit 0
fi

missing=()
for package in "$@"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null || ! sudo true; then
    echo "Some packages are missing, and installing them needs root. As root, run:" >&2
    echo "  apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi

echo "Installing ${missing[*]}"
# One broken third-party source fails the update, yet the install may well succeed.
"${as_root[@]}" apt-get update -qq || true
if ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends "${missing[@]}"; then
  echo "apt could not install: ${missing[*]}" >&2
  echo "Debian 12 has them all; Ubuntu 24.04 has them with 'universe' and 'noble-updates' enabled." >&2
  exit 1
fi
