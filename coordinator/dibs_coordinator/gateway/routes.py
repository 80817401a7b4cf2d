"""Every route, and whom it is for. docs/api.md describes each."""

from collections.abc import Iterator
from functools import partial

from dibs_coordinator.gateway import openapi
from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.changes import Changes
from dibs_coordinator.gateway.clusters import Clusters
from dibs_coordinator.gateway.custody import Custody
from dibs_coordinator.gateway.entrance import Entrance
from dibs_coordinator.gateway.gateways import Gateways
from dibs_coordinator.gateway.guard import Role, Route
from dibs_coordinator.gateway.queries import Queries
from dibs_coordinator.gateway.receipts import Desk
from dibs_coordinator.gateway.signals import Signals
from dibs_coordinator.gateway.status import assets
from dibs_coordinator.gateway.status.board import Board
from dibs_coordinator.gateway.streams import Streams
from dibs_coordinator.gateway.table import Tables
from dibs_coordinator.gateway.workers import Workers
from dibs_coordinator.service import administration, operations, requeueing, submitting, tokens, updating
from dibs_coordinator.service.dispatcher import Dispatcher
from dibs_shared import api
from dibs_shared.carbon import CLUSTER_OPTIONS
from dibs_shared.options import Option
from dibs_shared.settings import NODE_CHANGES, POLICY_OPTIONS, QUEUE_OPTIONS
from dibs_shared.spec import CHANGEABLE, OPTIONS

ANYONE, USER, OWNER, ADMIN = Role.ANYONE, Role.USER, Role.OWNER, Role.ADMIN
get, post = partial(Route, "GET"), partial(Route, "POST")
_NONE: dict[str, Option] = {}
_SETTINGS = (
    ("/v1/nodes/{name}/label", administration.label_node, "Set a node's labels, taints and resources.", NODE_CHANGES),
    ("/v1/nodes/{name}/drain", administration.drain_node, "Give a node no new work. Option: reason.", _NONE),
    ("/v1/nodes/{name}/resume", administration.resume_node, "Give a node work again.", _NONE),
    ("/v1/nodes/{name}/remove", administration.remove_node, "Forget a node that has gone.", _NONE),
    ("/v1/queues/{name}/create", administration.create_queue, "Make a queue.", QUEUE_OPTIONS),
    ("/v1/queues/{name}/set", administration.set_queue, "Change a queue.", QUEUE_OPTIONS),
    ("/v1/queues/{name}/open", administration.open_queue, "Let a queue take jobs again.", _NONE),
    ("/v1/queues/{name}/close", administration.close_queue, "Make a queue refuse new jobs.", _NONE),
    ("/v1/queues/{name}/delete", administration.delete_queue, "Delete an empty queue.", _NONE),
    ("/v1/policy", administration.set_policy, "Change the policy.", POLICY_OPTIONS),
)


