"""The file that a job's script is run from."""

import os
from contextlib import suppress

from dibs_agent.shepherd.rights import Rights
from dibs_agent.shepherd.site import Site


def provide(script: bytes, site: Site, rights: Rights) -> None:
    """Reading it costs an array's task far less than writing it would, and finds a task that has changed it."""
    with suppress(OSError):
        file = os.open(site.script_file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if os.read(file, len(script) + 1) == script:
                return
        finally:
            os.close(file)
    for path, content in ((site.lock_file, b""), (site.script_file, script)):
        with open(os.open(draft := f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as written:
            written.write(content)
        rights.hand_over(draft, site.root)
        os.replace(draft, path)
