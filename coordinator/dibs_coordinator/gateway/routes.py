"""Every route, and whom it is for. docs/api.md describes each."""

from collections.abc import Iterator

from dibs_coordinator.gateway.agents import Agents
from dibs_coordinator.gateway.changes import Changes
from dibs_coordinator.gateway.clusters import Clusters
from dibs_coordinator.gateway.custody import Custody
from dibs_coordinator.gateway.entrance import Entrance
from dibs_coordinator.gateway.gateways import Gateways
from dibs_coordinator.gateway.guard import Role, Route
from dibs_coordinator.gateway.queries import Queries
from dibs_coordinator.gateway.status import assets
from dibs_coordinator.gateway.status.board import Board
from dibs_coordinator.gateway.streams import Streams
from dibs_coordinator.gateway.workers import Workers
from dibs_coordinator.service import administration, operations, tokens
from dibs_coordinator.service.dispatcher import Dispatcher
from dibs_shared import api


def routes(
    agents: Agents, entrance: Entrance, gateways: Gateways, dispatcher: Dispatcher, board: Board
) -> Iterator[Route]:
    coordinator = agents.coordinator
    show, change, streams = Queries(coordinator), Changes(coordinator, agents), Streams(coordinator, agents)
    custody, clusters = Custody(coordinator, entrance), Clusters(coordinator, dispatcher)

    yield Route("GET", "/healthz", Role.ANYONE, show.health)
    yield Route("GET", "/v1/me", Role.USER, show.me)

    # Those that name their jobs in the body check each job's owner themselves.
    yield Route("POST", "/v1/jobs", Role.USER, change.by(operations.submit, api.Submission))
    yield Route("POST", "/v1/jobs/update", Role.USER, change.by(operations.update, api.Update))
    yield Route("POST", "/v1/jobs/cancel", Role.USER, change.by(operations.cancel, api.Selection, recalls=True))
    yield Route("POST", "/v1/jobs/hold", Role.USER, change.by(operations.hold, api.Selection, recalls=True))
    yield Route("POST", "/v1/jobs/release", Role.USER, change.by(operations.release, api.Selection))
    yield Route("POST", "/v1/jobs/requeue", Role.USER, change.by(operations.requeue, api.Requeue))
    yield Route("POST", "/v1/jobs/dry-run", Role.USER, show.dry_run)
    yield Route("POST", "/v1/jobs/wait", Role.USER, show.wait)
    yield Route("GET", "/v1/jobs", Role.USER, show.jobs)
    yield Route("GET", "/v1/jobs/{id}", Role.USER, show.job)
    yield Route("GET", "/v1/jobs/{id}/why", Role.USER, show.why)
    yield Route("GET", "/v1/jobs/{id}/environment", Role.OWNER, show.environment)
    yield Route("POST", "/v1/jobs/{id}/output", Role.OWNER, streams.output)
    yield Route("POST", "/v1/jobs/{id}/input", Role.OWNER, streams.input)
    yield Route("POST", "/v1/jobs/{id}/exec", Role.OWNER, change.exec_in)
    yield Route("GET", "/v1/tasks", Role.USER, show.tasks)
    yield Route("GET", "/v1/history", Role.USER, show.history)
    yield Route("GET", "/v1/usage", Role.USER, show.usage)

    workers = Workers(coordinator, agents)
    yield Route("POST", "/v1/workers/send", Role.USER, workers.send)
    yield Route("POST", "/v1/workers/collect", Role.USER, workers.collect)
    yield Route("POST", "/v1/workers/dismiss", Role.USER, change.by(operations.dismiss, api.Selection))

    yield Route("GET", "/v1/volumes", Role.USER, show.volumes)
    yield Route("POST", "/v1/volumes/{name}/create", Role.USER, change.create_volume)
    yield Route("POST", "/v1/volumes/{name}/delete", Role.USER, change.delete_volume)

    yield Route("GET", "/v1/nodes", Role.USER, show.nodes)
    yield Route("GET", "/v1/nodes/{name}", Role.USER, show.node)
    yield Route("GET", "/v1/queues", Role.USER, show.queues)
    yield Route("GET", "/v1/policy", Role.USER, show.policy)
    for noun, verbs in {"node": "label drain resume remove", "queue": "create set open close delete"}.items():
        for verb in verbs.split():
            handle = change.setting(getattr(administration, f"{verb}_{noun}"))
            yield Route("POST", f"/v1/{noun}s/{{name}}/{verb}", Role.ADMIN, handle)
    yield Route("POST", "/v1/policy", Role.ADMIN, change.setting(administration.set_policy))
    yield Route("POST", "/v1/shutdown", Role.ADMIN, change.by(operations.shut_down, api.Shutdown))
    yield Route("POST", "/v1/backup", Role.ADMIN, custody.backup)

    yield Route("GET", "/v1/clusters", Role.USER, clusters.listing)
    for verb in ("add", "set", "remove"):
        yield Route("POST", f"/v1/clusters/{{name}}/{verb}", Role.ADMIN, getattr(clusters, verb))
    yield Route("GET", "/v1/plan", Role.USER, clusters.plan)
    yield Route("POST", "/v1/handovers", Role.USER, clusters.take_orders)

    yield Route("GET", "/", Role.ANYONE, assets.serve)
    yield Route("GET", "/static/{name}", Role.ANYONE, assets.serve)
    yield Route("GET", "/metrics", Role.USER, board.metrics.serve)
    yield Route("GET", "/v1/status", Role.USER, board.overview)
    yield Route("GET", "/v1/status/waits", Role.USER, board.waits)
    yield Route("GET", "/v1/status/nodes", Role.USER, board.nodes)
    yield Route("GET", "/v1/status/nodes/{name}", Role.USER, board.node)
    yield Route("GET", "/v1/status/queues", Role.USER, board.queues)
    yield Route("GET", "/v1/status/jobs", Role.USER, board.jobs)
    yield Route("GET", "/v1/status/jobs/{id}", Role.USER, board.job)
    yield Route("GET", "/v1/status/jobs/{id}/tail", Role.OWNER, board.tail)
    yield Route("GET", "/v1/status/plan", Role.USER, board.plan)

    yield Route("GET", "/v1/tokens", Role.USER, custody.tokens)
    yield Route("POST", "/v1/tokens", Role.USER, custody.create_token)
    yield Route("POST", "/v1/tokens/revoke", Role.USER, change.by(tokens.revoke, api.Revoke))
    yield Route("POST", "/v1/join", Role.JOINER, custody.join)
    yield Route("GET", "/v1/link", Role.NODE, agents.serve)
    yield Route("GET", "/v1/trunk", Role.GATEWAY, gateways.serve)
