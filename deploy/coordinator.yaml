# The coordinator's settings. After a change: systemctl restart dibs-coordinator. Running tasks go on.
# `none` takes a limit away. Queues and the policy are not here: see `dibs queue` and `dibs policy`.

# Where users of this machine come in. Clients look for it here.
socket: /run/dibs/api.sock
# Where other machines come in, over TLS.
listen: 0.0.0.0:7464
# The name that tokens carry. Default: this machine's host name.
# address: head.example.org

# Besides root. @name is a Unix group.
# admins: ["@sudo"]
# allow_root: false
# Unfinished jobs of one user. An array is one job.
# max_jobs: 1000000

# After a node has been silent this long, its tasks that have --retries left are run elsewhere.
# node_timeout: 10m
keep_history: 365d
keep_logs: 90d

# An existing Ray, with gateways on its other machines. docs/admin.md says what it needs.
# ray_address: 10.0.0.1:6379
# gateways: 8