def routes(
    agents: Agents, entrance: Entrance, gateways: Gateways, dispatcher: Dispatcher, board: Board, workers: Workers
) -> Iterator[Route]:
    coordinator = agents.coordinator
    show, change, streams = Queries(coordinator), Changes(coordinator, agents), Streams(coordinator, agents)
    custody, clusters = Custody(coordinator, entrance), Clusters(coordinator, dispatcher)

    yield get("/healthz", ANYONE, show.health, "Whether the coordinator is up.")
    yield get("/v1/openapi.json", ANYONE, openapi.serve, "This document.")
    yield get("/v1/me", USER, show.me, "Who the caller is.")

    # Those that name their jobs in the body check each job's owner themselves.
    yield post("/v1/jobs", USER, change.by(submitting.submit, api.Submission), "Submit jobs: all, or none.")
    update, changeable = (
        change.in_slices(updating.update, api.Update),
        tuple((name, OPTIONS[name]) for name in CHANGEABLE),
    )
    yield post("/v1/jobs/update", USER, update, "Change what waiting jobs ask for.", changeable)
    cancel, hold = (change.in_slices(one, api.Selection, recalls=True) for one in (operations.cancel, operations.hold))
    yield post("/v1/jobs/cancel", USER, cancel, "Stop jobs or tasks.")
    yield post("/v1/jobs/hold", USER, hold, "Keep jobs' waiting tasks from starting.")
    yield post("/v1/jobs/release", USER, change.in_slices(operations.release, api.Selection), "Let held jobs start.")
    yield post("/v1/jobs/requeue", USER, change.in_slices(requeueing.requeue, api.Requeue), "Run jobs or tasks again.")
    yield post("/v1/jobs/dry-run", USER, show.dry_run, "Where and when jobs would start.")
    yield post("/v1/jobs/wait", USER, show.wait, "Wait up to 30 s for jobs to end.")
    yield post("/v1/jobs/rows", USER, Tables(coordinator).rows, "Jobs and arrays' tasks, as a compact table.")
    yield get("/v1/jobs", USER, show.jobs, "List jobs.")
    yield get("/v1/jobs/{id}", USER, show.job, "A job or a task, in full.")
    yield get("/v1/jobs/{id}/why", USER, show.why, "Why a job waits.")
    yield get("/v1/jobs/{id}/environment", OWNER, show.environment, "A job's environment.")
    yield post("/v1/jobs/{id}/output", OWNER, streams.output, "The next piece of a job's output.")
    yield post("/v1/jobs/{id}/input", OWNER, streams.input, "Send a piece of a job's input.")
    yield post("/v1/jobs/{id}/exec", OWNER, change.exec_in, "Run a command inside a task's allocation.")
    yield post("/v1/jobs/{id}/signal", OWNER, Signals(agents).send, "Send a signal to running tasks.")
    yield get("/v1/tasks", USER, show.tasks, "The running tasks, with what they use.")
    yield get("/v1/history", USER, show.history, "The ended jobs that ran, for a replay.")
    yield get("/v1/usage", USER, show.usage, "Hours, efficiency, carbon and waste.")

    dismiss = change.in_slices(operations.dismiss, api.Selection)
    yield post("/v1/workers/send", USER, workers.send, "Send bytes to an Executor's workers.")
    yield post("/v1/workers/collect", USER, workers.collect, "Wait up to 30 s for workers' replies, or their ends.")
    yield post("/v1/workers/dismiss", USER, dismiss, "End the workers that have not started.")

    yield get("/v1/volumes", USER, show.volumes, "List the volumes.")
    yield post("/v1/volumes/{name}/create", USER, change.create_volume, "Make a volume. Options: size, node.")
    yield post("/v1/volumes/{name}/delete", USER, change.delete_volume, "Delete a volume. Options: forget, user.")

    yield get("/v1/nodes", USER, show.nodes, "List the nodes.")
    yield get("/v1/nodes/{name}", USER, show.node, "A node.")
    yield get("/v1/queues", USER, show.queues, "List the queues.")
    yield get("/v1/policy", USER, show.policy, "The scheduling policy.")
    for path, setting, summary, options in _SETTINGS:
        yield post(path, ADMIN, change.setting(setting), summary, tuple(options.items()))
    shut_down = change.by(operations.shut_down, api.Shutdown)
    yield post("/v1/shutdown", ADMIN, shut_down, "Start nothing for 3 s; with force, cancel what runs.")
    yield post("/v1/backup", ADMIN, custody.backup, "A copy of the store.", content="application/vnd.sqlite3")

    cluster_options = tuple(CLUSTER_OPTIONS.items())
    yield get("/v1/clusters", USER, clusters.listing, "List this cluster and the others.")
    yield post("/v1/clusters/{name}/add", ADMIN, clusters.add, "Add another cluster.", cluster_options)
    yield post("/v1/clusters/{name}/set", ADMIN, clusters.set, "Change a cluster's power or grid.", cluster_options)
    yield post("/v1/clusters/{name}/remove", ADMIN, clusters.remove, "Forget a cluster. Option: force.")
    yield get("/v1/plan", USER, clusters.plan, "The carbon-aware plan.")
    yield post("/v1/handovers", USER, Desk(coordinator).take_orders)

    yield get("/", ANYONE, assets.serve)
    yield get("/static/{name}", ANYONE, assets.serve)
    yield get("/metrics", USER, board.metrics.serve, "For Prometheus.", content="text/plain")
    yield get("/v1/status", USER, board.overview)
    yield get("/v1/status/waits", USER, board.waits)
    yield get("/v1/status/nodes", USER, board.nodes)
    yield get("/v1/status/nodes/{name}", USER, board.node)
    yield get("/v1/status/queues", USER, board.queues)
    yield get("/v1/status/jobs", USER, board.jobs)
    yield get("/v1/status/jobs/{id}", USER, board.job)
    yield get("/v1/status/jobs/{id}/why", USER, board.why)
    yield get("/v1/status/jobs/{id}/tail", OWNER, board.tail)
    yield get("/v1/status/plan", USER, board.plan)

    yield get("/v1/tokens", USER, custody.tokens, "List the tokens.")
    yield post("/v1/tokens", USER, custody.create_token, "Make a token.")
    yield post("/v1/tokens/revoke", USER, change.by(tokens.revoke, api.Revoke), "Revoke tokens.")
    yield post("/v1/join", Role.JOINER, custody.join)
    yield get("/v1/link", Role.NODE, agents.serve)
    yield get("/v1/trunk", Role.GATEWAY, gateways.serve)
