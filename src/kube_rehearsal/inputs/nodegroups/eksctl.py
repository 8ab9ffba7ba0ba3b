"""Read an eksctl ClusterConfig, with eksctl's own defaults."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.limits import MAX_NODES
from kube_rehearsal.documents.schema import (
    MapOf,
    Required,
    amount,
    boolean,
    check_shape,
    drop_nulls,
    integer,
    natural,
    one_of,
    text,
)
from kube_rehearsal.inputs.nodegroups import group_fields as fields
from kube_rehearsal.inputs.nodegroups import placeholders
from kube_rehearsal.inputs.nodegroups.blueprint import Blueprint, GroupBlueprint
from kube_rehearsal.inputs.nodegroups.eksctl_fields import Field
from kube_rehearsal.inputs.nodegroups.eksctl_zones import stated_subnets, stated_zones
from kube_rehearsal.inputs.nodegroups.group_fields import FARGATE_PROFILES, unread_settings
from kube_rehearsal.inputs.nodegroups.machines.definitions import definition_of
from kube_rehearsal.inputs.nodegroups.user_data import UserData, read_user_data
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.cluster import ClusterDefinition, Taint, custom_image
from kube_rehearsal.model.network import Addressing
from kube_rehearsal.model.outcomes import Remark
from kube_rehearsal.model.quantities import quantity
from kube_rehearsal.model.settings import Amount, Value
from kube_rehearsal.model.version import Version
from kube_rehearsal.model.wording import count, listing, near_miss, suggestion
from kube_rehearsal.providers import eks
from kube_rehearsal.providers.kubectl import SELF_MANAGED

_DEFAULT_SIZE = 2
_DEFAULT_INSTANCE_TYPE = "m5.large"
_DEFAULT_DISK_GIB = 80
_OPEN_VERSIONS = (None, "", "auto", "default", "latest")
_MANAGED, _UNMANAGED = "managedNodeGroups", "nodeGroups"
_CONFIG_KEYS = ("metadata", "availabilityZones", "vpc", "addons", _MANAGED, _UNMANAGED)
_GROUP_KEYS = (
    *("name", "desiredCapacity", "minSize", "maxSize", "maxPodsPerNode", "volumeSize", "availabilityZones"),
    *("localZones", "subnets", "privateNetworking", "spot", "instanceType", "instanceTypes", "amiFamily"),
    *("instancesDistribution", "instanceSelector", "labels", "taints", "updateConfig", "kubeletExtraConfig"),
)
_UPDATE_KEYS = ("maxUnavailable", "maxUnavailablePercentage", "updateStrategy")
# The add-on's settings are JSON or YAML in a string, which other placeholders may keep from parsing.
_PREFIX_DELEGATION = re.compile(
    r"""^[^#\n]*?\bENABLE_PREFIX_DELEGATION["']?\s*:\s*["']?(\$\{[^}]*\}|[$\w]+)""", re.MULTILINE
)
_CUSTOM_NETWORKING = re.compile(
    r"""^[^#\n]*?\bAWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG["']?\s*:\s*["']?(true|\$)""",
    re.MULTILINE | re.IGNORECASE,
)


def eksctl_definition(
    document: Document, supplied: Supplied, missing: MissingValues
) -> ClusterDefinition | None:
    document = placeholders.fill(document, supplied)
    _keep_bare_subnets(document.value)
    drop_nulls(document)
    check_shape(document, {"kind": Required(one_of("ClusterConfig"))})
    config = Field(document, missing, raw=document.value)
    _refuse_mistyped_keys(config, _CONFIG_KEYS)
    name, region = config["metadata"]["name"].name() or "", config["metadata"]["region"].name()
    version = _version(config["metadata"]["version"], supplied)
    if not config[_MANAGED].is_stated and not config[_UNMANAGED].is_stated:
        raise config.error(f"this ClusterConfig has no {_MANAGED} and no {_UNMANAGED}, so it gives no nodes")
    assumptions = list(_unmodelled_capacity(config))
    groups = tuple(
        _GroupReader(group, config, supplied, assumptions).read(name, region)
        for key in (_MANAGED, _UNMANAGED)
        for group in config[key].entries()
    )
    blueprint = Blueprint(
        name=name,
        # One whose type is still open has no size to ask for.
        groups=tuple(filter(None, groups)),
        source=document.source(),
        version=version,
        settings={"provider": eks.PROVIDER.name},
        assumptions=tuple(assumptions),
        pinned_addons=dict(_pinned_addons(config)),
    )
    definition = definition_of(blueprint, supplied, missing)
    return None if missing else definition


