"""A task starts alike whether or not its Python was built with `posix_spawn`'s flag for a session."""

import os
import signal

import pytest

from dibs_agent.shepherd.spawning import spawn, spawn_through_libc

both_ways = pytest.mark.parametrize("start", [spawn, spawn_through_libc])


@both_ways
def test_it_leads_a_session_with_its_own_files_variables_and_signals(start, tmp_path):
    (tmp_path / "in").write_text("given\n")
    script = b'cat; echo "$A" "$0"; cut -d" " -f6 /proc/$$/stat; kill -PIPE $$'
    with (tmp_path / "out").open("wb") as out:
        actions = [(os.POSIX_SPAWN_DUP2, out.fileno(), 1), (os.POSIX_SPAWN_OPEN, 0, f"{tmp_path}/in", os.O_RDONLY, 0)]
        pid = start([b"sh", b"-c", script, b"a b"], {b"A": b"x=\xff"}, actions, [signal.SIGPIPE])
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGPIPE
    assert (tmp_path / "out").read_bytes() == b"given\nx=\xff a b\n%d\n" % pid


@both_ways
def test_a_missing_program_is_an_error(start):
    with pytest.raises(FileNotFoundError):
        start([b"/no/such/program"], {}, [], [])
