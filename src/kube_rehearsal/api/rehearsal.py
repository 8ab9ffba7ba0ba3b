"""`Rehearsal`, the class through which Python programs, the Gherkin steps and the commands use a cluster.

docs/reference/python.md lists the methods that are public. Each checks its arguments, and then has a
procedure run in the session. The calls that lead up to an upgrade are remembered, so that `worst_result` can
repeat them on further clusters with other seeds.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, Self, TypeVar

from kube_rehearsal.api import manifests, single_nodes, workloads
from kube_rehearsal.api.changes import changes_between
from kube_rehearsal.api.cluster_api import ClusterApi
from kube_rehearsal.api.failures import Failures
from kube_rehearsal.api.growth import check_groups_fit, check_objects_fit
from kube_rehearsal.api.operations import Operations
from kube_rehearsal.api.plan import NewGroups, plan_control_plane, plan_scope, plan_upgrade, strategy_named
from kube_rehearsal.api.repairs import Repairs
from kube_rehearsal.api.rollbacks import roll_back_control_plane, roll_back_nodes
from kube_rehearsal.api.selection import Selection, resolve
from kube_rehearsal.api.session import Session, check_engine, check_wait
from kube_rehearsal.api.throughout import EVERY_WORKLOAD, BreachError, Claim
from kube_rehearsal.api.upgrades import Upgrades
from kube_rehearsal.api.views import (
    NodeView,
    PendingPod,
    WorkloadView,
    acceptance,
    control_plane_versions,
    node_view,
    only_workload,
    pending_pods,
    warnings_of,
    workload_views,
)
from kube_rehearsal.checks import seed_search, whole_run
from kube_rehearsal.checks.analysis.story import Happening, check_word, story
from kube_rehearsal.checks.other_way import other_way_message, way_questions
from kube_rehearsal.checks.whole_run import judge_run
from kube_rehearsal.history.record import RehearsalRecord, RunFacts, RunRecord
from kube_rehearsal.inputs.description import describe
from kube_rehearsal.inputs.focus.cut import focused, in_proportion
from kube_rehearsal.inputs.prepare.custom_resources import with_operands
from kube_rehearsal.inputs.prepare.objects import prepare
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.sensitive import Redactor
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import ClusterDescription, Inputs, KubeObject
from kube_rehearsal.model.errors import InputError, Source, UpgradeRefusedError
from kube_rehearsal.model.events import Began, ControlPlaneNodeChanged, Refused
from kube_rehearsal.model.objects import name_of
from kube_rehearsal.model.probe import Probe
from kube_rehearsal.model.progress import Progress
from kube_rehearsal.model.result import OpenQuestion, OperationState, RehearsalWarning, Result
from kube_rehearsal.model.rules import Acceptance
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import listing
from kube_rehearsal.procedures import skew
from kube_rehearsal.procedures.replica_counts import self_heal
from kube_rehearsal.procedures.upgrade import (
    UpgradeScope,
    outdated,
    upgrade_group_of,
    version_of,
)
from kube_rehearsal.procedures.workload_rollouts import ROLLING_KINDS
from kube_rehearsal.providers import GROUP_LABELS, group_of
from kube_rehearsal.providers.nodes import group_like
from kube_rehearsal.providers.settings import parse_setting

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")
_Method = Callable[Concatenate["Rehearsal", _Arguments], _Answer]


def repeatable(method: _Method[_Arguments, _Answer]) -> _Method[_Arguments, _Answer]:
    """Makes a method remember its calls, so that `worst_result` can repeat them on another cluster.

    A call that raises is not remembered, nor is one from within another such method.
    """

    @wraps(method)
    def remembered(self: "Rehearsal", /, *values: _Arguments.args, **named: _Arguments.kwargs) -> _Answer:
        earlier = list(self._calls)
        try:
            answer = method(self, *values, **named)
        finally:
            self._calls = earlier
        earlier.append(lambda other: method(other, *values, **named))
        return answer

    return remembered


class Rehearsal:
    """A throw-away copy of the cluster that the files describe. It starts when it is first needed."""

    def __init__(
        self,
        *files: str | Path,
        version: str | None = None,
        engine: str = "embedded",
        timings: Mapping[str, float] | None = None,
        supplied: Supplied | None = None,
        programs: str | Path | None = None,
        progress: Progress | None = None,
        focus: Sequence[str] = (),
    ) -> None:
        check_engine(engine)
        self._another = partial(
            Rehearsal,
            *files,
            version=version,
            engine=engine,
            timings=timings,
            supplied=supplied,
            programs=programs,
            progress=progress,
            focus=focus,
        )
        self._calls: list[Callable[[Rehearsal], object]] = []
        # Whether a seed is set, or something was done that `_calls` cannot repeat. Either rules out a search.
        self._takes_own_steps = False
        # The number of `Began` events when `upgrade` or `apply` ended. Any more mean that a change followed.
        self._upgraded_at: int | None = None
        # How many of the `Began` events come from calls that `_calls` repeats, such as `roll_out`.
        self._repeatable_changes = 0
        # The rehearsals of the last search for the worst order, and `_changes_asked_for()` at that time.
        self._searched: tuple[list[RehearsalRecord], int] = [], -1
        # What that search found to depend on a provider or a setting that the input does not show.
        self._way_questions: tuple[OpenQuestion, ...] = ()
        stated = None if version is None else Version.parse(version)
        self._files, self._supplied = [*map(Path, files)], replace(supplied or Supplied(), version=version)
        inputs = read_inputs(self._files, self._supplied, progress)
        # The cluster as the files define it, and as a Terraform plan among them would leave it.
        self._defined, self.planned = inputs.definition, inputs.planned
        self._listed = inputs.listed
        redactor = (
            Redactor().including(self._defined, inputs.manifests).including(self.planned, inputs.manifests)
        )
        description = describe(inputs, stated, timings or {})
        binaries = None if programs is None else Path(programs)
        self._new_session = partial(
            Session, progress=progress or Progress(), programs=binaries, engine=engine, redactor=redactor
        )
        self._accepted: list[Acceptance] = []
        # Whether the caller has been told that an operation was interrupted.
        self.interruption_seen = False
        names = [focus] if isinstance(focus, str) else focus
        self._open(focused(description, names) if names else description)

    def _open(self, description: ClusterDescription) -> None:
        self.session = self._new_session(description)
        self._engine = self.session.engine
        self._operations = Operations(self.session)
        self._upgrades = Upgrades(self.session, self._operations)
        self._cluster_api = ClusterApi(self.session, self._operations)
        self._failures = Failures(self.session, self._operations)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.session.redactor.hide_in(error)
        self.close()

    def close(self, *, keep: bool = False) -> Path | None:
        """Destroy the cluster, and return None.

        With `keep`, leave it up and return its kubeconfig. It then runs until that file is deleted.
        """
        return self.session.close(keep=keep)

    @repeatable
    def focus(self, *workloads: str) -> None:
        """Cut the cluster down to these workloads, what they depend on, and the nodes that they need.

        The result then holds for those workloads only. This must be the first call.
        """
        whole = self.session
        if not workloads:
            raise InputError("name at least one workload to focus on")
        if self._calls or self._takes_own_steps or whole.started or whole.description.focus:
            raise InputError("set the focus once, right after naming the cluster")
        self._open(focused(whole.description, workloads))
        self.session.registries = whole.registries
        whole.close(keep=False)

    @repeatable
    def deploy(self, *files: str | Path, as_is: bool = False) -> None:
        """Add the files' objects to the cluster, and wait until their pods are ready or can get no further.

        With `as_is` they keep their images, environment and Secrets, which needs the kind engine. Without it,
        an object that Kubernetes refuses raises `InputError` once the others are in the cluster. While an
        operation is running, manifests are applied at once, and their pods are not waited for.
        """
        inputs, session = self._read_manifests(files, "deployed"), self.session
        if self._operations.is_busy and not (as_is or any(map(manifests.is_cluster_state, inputs.manifests))):
            with self._operations.changing():
                manifests.check_applicable(session, inputs.manifests)
                manifests.apply_manifests(session, inputs, self._listed)
            return
        check_objects_fit(session, with_operands(inputs.manifests, session.loaded))
        session.deployed_on.setdefault(session.control_plane_version().minor, []).extend(inputs.manifests)
        session.originals += inputs.manifests
        session.released += inputs.released
        if as_is:
            session.load_as_is(inputs.manifests)
        else:
            session.come_to_rest()
            session.await_api()
            earlier = len(self._engine.history.of(Refused))
            prepared = prepare(with_operands(inputs.manifests, session.loaded), session.loaded)
            session.load(replace(prepared, remarks=(*inputs.notes, *prepared.remarks)))
            if refusals := self._engine.history.of(Refused)[earlier:]:
                raise InputError("\n".join(each.reason for each in refusals))
        session.come_to_rest()

    @repeatable
    def apply_manifests(self, *files: str | Path) -> None:
        """Create the files' new objects and change the others, as `kubectl apply` does.

        A workload whose pod template changes is rolled out, and the rules on the input see the new objects.
        """
        inputs = self._read_manifests(files, "applied")
        with self._operations.changing():
            manifests.check_applicable(self.session, inputs.manifests)
            self._begin_a_repeatable_change()
            manifests.apply_manifests(self.session, inputs, self._listed)

    @repeatable
    def upgrade_addon(self, name: str, to: str) -> None:
        """Move an add-on of the table, such as "karpenter", to another release, and roll out its pods."""
        changed, pins = manifests.addon_on_release(self.session, name, to)
        with self._operations.changing():
            self._begin_a_repeatable_change()
            manifests.upgrade_addon(self.session, changed, pins)

    @repeatable
    def roll_out(self, workload: Selection) -> None:
        """Replace the pods of Deployments, StatefulSets or DaemonSets, each by its own strategy."""
        with self._operations.changing():
            bodies = workloads.controllers(self.session, workload, ROLLING_KINDS)
            self._begin_a_repeatable_change()
            workloads.restart(self.session, bodies)

    def restart(self, workload: Selection) -> None:
        """Act as `kubectl rollout restart`. No new image is run here, so this is the same as `roll_out`."""
        self.roll_out(workload)

    @repeatable
    def probe(
        self,
        service: str,
        request: str,
        *,
        port: int | None = None,
        host: str | None = None,
        status: int | None = None,
    ) -> None:
        """From now on, have the prober send a request such as "GET /healthz" to a Service.

        The Service must come from `deploy(as_is=True)`, so this needs the kind engine.
        """
        self.session.probe(service, Probe.parse(request, port, host, status))

    @repeatable
    def allow_egress(self) -> None:
        """Let pods reach addresses outside the cluster. This needs the kind engine."""
        self.session.allow_egress()

    @repeatable
    def check_images(self) -> None:
        """Ask the registries of the pods that move whether they have the images for those pods' new nodes.

        This calls addresses from the input, with your Docker logins. A pod whose image is gone, or is for
        another platform, does not start. If a registry gives no answer, that is an open question.
        """
        self.session.check_images()

    @repeatable
    def scale(self, workload: Selection, replicas: int) -> None:
        with self._operations.changing():
            workloads.scale(self.session, workloads.controllers(self.session, workload), replicas)

    @repeatable
    def scale_to_minimum(self) -> None:
        """Scale each autoscaled workload down to its autoscaler's minimum, such as an HPA's minReplicas."""
        workloads.scale_to_minimum(self.session)

    @repeatable
    def set_start_time(self, workload: Selection, seconds: float) -> None:
        self._annotate(workload, {annotations.START_SECONDS: str(seconds)})

    @repeatable
    def set_workloads(
        self, pattern: Selection, *, start_seconds: float | None = None, min_ready: int | None = None
    ) -> list[str]:
        """Set the start-up time or min-ready of the workloads that match a pattern such as "shop/*".

        It returns their names. min-ready alone skips workloads that cannot have an outage, such as DaemonSets
        and Jobs.
        """
        if any(value is not None and value < 0 for value in (start_seconds, min_ready)):
            raise InputError("a start-up time and min-ready must be 0 or more")
        with self._operations.changing():
            return workloads.state_of_workloads(self.session, pattern, start_seconds, min_ready)

    def set_seed(self, seed: int) -> None:
        """Set the seed, which fixes the upgrade's node order, scheduler ties and replica counts.

        `worst_result` then tries no other seed.
        """
        self.session.node_groups.ordering.choose(seed)
        self._takes_own_steps = True

    @repeatable
    def set_quorum(self, workload: Selection, ready_pods: int) -> None:
        if ready_pods < 1:
            raise InputError(f"a quorum must be 1 or more, not {ready_pods}")
        self._annotate(workload, {annotations.QUORUM: str(ready_pods)})

    @repeatable
    def set_failing(self, workload: Selection, *, on: str) -> None:
        """Make the workload's pods fail to get ready on nodes of this version."""
        self._annotate(workload, {annotations.FAILS_ON: str(Version.parse(on))})

    @repeatable
    def self_heal(self, workload: Selection, *, ignore_replicas: bool = False) -> None:
        """From now on, model Argo CD's self-heal, which restores the workload's present replica count.

        With `ignore_replicas`, Argo CD leaves the count alone.
        """
        with self._operations.changing():
            for in_git in workloads.controllers(self.session, workload):
                self.session.runner.stand_by(self_heal(self._engine, in_git, ignore_replicas=ignore_replicas))

    @repeatable
    def set_timing(self, name: str, seconds: float) -> None:
        """Set a modelled duration, such as "pod-start", for what happens from now on."""
        self._engine.timings = self._engine.timings.overridden({name: seconds})

    def move(self, workload: Selection, group: str) -> None:
        """Roll Deployments onto one node group, by giving them that group's nodeSelector and tolerations."""
        with self._operations.changing():
            deployments = workloads.controllers(self.session, workload, ("Deployment",))
            workloads.move(self.session, deployments, group, self._group(group)[0])

    @repeatable
    def configure(self, setting: str, value: str | float | bool, *, group: str | None = None) -> None:
        """Set a provider's setting, such as "max-surge", for later upgrades of all node groups or of one."""
        self.session.node_groups.choices.state(setting, parse_setting(setting, value), group)

    @repeatable
    def upgrade(
        self,
        to: str,
        *,
        provider: str | None = None,
        strategy: str | None = None,
        new_groups: str | Path | None = None,
        only: Sequence[str] = (),
        order: Sequence[str] = (),
    ) -> Result:
        """Upgrade the control plane and then the nodes, one minor version at a time, and return `result()`.

        `only` limits the upgrade to some node groups, and `order` names those to begin with. `new_groups` is
        a file that defines the groups which replace the old ones.
        """
        self._operations.refuse_if_busy()
        if provider is not None:
            self.configure("provider", provider)
        green = (
            None
            if new_groups is None
            else NewGroups.read(Path(new_groups), replace(self._supplied, version=to))
        )
        self.session.redactor = self.session.redactor.including(
            green.definition if green else None, self.session.originals
        )
        if green:
            green = replace(green, definition=in_proportion(green.definition, self.session.description))
        plan = plan_upgrade(
            self.session.node_groups.choices,
            self.session.control_plane_version(),
            self.session.nodes(),
            Version.parse(to),
            strategy=strategy_named(strategy),
            new_groups=green,
            only=only,
            order=order,
        )
        if plan.scope.new_groups:
            check_groups_fit(self.session, plan.scope.new_groups, plan.settings, Source(str(new_groups)))
        with self._as_the_whole_upgrade():
            self._upgrades.carry_out(f"the upgrade of the cluster to {to}", plan, to)
        return self.result()

    @repeatable
    def apply(self, variables: Mapping[str, str] | None = None) -> None:
        """Rehearse `terraform apply` of the plan among the files.

        Without a plan, it applies what setting these `variables` changes in the Terraform source.
        """
        self._operations.refuse_if_busy()
        if self.session.description.focus:
            raise InputError(
                "Terraform changes whole node groups, so it cannot be applied under --focus; "
                "name the upgrade with --to and --strategy instead"
            )
        after = self.planned
        supplied = replace(self._supplied, variables={**self._supplied.variables, **(variables or {})})
        if variables and not after:
            after = read_inputs(self._files, supplied, self.session.progress).definition
        elif variables:
            raise InputError("a plan has its variables already, so it takes no others")
        if not (self._defined and after):
            raise InputError("there is nothing to apply: give a Terraform plan, or variables for its source")
        check_groups_fit(
            self.session, after.groups, [each.name for each in self._defined.groups], after.source
        )
        self.session.redactor = self.session.redactor.including(after, self.session.originals)
        current = self.session.control_plane_version()
        with self._as_the_whole_upgrade():
            self._upgrades.apply(
                changes_between(self._defined, after, current, self.session.nodes()), self.session.nodes()
            )
        self._defined, self._supplied = after, supplied

    def upgrade_control_plane(self, to: str, *, wait: bool = True, stepwise: bool = False) -> None:
        """Upgrade the control plane by at most one minor version, or with `stepwise` by one after another.

        With `wait=False`, return as soon as its first node has gone down for the upgrade.
        """
        self._operations.refuse_if_busy()
        current, target = self.session.control_plane_version(), Version.parse(to)
        choices = self.session.node_groups.choices
        plan = plan_control_plane(choices, current, self.session.nodes(), target, stepwise=stepwise)
        self._upgrades.carry_out(f"the upgrade of the control plane to {to}", plan, to, wait=wait)

    def upgrade_nodes(
        self,
        to: str | None = None,
        *,
        group: str | None = None,
        nodes: int | Sequence[str] | None = None,
        strategy: str | None = None,
        wait: bool = True,
    ) -> None:
        """Upgrade all nodes or one group's. Without `to`, roll them as for a new node image.

        `nodes` limits the upgrade to the nodes with these names, or to this many, taken by name.
        With `wait=False`, return as soon as the first node changes or a new one is ordered.
        """
        self._operations.refuse_if_busy()
        chosen, target = strategy_named(strategy), None if to is None else Version.parse(to)
        if target:
            skew.check_kubelets({"a node": target}, self.session.control_plane_version())
        self.session.start()
        covered = self.session.nodes() if group is None else self._group(group)
        if target and not outdated(covered, target):
            raise UpgradeRefusedError(f"no node is older than {to}, so there is nothing to upgrade")
        names, subject = None, f"the node group {group}" if group else "the nodes"
        if nodes is not None:
            covered = single_nodes.picked(covered, target, nodes)
            names = list(map(name_of, covered))
            subject = listing(names)
        version = target or version_of(covered)
        groups = None if group is None and names is None else set(map(upgrade_group_of, covered))
        scope = UpgradeScope(
            [version], False, groups, strategy=chosen, image_only=target is None, nodes=names
        )
        what = f"the upgrade of {subject} to {to or 'a new image'}"
        plan = plan_scope(self.session.node_groups.choices, self.session.nodes(), scope)
        self._upgrades.carry_out(what, plan, str(version), wait=wait)

    def operation(self) -> str:
        """Return the present state of the latest upgrade, drain or rollout, such as "running" or "failed"."""
        state = self._operations.latest.state
        self.interruption_seen |= state is OperationState.INTERRUPTED
        return state.value

    def wait(self, seconds: float | None = None) -> None:
        """Advance the rehearsal clock by `seconds`, or with None until all that is under way has ended."""
        if seconds is None:
            self.session.come_to_rest()
        else:
            self.session.let_pass(seconds)

    def disconnect(self) -> None:
        """Act as if the client that started the running operation had lost its connection.

        An operation that the client drives, as with kubectl, is interrupted. One that a cloud runs goes on.
        """
        self._operations.disconnect()

    def pause(self, seconds: float | None = None) -> None:
        """Stop the running operation, if there is one, once the nodes that it has begun with are done.

        After `seconds` it goes on while the next calls are made. Otherwise it waits for `resume`.
        """
        if seconds is not None:
            check_wait(seconds)
        has_work_left = self._operations.pause()
        if seconds is None:
            return
        self.session.let_pass(seconds)
        self._operations.end_pause()
        if has_work_left:
            self._operations.resume(wait=False)

    def resume(self, *, wait: bool = True) -> None:
        """Go on after a pause, or resume the latest operation if it failed, stalled or was interrupted."""
        self._operations.resume(wait=wait)

    def cordon(self, node: str) -> None:
        single_nodes.set_cordon(self.session, node, cordoned=True)

    def uncordon(self, node: str) -> None:
        single_nodes.set_cordon(self.session, node, cordoned=False)

    def drain(self, node: str) -> None:
        """Cordon the node and evict its pods with kubectl. It stays cordoned, unless that is blocked."""
        single_nodes.drain(self.session, node)

    def require_throughout(self, text: str, claim: Claim) -> None:
        """From the first change on, call `claim` whenever something may have been harmed.

        If it raises an AssertionError, the running operation is stopped, the cluster comes to rest, and the
        call that is under way raises an AssertionError that says when and why. `text` names the claim.
        """
        if not self._engine.history.of(Began):
            self.session.come_to_rest()
        self.session.throughout.add(text, claim)

    def check_throughout(self) -> None:
        """Let the cluster settle, and check the claims of `require_throughout` a last time.

        Only here does a claim that cannot be judged, as while a question is open, raise its `EngineError`.
        The claims must also hold in the orders that `worst_result` tries.
        """
        claims = self.session.throughout
        claims.check_in_full(self)
        if claims.are_stated:
            self.worst_result()
            if len((record := self.record()).parts) > 1:
                claims.check_in_other_orders(record)

    def roll_back(self) -> None:
        """Undo a blue-green upgrade, running or not, whose blue nodes are still there."""
        self._operations.roll_back()

    def roll_back_control_plane(self) -> None:
        """Take the control plane back one minor version, if its provider offers that and no node is newer.

        An object that was deployed since the upgrade is a finding if the older version cannot serve it.
        """
        self.session.start()
        roll_back_control_plane(self.session, self._operations)

    def roll_back_nodes(self, *, group: str | None = None) -> None:
        """Take all nodes or one group's back to their previous version, if their provider offers that."""
        self.session.start()
        roll_back_nodes(
            self.session, self._operations, self.session.nodes() if group is None else self._group(group)
        )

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
        self._operations.refuse_if_busy()
        target = Version.parse(version)
        skew.check_kubelets({f"the node group {name}": target}, self.session.control_plane_version())
        if name in map(group_of, self.session.nodes()):
            raise InputError(f'there is a node group "{name}" already')
        peers = self._group(like)
        model = self.session.node_groups.definitions.get(like) or group_like(like, peers)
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
        check_groups_fit(self.session, [group])
        self._upgrades.add_group(group, target, like)

    def drain_group(self, name: str, *, delete: bool = False) -> None:
        """Drain the group's nodes with kubectl, or with `delete`, delete it as its provider does."""
        self._operations.refuse_if_busy()
        self._upgrades.drain_group(name, self._group(name), delete=delete)

    def cluster_api(self) -> ClusterApi:
        """Return the Cluster API steps: a bootstrap cluster, the move, and patches."""
        self._takes_own_steps |= self._upgraded_at is None
        return self._cluster_api

    def failures(self) -> Failures:
        """Return the steps that make nodes, zones and hosts die, get cut off or come back."""
        self._takes_own_steps |= self._upgraded_at is None
        return self._failures

    def repairs(self) -> Repairs:
        """Return the steps that repair a cluster after a loss."""
        return Repairs(self.session, lambda: self._failures.machines)

    def accept_question(self, kind: str, workload: str, reason: str) -> None:
        """From now on, open questions of this kind about the workloads that match are marked as accepted."""
        self._accepted.append(acceptance(kind, workload, reason))

    def result(self) -> Result:
        """Let the cluster settle, and judge all that has happened in this one run since the first change."""
        return self._judged([self.session.record()], was_searched=False).result

    def worst_result(self) -> Result:
        """Return the result as `rehearse upgrade` gives it, after the search for the worst node order.

        Where the order or the placement may matter, it repeats the calls made so far on up to three further
        clusters, and again if the nodes may be upgraded in another way. There is no search, and this equals
        `result()`, if a seed was set, or if the cluster was changed by anything but one `upgrade` or `apply`
        and the calls that set it up or change workloads.
        """
        is_repeatable = not self._takes_own_steps and self._upgraded_at == len(self._engine.history.of(Began))
        if is_repeatable and self._searched[1] != self._changes_asked_for():
            self._searched = (
                seed_search.search(self.session.record(), self._repeated),
                self._changes_asked_for(),
            )
            self._way_questions = self._ask_about_the_way(self._searched[0])
        return self.record().result if is_repeatable else self.result()

    def record(self) -> RunRecord:
        """Return the histories and the result, from which a scenario's reports are made.

        If `worst_result` has searched and nothing has changed since, they include the rehearsals of that
        search. This method starts no search itself.
        """
        if self._searched[1] == self._changes_asked_for():
            return self._judged(self._searched[0], was_searched=True)
        try:
            part = self.session.record()
        except BreachError:
            # The report is due even if a claim is breached only while the cluster settles for it.
            part = self.session.record()
        return self._judged([part], was_searched=False)

    def workload(self, name: str) -> WorkloadView:
        return only_workload(name, self.workloads(name))

    def workloads(self, selection: Selection = EVERY_WORKLOAD) -> list[WorkloadView]:
        """Let the cluster settle, and return the workloads that the selection names. There must be one."""
        self.session.come_to_rest()
        return workload_views(list(self._engine.history), selection)

    def pending_pods(self) -> list[PendingPod]:
        self.session.come_to_rest()
        return pending_pods(list(self._engine.history))

    def warnings(self, kind: str) -> list[RehearsalWarning]:
        """Return the result's warnings of one kind. A kind that does not exist raises `InputError`."""
        return warnings_of(self.result, kind)

    def nodes(self) -> list[NodeView]:
        self.session.come_to_rest()
        return [node_view(self._engine.state, node) for node in self._engine.state.all("Node")]

    def control_plane(self) -> dict[str, str]:
        """Map each control-plane node to the version that its API server reports."""
        self.session.come_to_rest()
        return control_plane_versions(self._engine.history.of(ControlPlaneNodeChanged))

    def story(self, what: str | None = None) -> list[Happening]:
        """Let the cluster settle, and list its events: all, or those of one type such as "cordoned"."""
        if what is not None:
            check_word(what)
        self.session.come_to_rest()
        return [each for each in story(list(self._engine.history)) if what in (None, each.what)]

    def _judged(self, parts: Sequence[RehearsalRecord], *, was_searched: bool) -> RunRecord:
        questions = self._way_questions if was_searched else ()
        facts = RunFacts(was_searched=was_searched, accepted=tuple(self._accepted), questions=questions)
        return RunRecord(
            "scenario", "", judge_run("scenario", parts, facts), "", whole_run.ranked(parts), facts
        )

    def _ask_about_the_way(self, parts: Sequence[RehearsalRecord]) -> tuple[OpenQuestion, ...]:
        facts, settings = RunFacts(was_searched=True), self.session.other_way
        result = judge_run("scenario", parts, facts)
        if not settings or result.other_errors:
            return ()
        repeated = partial(self._repeated, settings=settings)
        other = judge_run("scenario", seed_search.search(repeated(0), repeated), facts)
        return tuple(way_questions(result, other, settings))

    def _repeated(self, seed: int, settings: Mapping[str, str] | None = None) -> RehearsalRecord:
        self.session.progress.say(other_way_message(settings) if settings else whole_run.rerun_message(seed))
        with self._another() as other:
            for key, value in (settings or {}).items():
                group, _, name = key.rpartition(".")
                other.session.node_groups.choices.state(name, parse_setting(name, value), group)
            other.session.registries = self.session.registries
            other.set_seed(seed)
            with other.session.noting_a_failure():
                for call in self._calls:
                    call(other)
            return other.session.record()

    @contextmanager
    def _as_the_whole_upgrade(self) -> Iterator[None]:
        self._takes_own_steps |= len(self._engine.history.of(Began)) > self._repeatable_changes
        yield
        self._upgraded_at = len(self._engine.history.of(Began))

    def _changes_asked_for(self) -> int:
        return len(self._calls) + len(self._engine.history.of(Began))

    def _group(self, name: str) -> list[KubeObject]:
        self.session.start()
        resolve(name, set(map(group_of, self.session.nodes())), "node group")
        return [node for node in self.session.nodes() if group_of(node) == name]

    def _annotate(self, workload: Selection, stated: dict[str, str]) -> None:
        with self._operations.changing():
            workloads.annotate(self.session, workloads.controllers(self.session, workload), stated)

    def _begin_a_repeatable_change(self) -> None:
        earlier = len(self._engine.history.of(Began))
        self.session.begin()
        self._repeatable_changes += 1
        if self._upgraded_at == earlier:
            self._upgraded_at += 1

    def _read_manifests(self, files: Sequence[str | Path], participle: str) -> Inputs:
        supplied = replace(self._supplied, version=str(self.session.control_plane_version()))
        inputs = read_inputs([*map(Path, files)], supplied, self.session.progress)
        if inputs.definition:
            raise InputError(f"a cluster definition cannot be {participle}", inputs.definition.source)
        return inputs