def _version(stated: Field, supplied: Supplied) -> Version | None:
    if (
        stated.raw in _OPEN_VERSIONS
        or (supplied.version and placeholders.is_open(stated.raw))
        or stated.ask()
    ):
        return None
    return fields.read_version(stated.document, stated.path)


def _keep_bare_subnets(config: dict[str, Any]) -> None:
    """A subnet with no settings still names a zone."""
    subnets = config["vpc"].get("subnets") if isinstance(config.get("vpc"), dict) else None
    for by_name in subnets.values() if isinstance(subnets, dict) else ():
        if isinstance(by_name, dict):
            by_name.update({name: {} for name, subnet in by_name.items() if subnet is None})


def _refuse_mistyped_keys(section: Field, known: Collection[str]) -> None:
    """eksctl has many more keys than are read here, so only a near miss can be told from them."""
    for key in section.names():
        if key not in known and (meant := near_miss(key, known)):
            raise section[key].error(f"is not a known key; {suggestion(key, [meant])}")


def _refuse_other_keys(section: Field, known: Collection[str]) -> None:
    for key in section.names():
        if key not in known:
            raise section[key].error(f"is not a known key; {suggestion(key, known)}")


def _unmodelled_capacity(config: Field) -> Iterator[Remark]:
    if config["fargateProfiles"].is_stated:
        yield FARGATE_PROFILES
    for key in ("karpenter", "autoModeConfig"):
        if config[key].is_stated:
            yield f"The ClusterConfig's {key} was passed over: only its node groups give nodes."


def _pinned_addons(config: Field) -> Iterator[tuple[str, str]]:
    """A variable that is left open pins nothing, and is not asked for."""
    for addon in config["addons"].entries():
        name, version = addon["name"].raw, addon["version"]
        is_fixed = version.raw not in _OPEN_VERSIONS and not placeholders.is_open(version.raw)
        if isinstance(name, str) and is_fixed:
            yield name, version.text() or ""


def _is_ipv6(config: Field) -> bool:
    return (config["kubernetesNetworkConfig"]["ipFamily"].text() or "").lower() == "ipv6"


def _has_pod_network(config: Field) -> bool:
    """Whether pods take no address from the IPv4 subnets of their nodes."""
    settings = (each["configurationValues"].raw for each in config["addons"].entries())
    return _is_ipv6(config) or any(_CUSTOM_NETWORKING.search(str(each)) for each in settings)


def _delegates_prefixes(config: Field) -> bool:
    if _is_ipv6(config):
        return True
    for addon in config["addons"].entries():
        if addon["name"].raw == "vpc-cni":
            stated = addon["configurationValues"]
            values = stated.raw if isinstance(stated.raw, str) else json.dumps(stated.raw)
            if match := _PREFIX_DELEGATION.search(values):
                return not stated.ask_for(match[1]) and match[1].lower() == "true"
            if values.startswith("$"):
                stated.ask()
    return False


def _one_to_hundred(value: Any) -> str | None:
    return integer(value) or (None if 1 <= value <= 100 else f"must be between 1 and 100, not {value}")


