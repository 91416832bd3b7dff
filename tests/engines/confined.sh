#!/bin/sh
# Runs a command with no network but loopback, and ends all that it leaves behind.
# These engines probe outside addresses, and look up the host's name. Needs root.
exec unshare --net --uts --pid --fork --mount-proc --kill-child sh -ec '
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo    # With only 127.0.0.1, Slurm finds no IPv4.
    hostname localhost
    "$@"' confined "$@"
