#!/usr/bin/env bash
# usage: install.sh PREFIX
# Installs PostgreSQL and Redis where they are absent: from conda-forge into PREFIX, or from Debian's packages.
set -euo pipefail

prefix=$1

has() { command -v "$1" >/dev/null || compgen -G "$prefix/*/bin/$1" >/dev/null; }

has_postgres() { has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }

from_conda() { has micromamba && micromamba create --yes --quiet --prefix "$prefix/$1" --channel conda-forge "$1"; }

from_debian() { has apt-get && [ "$EUID" = 0 ] && apt-get update -qq && apt-get install --yes -qq "$1"; }

give_up() {
    echo "Could not install $1. Install it yourself, or put micromamba on the PATH." >&2
    exit 1
}

# PostgreSQL refuses to run as root, and the user who runs it instead may be shut out of root's folders.
has_postgres || from_debian postgresql || from_conda postgresql || give_up PostgreSQL
has redis-server || from_conda redis-server || from_debian redis-server || give_up Redis
