# dibs simulate examples/carbon.yaml --policy carbon=true,false
start: 2027-03-04 18:00 UTC
clusters:
  - {name: local, intensity: sunny.csv}
  - {name: north, intensity: windy.csv, gpu_watts: 400}
nodes:
  - {name: here, cpus: 32, gpus: 4}
  - {name: there, cpus: 32, gpus: 2, cluster: north}
jobs:
  - {name: train, count: 4, gpus: 2, cpus: 8, time: 4h, runs: 3h, deadline: 24h, cluster: any}
  - {name: sweep, at: 1h, array: 1-64, time: 1h, runs: 40m, deadline: 2027-03-05 17:00 UTC}
  - {name: urgent, at: 2h, cpus: 4, runs: 30m}
