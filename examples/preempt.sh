#!/bin/sh
# On a personal cluster: an urgent job evicts a training gang, which saves its work and later resumes.
set -eu
until_both_print() {
    until [ "$(dibs logs "$gang" | grep -c "$1")" = 2 ]; do sleep 0.2; done
}

gang=$(dibs submit --name train --tasks 2 --cpus 0.5 --signal USR1 --grace 1m -- python3 "$(dirname "$0")/train.py")
trap 'dibs cancel "$gang"' EXIT
until_both_print begins

all_cpus=$(dibs nodes --json | python3 -c 'import json, sys; print(json.load(sys.stdin)[0]["cpus"])')
dibs run --priority 1 --cpus "$all_cpus" -- dibs why "$gang"

until_both_print resumes
dibs logs "$gang"
