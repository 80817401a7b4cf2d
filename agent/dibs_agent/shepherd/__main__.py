"""The template: a lean process that forks a shepherd for each request from the agent."""

import gc
import os
import signal
import socket
import sys

from msgspec import msgpack

from dibs_agent.shepherd.loop import Shepherd
from dibs_agent.shepherd.namespaces import libc
from dibs_agent.shepherd.reading import answer_as_user
from dibs_agent.shepherd.site import Site

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    agent = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # Tasks inherit this as their standard input.
    # Nor should they inherit what nohup, or whatever else started the agent, ignored or blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    prctl, decode = libc.prctl, msgpack.Decoder(Site | None).decode
    gc.freeze()  # Keeps the pages shared with the shepherds.

    while True:
        request, handles, _, _ = socket.recv_fds(agent, 1 << 16, 1)
        if not request:
            return
        with socket.socket(fileno=handles[0]) as listener:
            listener.set_inheritable(False)
            if (pid := os.fork()) == 0:
                agent.close()
                os.setsid()
                prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
                try:
                    if site := decode(request):
                        Shepherd(site, listener).run()
                    else:
                        answer_as_user(listener)
                except BaseException as error:
                    sys.excepthook(type(error), error, error.__traceback__)
                os._exit(0)
        agent.send(pid.to_bytes(4))


if __name__ == "__main__":
    main()
