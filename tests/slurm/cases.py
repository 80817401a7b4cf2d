"""Runs the shell snippets of cases.sh against whichever Slurm commands are first on the PATH."""

import re
import subprocess
import tempfile
from pathlib import Path

FIRST_ID = 700_000
RECORDING = Path(__file__).with_name("recorded.json")
_PRELUDE, *_PARTS = re.split(r"^## (.*)\n", Path(__file__).with_name("cases.sh").read_text(), flags=re.MULTILINE)
CASES = dict(zip(_PARTS[::2], _PARTS[1::2], strict=True))
# Slurm cannot call a partition "default". Its stand-in has as many letters, so that columns line up.
_VARYING = {
    r"(?<!\d)(7\d{5}|1000007\d{6,}|1000000\d{7,})(?!\d)": "JOB-ID",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d": "YYYY-MM-DDThh:mm:ss",
    "general": "default",
}


def run_case(name, env):
    with tempfile.TemporaryDirectory() as folder:

        def steady(text):
            for pattern, stand_in in _VARYING.items():
                text = re.sub(pattern, stand_in, text)
            return text.replace(folder, "/HERE")

        command = ["timeout", "--signal=KILL", "60", "bash", "-c", _PRELUDE + CASES[name]]
        done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True)
        files = [path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".sh"]
        found = {
            "status": done.returncode,
            "stdout": steady(done.stdout.decode()),
            "complains": bool(done.stderr),
            "files": sorted([steady(str(path.relative_to(folder))), steady(path.read_text())] for path in files),
        }
    return found, done.stderr.decode()
