import sys

from dibs.slurm.main import main

main(sys.argv[1], sys.argv[2:])
