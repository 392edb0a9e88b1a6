#!/bin/sh
# Runs a command in a network of its own, as HyperQueue's server listens on every address.
# glibc finds no IPv4 address for a name while 127.0.0.1 is the machine's only one.
set -eu
[ "$(id -u)" = 0 ] || user=--map-root-user
exec unshare ${user-} --net sh -ec 'ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec "$@"' sh "$@"
