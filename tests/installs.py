"""Installs dibs as its users do, outside the checkout, and uses each library that it depends on.

`python -m tests.installs [--python PATH]... [TOOL:SOURCE]...`, as in `uv:wheel`. By default it tries every tool with
every source, and the lowest versions allowed. It needs a package index, and a git URL installs what is committed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "coordinator/dibs_coordinator/gateway/status/page"
COMMANDS = {
    "pip": '"$PYTHON" -m venv "$PREFIX" && "$PREFIX/bin/pip" install --quiet "$SOURCE"',
    "pipx": 'pipx install --quiet --backend pip --python "$PYTHON" "$SOURCE"',
    "uv": 'uv tool install --quiet --python "$PYTHON" "$SOURCE"',
    "lowest": 'uv venv --quiet --python "$PYTHON" "$PREFIX" && '
    'uv pip install --quiet --python "$PREFIX" --resolution lowest-direct --requirement "$PYPROJECT" "$SOURCE"',
}
MATRIX = [f"{tool}:{source}" for tool in ("pip", "pipx", "uv") for source in ("wheel", "sdist", "git")]
# Run by the installed Python, while the cluster is up.
INSIDE = """
import importlib, importlib.resources, json, pkgutil, sys
import psutil, dibs
from dibs.personal import home, lifecycle, locks

def libraries(pid):
    mapped = " ".join(one.path for one in psutil.Process(pid).memory_maps())
    return [name for name in ("ray", "numpy", "matplotlib", "highspy") if f"site-packages/{name}/" in mapped]

with dibs.Executor() as pool:
    assert pool.submit(lambda: 6 * 7).result() == 42
print(json.dumps({
    "units": {one.name: one.read_text() for one in importlib.resources.files("dibs").joinpath("deploy").iterdir()},
    "agent": libraries(locks.holder(home.Home().lock("agent"))),
    "scheduler": libraries(lifecycle.health(home.Home()).pid),
}))
for package in map(importlib.import_module, ("dibs", "dibs_shared", "dibs_agent", "dibs_coordinator")):
    assert package.__file__.startswith(sys.prefix), package.__file__
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            # From Python 3.14, a field that has its type's name takes that type's place.
            for kind in vars(importlib.import_module(module.name)).values():
                assert not isinstance(kind, type) or "<member" not in str(getattr(kind, "__annotations__", "")), kind
"""


def run(*words, env=None, cwd=None):
    done = subprocess.run(words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def prepare(folder, env, needs_pipx):
    """Gets the tools, and builds the sdist and from that the wheel. Returns the sources by name."""
    run(sys.executable, "-m", "venv", folder / "tools")
    run(folder / "tools/bin/pip", "install", "--quiet", "uv", *["pipx"] * needs_pipx)
    run("uv", "build", "--quiet", "--python", sys.executable, "--out-dir", folder / "dist", ROOT, env=env)
    (wheel,), (sdist,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}


def use(prefix, env):
    def dibs(*words):
        return run(prefix / "bin/dibs", *words, env=env, cwd=prefix)

    try:
        assert dibs("run", "--", "echo", "hi") == "hi\n"
        python = (prefix / "bin/dibs").resolve().with_name("python")
        inside = json.loads(run(python, "-c", INSIDE, env=env, cwd=prefix))
        assert inside["units"] == {one.name: one.read_text() for one in (ROOT / "deploy").iterdir()}
        assert (inside["agent"], inside["scheduler"]) == ([], ["ray", "numpy"])
        web = json.loads(dibs("web", "--json"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {web['token']}")]
        for file in PAGE.iterdir():
            assert opener.open(f"{web['url']}/static/{file.name}").read() == file.read_bytes(), file.name
        assert b"dibs_nodes" in opener.open(f"{web['url']}/metrics").read()
        over_tls = env | {"DIBS_HOME": "", "DIBS_TOKEN": dibs("token", "create", "--user", run("id", "-un").strip())}
        assert "succeeded" in run(prefix / "bin/dibs", "ls", "1", env=over_tls)
    finally:
        dibs("down", "--force")
    dibs("simulate", ROOT / "examples/carbon.yaml", "--report", "report.html")
    assert "<svg" in (prefix / "report.html").read_text()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*MATRIX, "lowest:wheel"], metavar="TOOL:SOURCE")
    parser.add_argument("--python", action="append", help="The first gets every case, and others uv:wheel.")
    given = parser.parse_args()
    first, *others = given.python or [sys.executable]
    with tempfile.TemporaryDirectory(prefix="dibs-installs-") as name:
        folder, prefix = Path(name), Path(name, "prefix")
        env = {k: v for k, v in os.environ.items() if not k.startswith(("DIBS_", "PYTHON", "VIRTUAL_ENV"))}
        env["PATH"] = f"{folder}/tools/bin:{env['PATH']}"
        sources = prepare(folder, env, needs_pipx=any(case.startswith("pipx") for case in given.cases))
        env |= {"PREFIX": str(prefix), "PYPROJECT": f"{ROOT}/pyproject.toml", "DIBS_HOME": f"{prefix}/home"}
        env |= {"PIPX_HOME": f"{prefix}/pipx", "PIPX_BIN_DIR": f"{prefix}/bin", "PIPX_MAN_DIR": f"{prefix}/man"}
        env |= {"UV_TOOL_DIR": f"{prefix}/uv", "UV_TOOL_BIN_DIR": f"{prefix}/bin", "UV_PYTHON_DOWNLOADS": "never"}
        for python, case in [*((first, case) for case in given.cases), *((other, "uv:wheel") for other in others)]:
            began, (tool, source) = time.monotonic(), case.split(":")
            run("sh", "-c", COMMANDS[tool], env=env | {"PYTHON": python, "SOURCE": str(sources[source])}, cwd=folder)
            use(prefix, env)
            shutil.rmtree(prefix)
            print(f"{case} works on {run(python, '--version').strip()} ({time.monotonic() - began:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
