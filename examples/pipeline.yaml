# Try it in an empty folder: dibs wait $(dibs submit -f pipeline.yaml) && cat total.txt
- name: split
  command: [sh, -c, "seq 100 | split --lines 25 --numeric-suffixes=1 --suffix-length 1 - part"]

- name: add
  after: split
  array: 1-4
  command: [awk, "{ sum += $1 } END { print sum }", "part{}"]
  output: sums/{}

- name: total
  after: add
  command: [sh, -c, "cat sums/* | awk '{ sum += $1 } END { print sum }' > total.txt"]

- name: tidy
  after: total
  command: [sh, -c, "rm -rf part? sums"]
