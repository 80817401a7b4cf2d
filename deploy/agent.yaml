# This node's settings. After a change: systemctl restart dibs-agent. Running tasks go on.

# What is kept back from jobs.
# cpus: 4-63
# keep_cpus: 1
# keep_mem: 4G
# Addresses for --network bridge.
# bridge: 10.77.0.0/24
# Where a gang's other ranks reach this machine. Default: the address that it connects from.
# address: 10.1.0.5

# These two are fixed when it joins. The folder holds its credential, journal, output, scratch and volumes.
# name: gpu-1
# folder: /var/lib/dibs-agent
