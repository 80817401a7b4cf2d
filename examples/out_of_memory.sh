#!/bin/sh
# A job that needs more memory than it asked for, and two ways to give it that.
set -eu
greedy='import time; x = b"x" * 2**27; time.sleep(1); print("done")'

job=$(dibs submit --name greedy --mem 64M -- python3 -c "$greedy")
dibs wait "$job" || dibs show "$job"
dibs update "$job" --mem 256M
dibs requeue --failed "$job"
dibs logs -f "$job"

# Or say beforehand what a second attempt may have.
dibs run --mem 64M --retries 1 --retry-mem 256M -- python3 -c "$greedy"
