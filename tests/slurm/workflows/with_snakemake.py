import subprocess
import sys
from pathlib import Path

command = [sys.executable, "-m", "snakemake", "--snakefile", Path(__file__).with_name("Snakefile"), "--keep-going"]
command += [
    "--executor=slurm",
    "--jobs=4",
    "--slurm-init-seconds-before-status-checks=1",
    "--seconds-between-status-checks=1",
]
done = subprocess.run(
    [*command, "total", "failing", "cancelled"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
)
print(done.stdout, file=sys.stderr)
assert done.returncode == 1 and Path("total").read_text() == "4 2\n9 2\n"
assert "SLURM status is: 'FAILED'" in done.stdout and "SLURM status is: 'CANCELLED'" in done.stdout
print("finished")
