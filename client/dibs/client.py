"""`Client` and `Job`."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from dibs import context, finding
from dibs.transport import Transport
from dibs_shared import api
from dibs_shared.errors import BadInput, WaitTimeout
from dibs_shared.options import check_word, read_count, read_duration, read_several
from dibs_shared.spec import OPTIONS, JobSpec, make_spec, parse_volume

if TYPE_CHECKING:
    from dibs.keywords import Filters, JobOptions, ListFilters
    from dibs_shared import carbon, rows, usage  # Each command that does not need them starts sooner.

_PROGRESS_SECONDS = 0.2


class Job:
    """A handle on a job. Its methods ask the cluster, so their answers are always current."""

    __slots__ = ("_client", "id")

    def __init__(self, client: "Client", id: int) -> None:
        self._client, self.id = client, id

    def __repr__(self) -> str:
        return f"<dibs.Job {self.id}>"

    def wait(self, timeout: float | None = None) -> api.JobInfo:
        """Returns once it has ended, however that was. Raises `WaitTimeout` after `timeout` seconds."""
        return self._client.wait([self], timeout)[0]

    def show(self) -> api.JobDetail:
        """What it asked for, its state, and its attempts."""
        return self._client.show(self)

    def logs(self) -> str:
        """The output so far. Bytes that are not UTF-8 become U+FFFD; `Client.output` keeps them."""
        return b"".join(chunk.data for chunk in self._client.output(self)).decode(errors="replace")

    def why(self) -> api.Why:
        """What holds it, and what would start it."""
        return self._client.why(self)

    def update(self, **options: "Unpack[JobOptions]") -> None:
        """Changes what it asks for, while it waits."""
        self._client.update(self, options)

    def cancel(self) -> None:
        """Stops it: TERM, then KILL after its grace."""
        self._client.cancel(self)

    def hold(self) -> None:
        """Keeps its waiting tasks from starting."""
        self._client.hold(self)

    def release(self) -> None:
        """Undoes `hold`."""
        self._client.release(self)

    def requeue(self, failed: bool = False, resume: bool = False) -> None:
        """Runs it again; with `failed`, only the tasks that failed, and with `resume` the cancelled ones too."""
        self._client.requeue(self, failed, resume)


Id = Job | api.JobInfo | int | str
Ids = Id | Iterable[Id]


class Client:
    """Finds the cluster as the command line does, unless given `url`, `home` or `token`. Threads may share one."""

    def __init__(
        self, url: str | None = None, home: str | os.PathLike[str] | None = None, token: str | None = None
    ) -> None:
        self.transport = Transport(finding.find(url, home, token))
        self._call = self.transport.call

    def submit(self, command: Sequence[Any], **options: "Unpack[JobOptions]") -> Job:
        """Takes the options of `dibs submit`, with `_` for `-`. `each` is the lines themselves."""
        return self.submit_specs(self.specs([{"command": command, **options}]))[0]

    def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[Job]:
        """One request and one commit: either all of the jobs are made, or none."""
        return self.submit_specs(self.specs(jobs))

    def specs(self, jobs: Iterable[Mapping[str, Any]]) -> list[JobSpec]:
        """Checks the jobs' options, and fills in this process's folder and umask."""
        specs: list[JobSpec] = []
        umask, here = context.umask(), None
        for options in jobs:
            if not isinstance(options, Mapping):
                raise BadInput(f"A job is a dict, such as {{'command': ['echo', 'hi']}}, not {options!r:.60}.")
            given = options.get("cwd")
            cwd = os.fsdecode(given) if isinstance(given, str | bytes | os.PathLike) else given
            if cwd is None or (isinstance(cwd, str) and not cwd.startswith("/")):
                here = here or context.working_folder()
                cwd = os.path.join(here, cwd) if cwd else here
            try:
                spec = make_spec({**options, "cwd": cwd})
            except BadInput as error:
                raise BadInput(f"Job {len(specs) + 1} of the list: {error}" if specs else error) from None
            # A job that waits for others may be waiting for its folder too.
            starts_now = not (spec.hold or spec.is_flexible or spec.after or spec.after_any or spec.after_fail)
            if given and starts_now and not self.transport.place.is_remote and not os.path.isdir(cwd):
                raise BadInput(f"--cwd: there is no folder {cwd!r}. Create it, or check the path.")
            spec.umask = umask
            specs.append(spec)
        return specs

    def submit_specs(self, specs: list[JobSpec], environment: Mapping[str, str] | None = None) -> list[Job]:
        """Submits what `specs` has made, with this process's environment unless given another."""
        if len(specs) > api.MAX_JOBS_PER_REQUEST:
            limit = f"{api.MAX_JOBS_PER_REQUEST:,}"
            raise BadInput(f"One request takes {limit} jobs, not {len(specs):,}. Send several, or an array.")
        variables = context.environment() if environment is None else dict(environment)
        submission = api.Submission(specs, variables | self.transport.place.variables)
        return [Job(self, id) for id in self._call("POST", "/v1/jobs", api.Ids, submission, start=True).ids]

    def dry_run(self, command: Sequence[Any], **options: "Unpack[JobOptions]") -> api.Why:
        """What would become of the job if it were submitted now."""
        return self.dry_run_specs(self.specs([{"command": command, **options}]))[0]

    def dry_run_specs(self, specs: list[JobSpec]) -> list[api.Why]:
        """Tries each of what `specs` has made, alone."""
        return self._call("POST", "/v1/jobs/dry-run", list[api.Why], api.Submission(specs), start=True)

    def why(self, job: Id) -> api.Why:
        """What holds a job, who is ahead, and what would start it."""
        return self._call("GET", f"/v1/jobs/{_name(job)}/why", api.Why)

    def job(self, id: int) -> Job:
        """A handle on a job that was submitted earlier."""
        return Job(self, id)

    def wait(
        self, jobs: Ids, timeout: float | None = None, on_progress: Callable[[api.Progress], None] | None = None
    ) -> list[api.JobInfo]:
        """Returns the jobs, in the order given, once all have ended."""
        ids, ended = _names(jobs), list[api.JobInfo]()
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        step, before = 0.0 if on_progress else api.MAX_WAIT_SECONDS, api.Progress(0, 0, 0)
        while part := ids[len(ended) : len(ended) + api.MAX_WAITED_FOR]:
            left = min(step, max(0, deadline - time.monotonic()))
            now = self._call("POST", "/v1/jobs/wait", api.Progress, api.Wait(part, left))
            whole = api.Progress(before.tasks + now.tasks, before.ended + now.ended, before.failed + now.failed)
            tasks = whole.tasks + len(ids) - len(ended) - len(part)  # A job not yet asked about counts as one.
            if on_progress:
                on_progress(api.Progress(tasks, whole.ended, whole.failed))
                # Counting many jobs costs the coordinator time, so it is asked less often.
                step = _PROGRESS_SECONDS * max(1, len(part) / 2000)
            if now.jobs is not None:
                ended, before = ended + now.jobs, whole
            elif time.monotonic() >= deadline:
                raise WaitTimeout(f"{tasks - whole.ended:,} tasks had not ended after {timeout:g} s.")
        return ended

    def show(self, job: Id) -> api.JobDetail:
        """A job, or one task such as `"12.3"`, with its attempts."""
        return self._call("GET", f"/v1/jobs/{_name(job)}", api.JobDetail)

    def environment(self, job: Id) -> dict[str, str]:
        """The variables that it was submitted with."""
        return self._call("GET", f"/v1/jobs/{_name(job)}/environment", dict[str, str])

    def ls(self, jobs: Ids = (), limit: int | None = None, **filters: "Unpack[ListFilters]") -> list[api.JobInfo]:
        """Unfinished jobs, oldest first. Filters: `all=True` for ended ones too, `user`, `queue`, `name`."""
        return self.page(jobs, limit, **filters).jobs

    def page(self, jobs: Ids = (), limit: int | None = None, **filters: "Unpack[ListFilters]") -> api.JobPage:
        """As `ls`, with the count of all that match."""
        found = api.JobPage([], 0)
        if ids := _names(jobs)[:limit]:
            for start in range(0, len(ids), 300):  # The query has to fit in a request line.
                query = ",".join(map(str, ids[start : start + 300]))
                found.jobs += self._call("GET", f"/v1/jobs?ids={query}", api.JobPage).jobs
            return api.JobPage(found.jobs, len(found.jobs))
        while True:
            size = api.MAX_PAGE if limit is None else min(api.MAX_PAGE, limit - len(found.jobs))
            query = _query({**filters, "limit": size, "after": found.jobs[-1].id if found.jobs else None})
            page = self._call("GET", f"/v1/jobs?{query}", api.JobPage)
            found.jobs += page.jobs
            found.total = page.total
            if len(page.jobs) < size or len(found.jobs) == limit:
                return found

    def rows(self, query: "rows.RowQuery") -> "list[rows.Row]":
        """A flat table of jobs and of arrays' tasks. For many jobs it is several times as quick as `ls`."""
        from dibs_shared.rows import RowPage

        found = RowPage([], query.start)
        while found.next:
            page = self._call("POST", "/v1/jobs/rows", RowPage, msgspec.structs.replace(query, start=found.next))
            found.rows += page.rows
            found.next = page.next
        for before, row in pairwise(found.rows if query.particulars else ()):
            row.particulars = row.particulars or before.particulars
        return found.rows

    def output(self, job: Id, follow: bool = False) -> Iterator[api.Chunk]:
        """The output as bytes, task by task. With `follow`, goes on until the job has ended."""
        request = api.OutputRequest(follow=follow)
        while True:
            output = self._call("POST", f"/v1/jobs/{_name(job)}/output", api.Output, request)
            yield from output.chunks
            if output.done:
                return
            request.cursor = output.cursor

    def send_input(self, job: Id, offset: int, data: bytes) -> bool:
        """Blocks until the task has the data. Returns whether it takes more. Empty data ends its input."""
        return self._feed(job, api.Input(offset, data))

    def resize(self, job: Id, rows: int, columns: int) -> None:
        """Tells a job that has a terminal of its new size."""
        self._feed(job, api.Input(0, b"", (rows, columns)))

    def _feed(self, job: Id, request: api.Input) -> bool:
        while True:
            receipt = self._call("POST", f"/v1/jobs/{_name(job)}/input", api.InputReceipt, request)
            if receipt.taken or receipt.closed:
                return not receipt.closed

    def exec(self, job: Id, command: Sequence[Any]) -> Job:
        """Runs a command inside a running task's allocation, as a job of its own that ends with the task."""
        return self.exec_spec(job, self.specs([{"command": command}])[0])

    def exec_spec(self, job: Id, spec: JobSpec) -> Job:
        """As `exec`, for what `specs` has made."""
        return Job(self, self._call("POST", f"/v1/jobs/{_name(job)}/exec", api.Ids, api.Exec(spec)).ids[0])

    def send_signal(self, job: Id, signal: str, to: str = "all") -> bool:
        """To all of a running task's processes, its "command" alone, or those of one name. Returns whether it runs."""
        return bool(self._call("POST", f"/v1/jobs/{_name(job)}/signal", api.Ids, api.Signalling(signal, to)).ids)

    def cancel(self, jobs: Ids = (), **filters: "Unpack[Filters]") -> list[int]:
        """By id, or by `user`, `queue` or `name`. Like the next three, returns the ids that it changed."""
        return self._change("cancel", api.Selection, jobs, filters)

    def hold(self, jobs: Ids = (), **filters: "Unpack[Filters]") -> list[int]:
        """Keeps waiting tasks from starting. Running ones go on."""
        return self._change("hold", api.Selection, jobs, filters)

    def release(self, jobs: Ids = (), **filters: "Unpack[Filters]") -> list[int]:
        """Lets held jobs start."""
        return self._change("release", api.Selection, jobs, filters)

    def requeue(
        self, jobs: Ids = (), failed: bool = False, resume: bool = False, **filters: "Unpack[Filters]"
    ) -> list[int]:
        """Runs jobs or tasks again, stopping them first if need be. `failed` and `resume` are as for a `Job`."""
        return self._change("requeue", api.Requeue, jobs, {**filters, "failed": failed, "resume": resume})

    def update(self, jobs: Ids, options: Mapping[str, Any], **filters: "Unpack[Filters]") -> list[int]:
        """Changes what waiting jobs ask for."""
        return self._change("update", api.Update, jobs, {**filters, "options": OPTIONS.read_all(options)})

    def _change(self, verb: str, kind: type[api.Selection], jobs: Ids, fields: Mapping[str, Any]) -> list[int]:
        if len(ids := _names(jobs)) > (most := api.MAX_JOBS_PER_REQUEST):
            changed = set[int]()
            ids.sort(key=lambda id: (api.parse_id(str(id))[0], "." in str(id)))
            for start in range(0, len(ids), most):
                # An earlier part may have brought back a job that had failed for want of its parent.
                part = [id for id in ids[start : start + most] if "." in str(id) or int(id) not in changed]
                changed.update(self._change(verb, kind, part, fields))
            return sorted(changed)
        try:
            request = msgspec.convert({"ids": ids, **fields}, kind)
        except msgspec.ValidationError as error:
            raise BadInput(f"{verb}: {error}. The filters are user, queue and name.") from None
        if not request.ids and not request.filtered:
            return []
        return self._call("POST", f"/v1/jobs/{verb}", api.Ids, request).ids

    def nodes(self) -> list[api.NodeInfo]:
        """Each node, with what is requested and used of it."""
        return self._call("GET", "/v1/nodes", list[api.NodeInfo])

    def node(self, name: str) -> api.NodeInfo:
        """One node."""
        check_word(name)
        return self._call("GET", f"/v1/nodes/{_quote(name)}", api.NodeInfo)

    def history(self) -> Iterator[api.PastJob]:
        """The ended jobs that ran, oldest first."""
        page = api.History([], 0)
        while page.after is not None:
            page = self._call("GET", f"/v1/history?after={page.after}", api.History)
            yield from page.jobs

    def usage(
        self,
        by: str | Sequence[str] = ("user", "queue"),
        *,
        since: str | date | None = None,
        until: str | date | None = None,
        user: str | None = None,
        queue: str | None = None,
    ) -> "usage.UsageReport":
        """What `dibs usage` prints. `by` takes `user`, `queue`, and one of `day`, `week`, `month` and `year`."""
        from dibs_shared import usage

        for name in (names := read_several(by)):
            if name not in usage.GROUPINGS:
                raise BadInput(f"--by: {name!r} is not known. Choose from: {', '.join(usage.GROUPINGS)}.")
        days = {key: f"{day:%F}" if isinstance(day, date) else day for key, day in (("since", since), ("until", until))}
        query = _query({"by": ",".join(names), "user": user, "queue": queue, **days})
        return self._call("GET", f"/v1/usage?{query}", usage.UsageReport)

    def running_tasks(self) -> list[api.RunningTask]:
        """Each running task, with what it asked for and uses."""
        return self._call("GET", "/v1/tasks", list[api.RunningTask])

    def volumes(self) -> list[api.VolumeInfo]:
        """Everyone's volumes."""
        return self._call("GET", "/v1/volumes", list[api.VolumeInfo])

    def create_volume(self, name: str, size: str, node: str | None = None) -> None:
        """Without `node`, it is made where its first job runs."""
        self._administer("volumes", parse_volume(f"{name}:{size}")[0], "create", {"size": size, "node": node})

    def delete_volume(self, name: str, forget: bool = False, user: str | None = None) -> None:
        """With all that is in it. `forget` is for one whose node has gone, and `user` for an admin."""
        self._administer("volumes", parse_volume(name)[0], "delete", {"forget": forget, "user": user})

    def label_node(self, name: str, **changes: Any) -> None:
        """Takes `labels`, `taint`, `resource` and `remove`."""
        self._administer("nodes", name, "label", changes)

    def drain_node(self, name: str, reason: str = "") -> None:
        """Gives it no new work. Its tasks go on."""
        self._administer("nodes", name, "drain", {"reason": reason})

    def resume_node(self, name: str) -> None:
        """Undoes `drain_node`."""
        self._administer("nodes", name, "resume")

    def remove_node(self, name: str) -> None:
        """Forgets a node that has gone. Its tasks end as `node-lost`."""
        self._administer("nodes", name, "remove")

    def queues(self) -> list[api.QueueInfo]:
        """Each queue, with what it is due, holds and waits for."""
        return self._call("GET", "/v1/queues", list[api.QueueInfo])

    def create_queue(self, name: str, **options: Any) -> None:
        """Takes the options of `dibs queue create`. It starts a personal cluster that is down."""
        self._administer("queues", name, "create", options)

    def set_queue(self, name: str, **options: Any) -> None:
        """Takes the options of `dibs queue set`."""
        self._administer("queues", name, "set", options)

    def open_queue(self, name: str) -> None:
        """Undoes `close_queue`."""
        self._administer("queues", name, "open")

    def close_queue(self, name: str) -> None:
        """It refuses new jobs. Those that it has still run."""
        self._administer("queues", name, "close")

    def delete_queue(self, name: str) -> None:
        """It must have no jobs and no children."""
        self._administer("queues", name, "delete")

    def policy(self, /, **changes: Any) -> dict[str, Any]:
        """Makes any changes given, and returns the policy."""
        if changes:
            self._call("POST", "/v1/policy", api.Ids, api.Settings(changes))
        return self._call("GET", "/v1/policy", dict[str, Any])

    def clusters(self) -> "list[carbon.ClusterInfo]":
        """This cluster, as `local`, and those that the planner may use."""
        from dibs_shared import carbon

        return self._call("GET", "/v1/clusters", list[carbon.ClusterInfo])

    def add_cluster(self, name: str, token: str, **options: Any) -> "carbon.ClusterInfo":
        """Takes the options of `dibs cluster add`."""
        return self._change_cluster(name, "add", token=token, **options)

    def set_cluster(self, name: str, **options: Any) -> "carbon.ClusterInfo":
        """Takes the options of `dibs cluster set`."""
        return self._change_cluster(name, "set", **options)

    def _change_cluster(
        self, name: str, verb: str, /, token: str | None = None, **options: Any
    ) -> "carbon.ClusterInfo":
        from dibs.intensityfile import read_source
        from dibs_shared import carbon

        check_word(name)
        series = read_source(*(options.pop(key, None) for key in ("intensity", "time_zone", "column")))
        change = carbon.ClusterChange(options, token, series)
        return self._call("POST", f"/v1/clusters/{_quote(name)}/{verb}", carbon.ClusterInfo, change, start=True)

    def remove_cluster(self, name: str, force: bool = False) -> None:
        """With `force`, the jobs that are there are given up."""
        self._administer("clusters", name, "remove", {"force": force})

    def plan(self) -> "carbon.PlanInfo":
        """When and where the flexible jobs will run."""
        from dibs_shared import carbon

        return self._call("GET", "/v1/plan", carbon.PlanInfo)

    def me(self) -> api.Me:
        """Whom the cluster takes you for."""
        return self._call("GET", "/v1/me", api.Me)

    def create_token(
        self, user: str | None = None, node: str | None = None, expires: str | timedelta | None = None
    ) -> str:
        """For a user, or for a node; with `node=""`, for any new node."""
        request = api.NewToken(user, node, None if expires is None else read_duration(expires))
        return self._call("POST", "/v1/tokens", api.MadeToken, request, start=True).token

    def tokens(self) -> list[api.TokenInfo]:
        """Your tokens, or for an admin all, without their secrets."""
        return self._call("GET", "/v1/tokens", list[api.TokenInfo])

    def revoke_tokens(
        self, ids: Iterable[int | str] = (), user: str | None = None, node: str | None = None
    ) -> list[int]:
        """By id, or given the tokens themselves."""
        words = list(map(str, ids))
        numbers = {read_count(word) for word in words if word.isdecimal()}
        request = api.Revoke(numbers, [word for word in words if not word.isdecimal()], user, node)
        return self._call("POST", "/v1/tokens/revoke", api.Ids, request).ids

    def backup(self, path: str | os.PathLike[str]) -> None:
        """The file appears only once it is whole."""
        import tempfile

        target = os.path.realpath(path)
        if not os.access(f"{os.path.dirname(target)}/", os.W_OK) or (
            os.path.exists(target) and not os.path.isfile(target)
        ):
            raise BadInput(
                f"Cannot write a backup to {os.fspath(path)}. Name a file in a folder that you may write to."
            )
        if (home := self.transport.home) and target.startswith(f"{home.folder}/"):
            raise BadInput(f"{home.folder} is the cluster's own folder. Write the backup elsewhere.")
        handle, draft = tempfile.mkstemp(dir=os.path.dirname(target), prefix=".dibs-backup-")
        try:
            with open(handle, "wb") as file:
                self.transport.download("/v1/backup", file.write)
                file.flush()
                os.fsync(handle)
            os.replace(draft, target)
        except BaseException:
            os.unlink(draft)
            raise

    def _administer(self, kind: str, name: str, verb: str, options: Mapping[str, Any] = {}) -> None:
        check_word(name)
        settings = api.Settings(
            {key: read_duration(v) if isinstance(v, timedelta) else v for key, v in options.items()}
        )
        self._call("POST", f"/v1/{kind}/{_quote(name)}/{verb}", api.Ids, settings, start=verb == "create")


def _name(job: Id) -> int | str:
    if isinstance(job, api.JobInfo):
        return job.id if job.task is None else f"{job.id}.{job.task}"
    if isinstance(job, Job):
        return job.id
    if isinstance(job, float):
        raise BadInput(f"Write a task's id as text, as in '{job}': as numbers, 12.1 and 12.10 are the same.")
    api.parse_id(str(job))
    return str(job)


def _names(jobs: Ids) -> list[int | str]:
    return [_name(job) for job in (jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs])]


def _query(fields: Mapping[str, object]) -> str:
    return "&".join(f"{key}={_quote(value)}" for key, value in fields.items() if value is not None)


def _quote(value: object) -> str:
    if isinstance(value, int):
        return str(int(value))
    return "".join(f"%{byte:02x}" for byte in os.fsencode(str(value)))
