# Try it: dibs simulate examples/lab.yaml --events
nodes:
  - {name: a, count: 2, cpus: 16, mem: 64G, gpus: 4, disk: 1T, numa: 2, labels: {rack: r1}}
queues:
  - {name: vision, weight: 2, reclaimable: false, cap: {gpus: 6}}
jobs:
  - {name: sweep, user: u1, queue: vision, array: 1-20, gpus: 1, mem: 8G, runs: 10m, time: 15m}
  - {name: train, at: 5m, tasks: 2, gpus: 4, cpus: 8, runs: 1h, grace: 0s}
