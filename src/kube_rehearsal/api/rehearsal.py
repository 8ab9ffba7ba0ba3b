"""The public face of a rehearsal. docs/python-api.md describes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from kube_rehearsal.api.plan import plan_upgrade, strategy_named
from kube_rehearsal.api.session import Session, check_engine
from kube_rehearsal.api.views import NodeView, WorkloadView, node_view, resolve, workload_view
from kube_rehearsal.checks.chronicle import timeline
from kube_rehearsal.checks.courses import courses
from kube_rehearsal.checks.story import Happening, story
from kube_rehearsal.inputs.cargo import prepare
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import InputError, UpgradeRefusedError
from kube_rehearsal.model.events import MemberChanged
from kube_rehearsal.model.nodes import group_like
from kube_rehearsal.model.objects import GROUP_LABELS, dig, group_of, key_of, labels_of
from kube_rehearsal.model.probe import Probe
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import Result
from kube_rehearsal.model.timeline import Timeline
from kube_rehearsal.model.version import Version
from kube_rehearsal.procedures import skew
from kube_rehearsal.procedures.cluster import (
    kubelet_versions,
    outdated,
    upgrade_cluster,
    upgrade_control_plane,
)


class Rehearsal:
    """A throw-away copy of the cluster that the files describe. It starts when it is first needed."""

    def __init__(
        self,
        *files: str | Path,
        version: str | None = None,
        engine: str = "embedded",
        timings: Mapping[str, float] | None = None,
        programs: str | Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        check_engine(engine)
        stated = None if version is None else Version.parse(version)
        description = describe(read_inputs([*map(Path, files)]), stated, timings or {})
        self._progress = progress or Progress()
        self._session = Session(
            description, self._progress, None if programs is None else Path(programs), engine
        )
        self._engine = self._session.engine
        self._summary = {"from": str(description.version), "engine": engine, "provider": "kubectl"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self, *, keep: bool = False) -> Path | None:
        """Destroy the cluster. With `keep`, leave it up until the kubeconfig that is returned is deleted."""
        return self._session.close(keep=keep)

    def deploy(self, *files: str | Path, as_is: bool = False) -> None:
        """Add the files' objects, and wait until their pods have come as far as they can.

        With `as_is` they keep their images, environment and Secrets. That needs the kind engine.
        """
        inputs = read_inputs([*map(Path, files)])
        if inputs.definition:
            raise InputError("a cluster definition cannot be deployed", inputs.definition.source)
        if as_is:
            self._session.load_as_is(inputs.manifests)
        else:
            self._session.come_to_rest()
            self._session.load(prepare(inputs.manifests, self._session.loaded))
        self._session.come_to_rest()

    def probe(
        self,
        service: str,
        request: str,
        *,
        port: int | None = None,
        host: str | None = None,
        status: int | None = None,
    ) -> None:
        """From now on, send a request such as "GET /healthz" to a Service that was deployed as it is."""
        self._session.probe(service, Probe.parse(request, port, host, status))

    def allow_egress(self) -> None:
        """Let pods reach addresses outside the cluster."""
        self._session.allow_egress()

    def scale(self, workload: str, replicas: int) -> None:
        self._change(self._controller(workload), {"spec": {"replicas": replicas}})

    def set_start_time(self, workload: str, seconds: float) -> None:
        self._change(
            self._controller(workload),
            {"metadata": {"annotations": {annotations.START_SECONDS: str(seconds)}}},
        )

    def set_timing(self, name: str, seconds: float) -> None:
        """Set one of the modelled durations for what happens from now on."""
        self._engine.timings = self._engine.timings.overridden({name: seconds})

    def move(self, workload: str, group: str) -> None:
        """Roll a Deployment onto one node group."""
        deployment = self._controller(workload, ("Deployment",))
        node = self._group(group)[0]
        selector = {key: value for key, value in labels_of(node).items() if key in GROUP_LABELS}
        if not selector:
            raise InputError(f'no label marks the nodes of "{group}", so nothing can select them')
        tolerations = dig(deployment, "spec", "template", "spec", "tolerations", default=[])
        tolerations = [
            *tolerations,
            *({**taint, "operator": "Equal"} for taint in dig(node, "spec", "taints", default=[])),
        ]
        pod = {"nodeSelector": selector, "tolerations": tolerations}
        self._session.begin()
        self._change(deployment, {"spec": {"template": {"spec": pod}}})

    def upgrade(
        self,
        to: str,
        *,
        provider: str | None = None,
        strategy: str | None = None,
        new_groups: str | Path | None = None,
    ) -> Result:
        """Upgrade the control plane and then every node, one minor at a time."""
        session, engine = self._session, self._engine
        self._session.refuse_if_busy()
        plan = plan_upgrade(
            session.description,
            self._control_plane_version(),
            self._nodes(),
            Version.parse(to),
            provider=provider,
            strategy=strategy,
            new_groups=None if new_groups is None else Path(new_groups),
        )
        self._summary.update(to=to, strategy=plan.strategy.value)
        self._progress.say(
            f"Rehearsing {self._control_plane_version()} to {to}: provider kubectl, strategy {plan.strategy}"
        )
        session.not_rehearsed += plan.assumptions
        session.warnings += plan.warnings
        self._obtain(*plan.versions, further_nodes=plan.further_nodes(len(self._nodes())))
        session.begin()
        session.perform(
            upgrade_cluster(
                engine, self._progress, session.nodes, plan.versions, plan.strategy, plan.new_groups
            )
        )
        return self.result()

    def upgrade_control_plane(self, to: str, *, wait: bool = True) -> None:
        """One hop, member by member. Without `wait`, return while the first member is being replaced."""
        self._session.refuse_if_busy()
        current, target = self._control_plane_version(), Version.parse(to)
        skew.check_control_plane_hop(current, target, kubelet_versions(self._nodes()))
        if target.covers(current):
            raise UpgradeRefusedError(f"the control plane is on {current} already")
        self._summary["to"] = to
        self._obtain(target)
        self._session.begin()
        history = self._engine.history
        changes = len(history.of(MemberChanged))
        self._session.perform(
            upgrade_control_plane(self._engine, self._progress, target),
            until=None if wait else lambda: len(history.of(MemberChanged)) > changes,
        )

    def upgrade_nodes(self, to: str, *, group: str | None = None, strategy: str = "in-place") -> None:
        self._session.refuse_if_busy()
        target, chosen = Version.parse(to), strategy_named(strategy)
        skew.check_kubelets({"a node": target}, self._control_plane_version())
        self._session.start()
        due = outdated(self._nodes() if group is None else self._group(group), target)
        if not due:
            raise UpgradeRefusedError(f"no node is older than {to}, so there is nothing to upgrade")
        self._summary.update(to=to, strategy=strategy)
        self._session.begin()
        self._session.perform(self._session.nodes.upgrade(due, self._release_of(target), chosen))

    def add_group(
        self,
        name: str,
        *,
        like: str,
        version: str,
        size: int | None = None,
        zones: Sequence[str] | None = None,
        without_labels: Collection[str] = (),
    ) -> None:
        self._session.refuse_if_busy()
        target = Version.parse(version)
        skew.check_kubelets({f"the node group {name}": target}, self._control_plane_version())
        if name in map(group_of, self._nodes()):
            raise InputError(f'there is a node group "{name}" already')
        peers = self._group(like)
        model = self._session.nodes.definitions.get(like) or group_like(like, peers)
        dropped = [resolve(label, model.labels, f"label of {like}") for label in without_labels]
        labels = {key: value for key, value in model.labels.items() if key not in dropped}
        labels.update({key: name for key, value in labels.items() if value == like and key in GROUP_LABELS})
        group = replace(
            model,
            name=name,
            labels=labels,
            size=model.size if size is None else size,
            zones=tuple(zones or model.zones),
        )
        self._session.begin()
        self._session.perform(self._session.nodes.add_group(group, self._release_of(target)))

    def drain_group(self, name: str, *, delete: bool = False) -> None:
        """Cordon all of the group's nodes, then drain, and with `delete` remove, one after the other."""
        self._session.refuse_if_busy()
        nodes = self._group(name)
        self._session.begin()
        self._session.perform(self._session.nodes.drain_all(nodes, remove=delete))

    def result(self) -> Result:
        """Let the cluster settle, and judge all that has happened since the first change."""
        return replace(self._session.result(), upgrade=dict(self._summary))

    def workload(self, name: str) -> WorkloadView:
        self._session.come_to_rest()
        views = [workload_view(course) for course in courses(list(self._engine.history)).values()]
        key = resolve(name, (view.name for view in views), "workload")
        return next(view for view in views if view.name == key)

    def nodes(self) -> list[NodeView]:
        self._session.come_to_rest()
        return [node_view(node) for node in self._engine.state.all("Node")]

    def control_plane(self) -> dict[str, str]:
        """Each member, and the version that its API server reports."""
        self._session.come_to_rest()
        return {event.member: event.version for event in self._engine.history.of(MemberChanged)}

    def story(self) -> list[Happening]:
        self._session.come_to_rest()
        return story(list(self._engine.history))

    def _report(self) -> tuple[Result, Timeline]:
        """For the command and the plugin; a timeline's rows are not public."""
        result = self.result()
        return result, timeline(list(self._engine.history), result)

    def _diagnostics(self) -> dict[str, str]:
        return self._session.diagnostics()

    def _obtain(self, *versions: Version, further_nodes: int = 0) -> None:
        """Fetch programs first, so that a version which does not exist is refused before anything starts."""
        with self._session.guarded():
            self._engine.check_room(further_nodes)
            for version in (self._session.description.version, *versions):
                self._engine.obtain(version)

    def _release_of(self, version: Version) -> Version:
        running = self._control_plane_version()
        return running if version.covers(running) else version

    def _control_plane_version(self) -> Version:
        if not self._session.started:
            return self._session.description.version
        return min(self._engine.members().values(), key=lambda each: (each.minor, each.patch or 0))

    def _nodes(self) -> list[KubeObject]:
        return self._engine.state.all("Node") if self._session.started else self._session.description.nodes

    def _group(self, name: str) -> list[KubeObject]:
        self._session.start()
        resolve(name, set(map(group_of, self._nodes())), "node group")
        return [node for node in self._nodes() if group_of(node) == name]

    def _controller(self, name: str, kinds: Sequence[str] = ("Deployment", "StatefulSet")) -> KubeObject:
        self._session.come_to_rest()
        bodies = [body for kind in kinds for body in self._engine.state.all(kind)]
        key = resolve(name, map(key_of, bodies), " or ".join(kinds))
        return next(body for body in bodies if key_of(body) == key)

    def _change(self, body: KubeObject, changes: KubeObject) -> None:
        with self._session.guarded():
            self._engine.mirror.patch(body, changes)
        self._session.come_to_rest()
