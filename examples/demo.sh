#!/bin/sh
# A few real jobs on a cluster of their own, which is removed at the end.
set -eu
DIBS_HOME=$(mktemp -d)
export DIBS_HOME
unset DIBS_URL
trap 'dibs down --force; rm -rf "$DIBS_HOME"' EXIT
trap 'exit 130' INT TERM
cd "$DIBS_HOME"

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

show 'dibs run --cpus 1 --mem 1G -- grep Cpus_allowed_list /proc/self/status'
show 'dibs nodes'
show 'dibs submit --name squares --array 1-2000 --output out/{} -- expr {} \* {}'
show 'dibs submit --name total --after 2 -- sh -c "cat out/* | awk '\''{ sum += \$1 } END { printf \"%.0f\\n\", sum }'\''"'
show 'dibs submit --name greedy --mem 64M -- python3 -c "import time; x = b\"x\" * 2**28; time.sleep(9)"'
show 'dibs ls'
show 'dibs wait 2 3 4' || true
show 'dibs logs 3'
show 'dibs show 4'
show 'dibs ls --all'
