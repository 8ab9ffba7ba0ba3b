"""The one declaration of every option of `rehearse upgrade`, `failure`, `watch`, `run` and `init`.

Each field of `RunSpec` is an option. Its name is its keyword in `rehearse_upgrade`, its type says how a value
is read, and its `Option` gives its flag, its key in rehearsal.toml and its step in the saved feature. To add
an option, add a field here and read it where it matters.

`rehearse --help` imports this module, so it must import nothing that is slow to load.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args, get_origin

from kube_rehearsal.inputs.values.supplied import Disclosure, Supplied
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.rules import Policy
from kube_rehearsal.model.settings import Strategy, as_typed
from kube_rehearsal.providers import PROVIDERS

if TYPE_CHECKING:
    from kube_rehearsal.api.image_check.registries import Registries

DEFAULT_ENGINE = "embedded"
# The name of a fleet's cluster is also that of its folder, on any system.
CLUSTER_NAME = r"(?a)[A-Za-z0-9]([\w.-]{0,98}\w)?"

# The headings in --help. The options under the first one are the fields of `Supplied`.
OPEN_VALUES = "Values that the files leave open"
_DECIDING = "From verdict to decision"
_MANY_AT_ONCE = "Many at once"

_READ_A_CLUSTER = ("upgrade", "failure", "init")
_REHEARSE_A_CLUSTER = ("upgrade", "failure")
_START_CLUSTERS = ("upgrade", "failure", "run")
_WATCH = ("watch",)
# A watch has a folder of its own, since it is compared with the rehearsal in the usual one.
_DEFAULTS_OF: dict[str, dict[str, Any]] = {"watch": {"out": Path("reports/watch")}}


@dataclass(frozen=True)
class Option:
    """How one option is written on the command line, in rehearsal.toml and in a feature."""

    help: str
    metavar: str | None = None
    # By default it is the field's name with dashes. One that does not begin with a dash is positional.
    flag: str = ""
    commands: tuple[str, ...] = ("upgrade",)
    heading: str | None = None
    choices: tuple[str, ...] = ()
    # Its step in the saved feature, with {} for each part of a value. A step that begins with a space or a
    # comma is a clause of "When the cluster is upgraded".
    step: str | Callable[..., str] = ""
    # The step for a value that may be secret, and so is read from an environment variable.
    secret_step: str = ""
    # Whether it has a key in rehearsal.toml, and a keyword in Python.
    in_file: bool = True
    in_python: bool = True
    # Whether the command that `--fix` prints, to rehearse the fixed inputs, has it too.
    repeated: bool = True
    # Whether the shards of one run may differ in it.
    local: bool = False
    # Its help in the commands in which it means something else.
    help_in: Mapping[str, str] = field(default_factory=dict)
    # These three are filled in from the field. The container is `tuple`, `Mapping` or None.
    name: str = ""
    container: object = None
    value_type: Any = str

    @property
    def key(self) -> str:
        return self.flag.removeprefix("--")

    @property
    def takes_commas(self) -> bool:
        return (self.metavar or "").endswith(",...")

    def from_flag(self, typed: Any) -> Any:
        """Parses what was typed after a flag: "a,b" into a list of names, and NAME=VALUE into a mapping.

        Which of the two applies depends on the option. The value of any other option is returned as it is.
        """
        if self.takes_commas:
            return [name.strip() for each in typed for name in each.split(",")]
        if self.container is not Mapping:
            return typed
        try:
            return {name: self.value_type(text) for name, text in map(_pair, typed)}
        except ValueError:
            # The text is not repeated, as it may be a secret.
            raise InputError(f"{self.flag} takes {self.metavar}") from None

    def converted(self, value: Any) -> Any:
        """Converts a value to the type of its field, such as text to a `Path`, or one value to a tuple."""
        convert: Any = {Path: Path, str: as_typed}.get(self.value_type, lambda each: each)
        if self.container is Mapping:
            return {name: convert(each) for name, each in value.items()}
        if self.container is tuple:
            return tuple(map(convert, [value] if isinstance(value, str | int | Path) else value))
        return Path(value) if self.value_type is Path else value


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError
    return name, value


def _setting_step(key: str, value: str) -> str:
    group, _, name = key.rpartition(".")
    what = "the provider" if name == "provider" else f'the setting "{name}"'
    return f'{what} of the node group "{group}" is "{value}"' if group else f'{what} is "{value}"'


def _open_value(meaning: str, metavar: str | None, step: str, **more: Any) -> Option:
    return Option(meaning, metavar, commands=_READ_A_CLUSTER, heading=OPEN_VALUES, step=step, **more)


def _decision(meaning: str, metavar: str | None = None, **more: Any) -> Option:
    return Option(meaning, metavar, heading=_DECIDING, **{"repeated": False, **more})


def _only_a_flag(meaning: str, metavar: str | None, commands: tuple[str, ...], **more: Any) -> Option:
    return Option(meaning, metavar, commands=commands, in_file=False, in_python=False, repeated=False, **more)


def _loss(meaning: str, metavar: str | None = None, **more: Any) -> Option:
    return _only_a_flag(meaning, metavar, ("failure",), **more)


@dataclass(frozen=True, kw_only=True, repr=False)
class RunSpec:
    """Everything that a command was asked to do. It has no repr, because its values may be secret."""

    # The cluster.
    paths: Annotated[
        tuple[Path, ...],
        Option(
            "Dumps, manifests, charts, kustomizations, Terraform or eksctl. - is standard input.",
            "PATH",
            flag="paths",
            commands=_READ_A_CLUSTER,
            in_python=False,
        ),
    ] = ()
    version: Annotated[
        str | None,
        Option(
            "The current version, if the input lacks it.",
            "VERSION",
            "--from",
            (*_READ_A_CLUSTER, "run"),
            help_in={"run": "The features' <from>. Default: the minor before --to, or else a recent one."},
        ),
    ] = None
    context: Annotated[
        str | None,
        Option(
            "Take a snapshot of the cluster of this kubeconfig context.",
            "NAME",
            commands=(*_READ_A_CLUSTER, *_WATCH),
            help_in={"watch": "Watch the cluster of this kubeconfig context. Default: the current one."},
        ),
    ] = None
    kubeconfig: Annotated[
        Path | None,
        Option(
            "Use this in place of $KUBECONFIG or ~/.kube/config.",
            "FILE",
            "",
            (*_READ_A_CLUSTER, *_WATCH),
            local=True,
        ),
    ] = None
    focus: Annotated[
        tuple[str, ...],
        Option(
            "Rehearse only these workloads, with what they need.",
            "NS/NAME,...",
            commands=_REHEARSE_A_CLUSTER,
            step='the focus is on "{}"',
        ),
    ] = ()

    # The upgrade.
    to: Annotated[
        str | None,
        Option(
            "The version to upgrade to, or next. A Terraform plan has its own.",
            "VERSION",
            commands=("upgrade", "init", "run"),
            help_in={"run": "The features' <to>. Default: the minor after --from."},
        ),
    ] = None
    timings: Annotated[
        Mapping[str, float],
        Option(
            "Set a modelled duration, such as pod-start=20.",
            "NAME=SECONDS",
            "--timing",
            _REHEARSE_A_CLUSTER,
            step='the timing "{}" is {} seconds',
        ),
    ] = field(default_factory=dict)
    settings: Annotated[
        Mapping[str, str],
        Option(
            "Set a provider's setting, such as max-surge=33%.",
            "[GROUP.]NAME=VALUE",
            "--set",
            ("upgrade", *_WATCH),
            help_in={"watch": "State a provider's setting, such as drain-timeout=30m, for its deadlines."},
            step=_setting_step,
        ),
    ] = field(default_factory=dict)
    provider: Annotated[
        str | None,
        Option(
            "Whose rules to follow:",
            "NAME",
            commands=("upgrade", *_WATCH),
            choices=tuple(PROVIDERS),
            step='the provider is "{}"',
            help_in={"watch": "Who drains the nodes:"},
        ),
    ] = None
    strategy: Annotated[
        str | None,
        Option("How to upgrade the nodes:", "NAME", choices=tuple(Strategy), step=' with the "{}" strategy'),
    ] = None
    new_groups: Annotated[
        Path | None,
        Option(
            "The new node groups, in any form that PATH takes.", "PATH", step=' onto the node groups in "{}"'
        ),
    ] = None
    only: Annotated[
        tuple[str, ...],
        Option("Rehearse only these node groups, or control-plane.", "GROUP,...", step=', but only "{}"'),
    ] = ()
    order: Annotated[
        tuple[str, ...], Option("The node groups to begin with.", "GROUP,...", step=', beginning with "{}"')
    ] = ()
    at_minimum: Annotated[
        bool,
        Option(
            "Scale autoscaled workloads to their minimum first.",
            step="the autoscaled workloads are at their minimum",
        ),
    ] = False
    check_images: Annotated[
        bool,
        Option(
            "Ask registries for the moved pods' images, with your Docker logins.",
            commands=_REHEARSE_A_CLUSTER,
            step="images are checked in their registries",
        ),
    ] = False

    # The loss of machines.
    node: Annotated[tuple[str, ...], _loss("Lose this node.", "NAME")] = ()
    zone: Annotated[tuple[str, ...], _loss("Lose this zone.", "NAME")] = ()
    host: Annotated[tuple[str, ...], _loss("Lose this host.", "NAME")] = ()
    each_node: Annotated[bool, _loss("Lose each node in turn.")] = False
    each_zone: Annotated[bool, _loss("Lose each zone in turn.")] = False
    each_host: Annotated[bool, _loss("Lose each host in turn.")] = False
    delete_nodes: Annotated[
        bool,
        _loss(
            "Delete a lost machine's Node, as a cloud does.",
            step="the cloud deletes the Nodes of lost machines",
        ),
    ] = False

    # The watch of a real upgrade.
    expect: Annotated[
        Path | None, _only_a_flag("Compare with the rehearsal whose --out this was.", "DIR", _WATCH)
    ] = None
    until: Annotated[
        str | None,
        _only_a_flag("End once every node is on this version, and all has settled.", "VERSION", _WATCH),
    ] = None
    watch_for: Annotated[
        str | None, _only_a_flag("End after this long, such as 2h.", "DURATION", _WATCH, flag="--for")
    ] = None
    probes: Annotated[
        Mapping[str, str],
        _only_a_flag("Keep sending GET requests to this address.", "NAME=URL", _WATCH, flag="--probe"),
    ] = field(default_factory=dict)
    preflight: Annotated[
        bool, _only_a_flag("Only say go or no-go, with the exit status 0 or 1.", None, _WATCH)
    ] = False

    # The scenarios.
    features: Annotated[
        tuple[Path, ...],
        _only_a_flag(
            "Files, folders or built-in features' names. Default: features/, else the built-in ones.",
            "FEATURE",
            ("run",),
            flag="features",
        ),
    ] = ()
    scenario: Annotated[
        str, _only_a_flag("Run only scenarios with this in their name.", "TEXT", ("run",))
    ] = ""
    watched: Annotated[
        Path | None,
        _only_a_flag(
            "Start no cluster, and check the claims on the upgrade that `rehearse watch` left here.",
            "DIR",
            ("run",),
        ),
    ] = None

    # The workflow that `rehearse init` writes.
    kind_job: Annotated[bool, _only_a_flag("Give the workflow a job on kind too.", None, ("init",))] = False
    kind_focus: Annotated[
        tuple[str, ...],
        _only_a_flag("Write the job on kind, with --focus on these workloads.", "NS/NAME,...", ("init",)),
    ] = ()

    # Where the run takes place.
    engine: Annotated[
        str, Option("Where the cluster runs:", "NAME", commands=_START_CLUSTERS, choices=("embedded", "kind"))
    ] = DEFAULT_ENGINE
    out: Annotated[
        Path,
        Option(
            "Where results and reports go.",
            "DIR",
            "",
            (*_START_CLUSTERS, *_WATCH),
            repeated=False,
            local=True,
        ),
    ] = Path("reports/out")
    keep: Annotated[
        bool, _only_a_flag("Leave the cluster up, and print its kubeconfig.", None, _START_CLUSTERS)
    ] = False
    programs: Annotated[
        Path | None,
        Option(
            "Take the etcd and Kubernetes binaries from this folder.", "DIR", "", _START_CLUSTERS, local=True
        ),
    ] = None
    verbose: Annotated[
        bool,
        _only_a_flag(
            "Print every finding, warning and assumption, and log each step and event to standard error.",
            None,
            (*_START_CLUSTERS, *_WATCH),
            local=True,
        ),
    ] = False

    fix: Annotated[bool, _decision("Try fixes on a copy, and write those that pass.")] = False
    fix_only: Annotated[
        tuple[str, ...], _decision("Have --fix try only these effects, such as blocked.", "EFFECT,...")
    ] = ()
    fix_namespaces: Annotated[
        tuple[str, ...],
        _decision("Have --fix try only the findings in these namespaces.", "NS,...", flag="--fix-namespace"),
    ] = ()
    orders: Annotated[
        int | None,
        _decision("Rehearse exactly N node orders, riskiest first. Default: up to 4.", "N", repeated=True),
    ] = None
    seed: Annotated[
        int | None,
        _decision("Replay this one order, or begin --orders with it.", "N", in_file=False, repeated=True),
    ] = None
    compare: Annotated[bool, _decision("Rehearse each strategy, side by side.")] = False
    baseline: Annotated[
        Path | None, _decision("Fail only on findings that this result.json lacks.", "FILE")
    ] = None
    strict: Annotated[bool, _decision("Fail on warnings too.", commands=("upgrade", *_WATCH))] = False
    config: Annotated[
        Path | None,
        _decision(
            "Read this in place of ./rehearsal.toml.",
            "FILE",
            commands=(*_REHEARSE_A_CLUSTER, *_WATCH),
            in_file=False,
            local=True,
        ),
    ] = None
    no_config: Annotated[
        bool,
        _only_a_flag(
            "Ignore ./rehearsal.toml.", None, (*_REHEARSE_A_CLUSTER, *_WATCH), heading=_DECIDING, local=True
        ),
    ] = False

    workers: Annotated[
        tuple[str, ...],
        Option(
            "Rehearse side by side: a number, auto, or 2*ssh=HOST.",
            "N",
            commands=_START_CLUSTERS,
            heading=_MANY_AT_ONCE,
            repeated=False,
            local=True,
        ),
    ] = ()
    shard: Annotated[
        str | None,
        _only_a_flag(
            "Do one CI job's share, for `rehearse merge`.",
            "I/N",
            ("upgrade", "run"),
            heading=_MANY_AT_ONCE,
            local=True,
        ),
    ] = None
    cluster: Annotated[
        tuple[str, ...],
        Option(
            "Rehearse only these clusters of the fleet.",
            "NAME,...",
            heading=_MANY_AT_ONCE,
            in_file=False,
            repeated=False,
        ),
    ] = ()

    variable_files: Annotated[
        tuple[Path, ...], _open_value("A .tfvars file.", "FILE", 'the variables in "{}"', flag="--var-file")
    ] = ()
    variables: Annotated[
        Mapping[str, str],
        _open_value(
            "A variable for Terraform, or for ${NAME} in node templates.",
            "NAME=VALUE",
            'the variable "{}" is "{}"',
            flag="--var",
            secret_step='the variable "{}" comes from the environment variable "{}"',
        ),
    ] = field(default_factory=dict)
    helm_set: Annotated[
        tuple[str, ...],
        _open_value(
            "A value, as for helm's --set.",
            "KEY=VALUE",
            'the Helm value "{}={}"',
            secret_step='the Helm value "{}" comes from the environment variable "{}"',
        ),
    ] = ()
    machine_types: Annotated[
        Mapping[str, str],
        _open_value(
            "The size of a machine type, as in m1.big=cpu=4,memory=8Gi.",
            "NAME=SIZE",
            'the machine type "{}" has "{}"',
            flag="--machine-type",
        ),
    ] = field(default_factory=dict)
    subnet_zones: Annotated[
        Mapping[str, str],
        _open_value(
            "The zone of a subnet.",
            "SUBNET=ZONE",
            'the subnet "{}" is in "{}"',
            flag="--subnet-zone",
            secret_step='the subnet in the environment variable "{}" is in "{}"',
        ),
    ] = field(default_factory=dict)
    helm_values: Annotated[
        tuple[Path, ...], _open_value("A file, as for helm's --values.", "FILE", 'the Helm values in "{}"')
    ] = ()
    helm_release: Annotated[
        str | None, _open_value("The release's name.", "NAME", 'the Helm release is "{}"')
    ] = None
    helm_namespace: Annotated[
        str | None, _open_value("The release's namespace.", "NAME", 'the Helm namespace is "{}"')
    ] = None
    terraform_cluster: Annotated[
        str | None,
        _open_value("Which of several clusters to read.", "NAME", 'the Terraform cluster is "{}"'),
    ] = None
    environments: Annotated[
        tuple[str, ...],
        _open_value(
            "Which of a repository's clusters or environments to read.",
            "NAME,...",
            'the environment is "{}"',
            flag="--environment",
        ),
    ] = ()
    excluded: Annotated[
        tuple[Path, ...],
        _open_value("Do not read this path or glob.", "PATH", 'the path "{}" is excluded', flag="--exclude"),
    ] = ()
    local_sources: Annotated[
        Mapping[str, Path],
        _open_value(
            "Take the charts or the git repository of an address from this folder.",
            "ADDRESS=FOLDER",
            'the source "{}" is in "{}"',
            flag="--source",
        ),
    ] = field(default_factory=dict)
    absent_kinds: Annotated[
        tuple[str, ...],
        _open_value(
            "Kinds that the cluster has no object of.", "KIND,...", 'the cluster has no "{}"', flag="--none"
        ),
    ] = ()
    allow_remote: Annotated[
        bool,
        _open_value(
            "Fetch remote charts, bases and repositories.", None, "remote bases and charts may be fetched"
        ),
    ] = False

    # The remaining fields are not options.
    command: str = "upgrade"
    # The options that the user stated. One that is stated overrides rehearsal.toml, even with its default.
    stated: frozenset[str] = frozenset()
    # The [[workload]] and [[accept]] entries of rehearsal.toml, and a whole spec for each [[cluster]].
    policy: Policy = field(default_factory=Policy)
    fleet: Mapping[str, "RunSpec"] = field(default_factory=dict)
    # If `baseline` or `expect` is the folder of a whole fleet, it has this cluster under this name.
    name_in_baseline: str = ""
    # The identities of the baseline's findings, which are not announced while the rehearsal runs.
    known_findings: tuple[tuple[str, ...], ...] = ()
    # The seeds that this shard rehearses, if they are not all.
    seeds_of_shard: tuple[int, ...] = ()
    # Which variables and Helm values may be written out. None may until `prepare_cluster` has set this.
    disclosure: Disclosure = field(default_factory=Disclosure)
    # What registries have answered for --check-images. All clusters and rehearsals of a run share it.
    registries: "Registries | None" = None

    @classmethod
    def of(cls, command: str = "upgrade", /, **values: Any) -> Self:
        """Builds a spec from the stated options. None counts as not stated."""
        stated = {name: OPTIONS[name].converted(each) for name, each in values.items() if each is not None}
        return cls(command=command, stated=frozenset(stated), **_DEFAULTS_OF.get(command, {}) | stated)

    def over(self, below: "RunSpec") -> "RunSpec":
        """Returns `below`, such as the spec of rehearsal.toml, overridden by what this spec states.

        Mappings, such as that of --set, are merged key by key. Options of `below` that conflict with stated
        ones are dropped, such as `orders` if --seed is stated.
        """
        if self.paths or self.context:
            # Naming a cluster replaces the file's cluster, or its fleet.
            kubeconfig = below.kubeconfig if self.context else None
            below = replace(below, paths=(), context=None, kubeconfig=kubeconfig, fleet={})
            below = replace(below, policy=below.policy.of_one_cluster())
        if self.seed is not None or self.keep:
            below = replace(below, orders=None)
        if self.keep:
            below = replace(below, compare=False, fix=False, workers=())
        values = {name: getattr(self, name) for name in self.stated}
        tables = (name for name in self.stated if OPTIONS[name].container is Mapping)
        values |= {name: {**getattr(below, name), **values[name]} for name in tables}
        fleet = {name: self.over(each) for name, each in below.fleet.items()}
        return replace(below, **values, stated=self.stated | below.stated, fleet=fleet)

    def with_supplied(self, supplied: Supplied) -> Self:
        return replace(self, **{name: getattr(supplied, name) for name in OPEN_VALUE_NAMES})

    @property
    def supplied(self) -> Supplied:
        return Supplied(**{name: getattr(self, name) for name in OPEN_VALUE_NAMES}, version=self.version)

    @property
    def files(self) -> list[Path]:
        return [*self.paths, *filter(None, [self.new_groups]), *self.helm_values, *self.variable_files]

    @property
    def seeds(self) -> tuple[int, ...]:
        first = self.seed or 0
        return self.seeds_of_shard or tuple(range(first, first + (self.orders or 1)))

    @property
    def searches(self) -> bool:
        """Whether the run searches for the worst node order. --orders, --seed or --keep stops that."""
        return self.orders is None and self.seed is None and not self.keep

    @property
    def is_replay(self) -> bool:
        """Whether only chosen seeds are run: --seed without --orders, or a shard's part of --orders."""
        return (self.seed is not None and self.orders is None) or len(self.seeds) < (self.orders or 1)


def _declared(name: str, annotation: Any) -> Option:
    declared, option = get_args(annotation)
    container, arguments = (
        get_origin(declared),
        [it for it in get_args(declared) if it not in (NoneType, ...)],
    )
    completed: Option = replace(
        option,
        name=name,
        flag=option.flag or f"--{name.replace('_', '-')}",
        container=None if container is UnionType else container,
        value_type=arguments[-1] if arguments else declared,
    )
    return completed


OPTIONS = {it.name: _declared(it.name, it.type) for it in fields(RunSpec) if get_origin(it.type) is Annotated}
OPEN_VALUE_NAMES = [name for name, each in OPTIONS.items() if each.heading == OPEN_VALUES]


def options_of(command: str) -> list[Option]:
    options = (each for each in OPTIONS.values() if command in each.commands)
    return [replace(each, help=each.help_in.get(command, each.help)) for each in options]


def changed_options(spec: RunSpec) -> list[Option]:
    """Lists the options of the spec's command that do not have their default."""
    default = RunSpec()
    return [it for it in options_of(spec.command) if getattr(spec, it.name) != getattr(default, it.name)]