class _GroupReader:
    def __init__(self, group: Field, config: Field, supplied: Supplied, assumptions: list[Remark]) -> None:
        _refuse_mistyped_keys(group, _GROUP_KEYS)
        self._group = group
        self._config = config
        self._supplied = supplied
        self._assumptions = assumptions
        self._name = "" if placeholders.is_open(group.raw) else group["name"].name() or group["name"].raw
        self._is_managed = group.path[0] == _MANAGED

    def read(self, cluster: str, region: str | None) -> GroupBlueprint | None:
        group, kubelet = self._group, self._group["kubeletExtraConfig"]
        if group["launchTemplate"].is_stated:
            self._assumptions.append(unread_settings(self._name, "has its own launchTemplate"))
        own = self._own_bootstrap()
        machine_types, stated_size = self._machine_types(), self._selected_size()
        size, limits = self._size()
        max_pods = own.max_pods or group["maxPodsPerNode"].value(natural) or kubelet["maxPods"].value(natural)
        blueprint = GroupBlueprint(
            name=self._name,
            size=size,
            zones=self._zones(region),
            machine_types=machine_types or (),
            source=group.document.source(group.path),
            cloud="aws",
            region=region,
            labels={
                **own.labels,
                **dict(self._labels()),
                "alpha.eksctl.io/cluster-name": cluster,
                "alpha.eksctl.io/nodegroup-name": self._name,
            },
            taints=tuple(dict.fromkeys((*self._taints(), *map(self._own_taint, own.taints)))),
            settings={**self._procedure(), **limits},
            spot=self._is_managed and bool(group["spot"].value(boolean)),
            windows=(group["amiFamily"].text() or "").lower().startswith("windows"),
            os=self._image(),
            addressing=Addressing.NODE if _has_pod_network(self._config) else None,
            subnets=stated_subnets(group, self._config),
            disk_gib=self._disk_gib(),
            max_pods=max_pods,
            prefix_delegation=self._is_managed and not max_pods and _delegates_prefixes(self._config),
            stated_size=stated_size,
            kube_reserved=_reserved(kubelet["kubeReserved"]),
            system_reserved=_reserved(kubelet["systemReserved"]),
        )
        return None if machine_types is None else blueprint

    def _assume(self, predicate: str) -> None:
        self._assumptions.append(f"Node group {self._name} {predicate}.")

    def _image(self) -> str | None:
        """A launch template may name an AMI too."""
        group, family = self._group, self._group["amiFamily"].text()
        is_custom = (
            group["ami"].raw not in (None, "", "auto", "auto-ssm") or group["launchTemplate"].is_stated
        )
        return custom_image(family) if is_custom else family

    def _own_bootstrap(self) -> UserData:
        """Its variables are the shell's, so none is asked for."""
        command = self._group["overrideBootstrapCommand"]
        own = read_user_data([command.raw] if isinstance(command.raw, str) else [])
        if command.is_stated:
            self._assume(
                "has an overrideBootstrapCommand, of which only the pod slots, labels and taints were read"
            )
        for key, value in own.labels.items():
            fields.label_key(command.document, command.path, key)
            fields.label_value(command.document, command.path, str(value))
        return own

    def _own_taint(self, stated: str) -> Taint:
        command = self._group["overrideBootstrapCommand"]
        return fields.make_taint(command.document, command.path, *fields.split_taint(stated))

    def _size(self) -> tuple[int, dict[str, Value]]:
        stated = desired, minimum, maximum = [
            self._group[key] for key in ("desiredCapacity", "minSize", "maxSize")
        ]
        size, least, most = (each.value(natural) for each in stated)
        if any(placeholders.is_open(each.raw) for each in stated):
            return 0, {}
        if size is None:
            size = _DEFAULT_SIZE if least is None else least
            self._assume(f"has no desiredCapacity, so it has {count(size, 'node')}, as eksctl would start it")
        if least is not None and size < least:
            raise desired.error("is less than minSize")
        if most is not None and size > most:
            raise maximum.error(f"is less than the group's size of {size}")
        if size > MAX_NODES:
            raise (desired if desired.is_stated else minimum).error(f"must be at most {MAX_NODES}")
        if most is None:
            # EKS takes no managed group with a maximum of zero.
            most = max(size, 1) if self._is_managed else size
        return size, {"min-size": size if least is None else least, "max-size": most}

    def _procedure(self) -> dict[str, Value]:
        update = self._group["updateConfig"]
        if not self._is_managed:
            if update.raw is not None:
                raise update.error(f"is only for {_MANAGED}")
            return dict(SELF_MANAGED)
        _refuse_other_keys(update, _UPDATE_KEYS)
        settings: dict[str, Value] = {"provider": eks.PROVIDER.name}
        nodes, percent = (update[key].value(_one_to_hundred) for key in _UPDATE_KEYS[:2])
        if nodes and percent:
            raise update.error("has maxUnavailable and maxUnavailablePercentage; keep one")
        if nodes or percent:
            settings["max-unavailable"] = Amount(nodes or percent, percent=bool(percent))
        if strategy := update["updateStrategy"].value(one_of("DEFAULT", "MINIMAL")):
            settings["minimal"] = strategy == "MINIMAL"
        return settings

    def _zones(self, region: str | None) -> tuple[str, ...]:
        zones = stated_zones(self._group, self._config, self._supplied)
        if zones is None:
            zones = fields.assumed_zones(region)
            self._assume(f"names no zones, so {listing(zones)} were assumed; eksctl may choose others")
        return zones

    def _disk_gib(self) -> int:
        stated: int | None = self._group["volumeSize"].value(natural)
        if not stated:
            self._assume(f"has no volumeSize, so eksctl's default of {_DEFAULT_DISK_GIB} GiB was assumed")
        return stated or _DEFAULT_DISK_GIB

    def _machine_types(self) -> tuple[str, ...] | None:
        """Empty where AWS chooses them, and None while a variable leaves one open."""
        group = self._group
        lists = (group["instanceTypes"], group["instancesDistribution"]["instanceTypes"])
        stated = [group["instanceType"], *(each for listed in lists for each in listed.entries())]
        names = [each.text() for each in stated if each.is_stated and each.raw != "mixed"]
        if None in names or any(placeholders.is_open(each.raw) for each in (group, *lists)):
            return None
        if names:
            return tuple(filter(None, names))
        if group["instanceSelector"].is_stated or group["launchTemplate"].is_stated:
            return None if group["instanceSelector"].ask() or placeholders.is_open(self._name) else ()
        self._assume(f"names no instance type, so eksctl's default {_DEFAULT_INSTANCE_TYPE} was assumed")
        return (_DEFAULT_INSTANCE_TYPE,)

    def _selected_size(self) -> str | None:
        selector = self._group["instanceSelector"]
        if any(self._group[key].is_stated for key in ("instanceType", "instanceTypes")):
            return None
        memory = selector["memory"].text()
        # eksctl reads every unit as a power of two, and none as GiB.
        unit = memory and re.fullmatch(r"([\d.]+) ?(?:([MGT])I?B?)?", memory.upper())
        architecture = selector["cpuArchitecture"].text()
        stated = {
            "cpu": selector["vCPUs"].value(natural),
            "memory": f"{unit[1]}{unit[2] or 'G'}i" if unit else memory,
            "gpus": selector["gpus"].value(natural),
            "arch": "amd64" if architecture == "x86_64" else architecture,
        }
        return ",".join(f"{key}={value}" for key, value in stated.items() if value) or None

    def _labels(self) -> Iterator[tuple[str, str]]:
        labels = self._group["labels"]
        for key in labels.names():
            if not (label := labels[key]).ask() | label.ask_for(key):
                place = label.document, label.path
                yield fields.label_key(*place, key), fields.label_value(*place)

    def _taints(self) -> Iterator[Taint]:
        taints = self._group["taints"]
        if taints.ask():
            return
        if isinstance(taints.raw, dict):
            for key in taints.names():
                value, _, effect = (taints[key].text() or "").rpartition(":")
                yield fields.make_taint(taints.document, taints[key].path, key, value, effect)
            return
        for taint in taints.entries():
            _refuse_other_keys(taint, ("key", "value", "effect"))
            stated = taint.value({"key": Required(text), "effect": Required(text)})
            if stated is None:
                raise taint.error("is empty")
            value = taint["value"].text() or ""
            yield fields.make_taint(taint.document, taint.path, stated["key"], value, stated["effect"])


def _reserved(stated: Field) -> dict[str, float]:
    return {resource: quantity(size) for resource, size in (stated.value(MapOf(amount)) or {}).items()}
