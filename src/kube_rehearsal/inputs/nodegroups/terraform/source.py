"""Collects the resources that affect nodes from a folder of Terraform source and from its local modules.

Remote modules are never fetched. Apart from the well-known ones, each is judged by its name and arguments:
one that probably creates nodes is refused, since the rehearsal would miss those nodes, and most others are
recorded as an assumption.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from kube_rehearsal.documents.document import read_text
from kube_rehearsal.inputs.nodegroups.eks_common import FARGATE_PROFILES
from kube_rehearsal.inputs.nodegroups.terraform.clusters import ADDITIONS, CLUSTERS, GROUPS
from kube_rehearsal.inputs.nodegroups.terraform.hcl import known_modules
from kube_rehearsal.inputs.nodegroups.terraform.hcl.modules import Folder, Folders, Module
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Block
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import OR_EXCLUDE, SHOW_JSON, Unknown
from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading, Resource
from kube_rehearsal.model.errors import InputError
from kube_rehearsal.model.outcomes import Remark, remark

# These take the place of a resource type for a remote module: one that probably creates nodes, and one about
# which nothing is known.
_MAY_MAKE_NODES, _UNREAD = "suspect", "unread"
# If the source does not show whether a resource of these types exists, the rehearsal cannot run.
_NEEDED = {*CLUSTERS, *GROUPS} - {"aws_autoscaling_group"}
# These types are read too, but are skipped if the source does not show whether they exist.
_OPTIONAL = {*ADDITIONS, "aws_launch_template", "aws_autoscaling_group"}
_ABOUT_CLUSTERS = re.compile(
    r"(?<![a-z])(eks|gke|aks|kubernetes-engine|managed.?cluster|(node|agent).?(group|pool)s?)(?![a-z])"
)
_MAKES_NO_NODES = re.compile(
    "addon|irsa|iam|role|identity|auth|karpenter|fargate|teams|user.data|observability|monitoring|capability"
)
_NODE_ARGUMENTS = re.compile(
    r"(.*_)?(node_groups|node_pools|worker_groups|instance_types|machine_type|vm_size)"
)
_ABOUT_NODES = re.compile(r"(?<![a-z])(workers?|nodes|asg|autoscaling|ocean|vmss)(?![a-z])")
_ABOUT_OTHER_CLUSTERS = re.compile(
    r"(?<![a-z])(ecs|emr|rds|aurora|msk|kafka|redis|elasticache|nomad|consul|vault|databricks|cloudflare"
    r"|autoscaler|pods?|security|sg|polic(y|ies)|alarms?)(?![a-z])"
)
_GROUP_ARGUMENTS = {
    "eks_managed_node_groups",
    "node_pools",
    "agent_pools",
    "default_node_pool",
    "default_agent_pool",
}
_KNOWN_WITHOUT_NODES = re.compile("terraform-aws-modules/(?!autoscaling|ec2-instance)")
_SOURCE = re.compile(r'\bsource"?\s*[=:]\s*"([^"\n\0]*)"')
_NEEDED_TYPES = "|".join(sorted(_NEEDED))
_STATES_NODES = re.compile(
    rf'resource\s+"?({_NEEDED_TYPES})\b|"({_NEEDED_TYPES})"\s*:'
    r"|aws_autoscaling_group[\s\S]*kubernetes\.io/cluster/"
    rf'|(?<![\w.])({"|".join(sorted(_GROUP_ARGUMENTS))}|\w*(node|worker)_(groups|pools))"?\s*[=:]'
)


def collect(folder: Path, reading: Reading, folders: Folders) -> None:
    """Add the resources of the root module in `folder`, and of its local modules, to `reading`."""
    root = Module(Folder(folder, folders.read), reading.supplied, folders)
    reading.resources += _resources(root, reading, ())


def texts_by_folder(root: Path) -> dict[Path, str]:
    """Return the text of a root module and of each local module that it calls, without parsing them."""
    texts: dict[Path, str] = {}
    pending = [root.resolve()]
    while pending:
        if (folder := pending.pop()) not in texts:
            files = (*folder.glob("[!.]*.tf"), *folder.glob("[!.]*.tf.json"))
            texts[folder] = "\n".join(map(read_text, files))
            local = (each for each in _SOURCE.findall(texts[folder]) if each.startswith(("./", "../")))
            pending += [(folder / each).resolve() for each in local]
    return texts


def may_define_nodes(root: Path) -> bool:
    """Judge by its text whether a root module that cannot be evaluated may hold a cluster or a node group."""
    texts = texts_by_folder(root)
    text = "\n".join(texts.values())
    sources = [each.lower() for each in _SOURCE.findall(text)]
    # A module that is missing, or whose source cannot be made out, may hold anything.
    if not all(texts.values()) or len(re.findall(r'^module "', text, re.MULTILINE)) > len(sources):
        return True
    return bool(_STATES_NODES.search(text)) or any(
        _ABOUT_CLUSTERS.search(each) and not _MAKES_NO_NODES.search(each.rpartition("//")[2])
        for each in sources
    )


def _resources(module: Module, reading: Reading, files: tuple[str, ...]) -> Iterator[Resource]:
    for block in module.folder.named.values():
        kinds = set(_kinds(block, module.folder, module.folders, ()))
        address = module.address(block)
        if block.kind == "module" and not kinds:
            _note_unread(block, address, reading)
        if not kinds & (_NEEDED | _OPTIONAL | {_UNREAD, _MAY_MAKE_NODES}):
            continue
        if isinstance(instances := module.instances(block), Unknown):
            if kinds & (_NEEDED | {_MAY_MAKE_NODES}):
                reading.need(instances, f"whether {address} exists")
            elif kinds - {"aws_launch_template"}:
                reading.assume(
                    f"{address} was passed over, since the source does not show whether it exists."
                )
            continue
        for key, instance in instances.items():
            within = (*files, block.source.file)
            if instance.child:
                yield from _resources(instance.child, reading, within)
            elif kinds == {_MAY_MAKE_NODES}:
                cause = f"{address} may make nodes, but its source is not here and is not fetched"
                raise InputError(f"{cause}; {SHOW_JSON}{OR_EXCLUDE}", block.source)
            elif kinds == {_UNREAD}:
                reading.assume(_not_fetched(block, address))
            else:
                label = key if isinstance(key, str) else block.labels[-1] + ("" if key is None else f"-{key}")
                yield Resource(min(kinds), instance.address, label, instance.body, block.source, within)


def _not_fetched(call: Block, address: str) -> Remark:
    """Return a note that a remote module was not fetched, and was assumed to make no nodes.

    It is a warning instead if the module's name suggests Kubernetes nodes, and the name of one of its
    arguments contains "cluster".
    """
    names = f"{known_modules.module_source(call)} {call.labels[-1]}".lower()
    is_for_cluster = any("cluster" in each for each in call.attributes)
    if not (is_for_cluster and _ABOUT_NODES.search(names)) or _ABOUT_OTHER_CLUSTERS.search(names):
        return f"{address} was not fetched, and was taken to make no nodes."
    return remark(
        "unread-module",
        f"{address} seems to add nodes to the cluster, but was not fetched, so their upgrade was not "
        "rehearsed.",
        address,
        "Add what `kubectl get nodes -o yaml` prints to the input.",
    )


def _note_unread(call: Block, address: str, reading: Reading) -> None:
    """Record that the nodes of a remote module for Karpenter or Fargate are not read from Terraform."""
    if "karpenter" in known_modules.module_source(call):
        reading.assume(f"{address} sets up Karpenter, whose nodes come only from its NodePools.")
    elif "fargate" in known_modules.module_source(call):
        reading.assume(FARGATE_PROFILES)


def _kinds(block: Block, folder: Folder, folders: Folders, callers: tuple[Folder, ...]) -> Iterator[str]:
    """Yield the types of resource that a block may create, without evaluating any expression.

    A well-known module yields its `KnownModule`. Any other remote module yields _MAY_MAKE_NODES, _UNREAD or
    nothing, depending on its source address and its arguments.
    """
    if block.kind == "resource":
        yield block.labels[0]
    elif block.kind != "module":
        return
    elif kind := known_modules.module_kind(block):
        yield kind
    elif child := folders.called_by(block, folder):
        if child in callers:
            raise InputError("this module calls itself", block.source)
        for inner in child.named.values():
            yield from _kinds(inner, child, folders, (*callers, child))
    else:
        source = known_modules.module_source(block).lower()
        if any(map(_NODE_ARGUMENTS.fullmatch, block.attributes)) and _ABOUT_CLUSTERS.search(source):
            yield _MAY_MAKE_NODES
        elif _MAKES_NO_NODES.search(source.rpartition("//")[2]):
            return
        elif _ABOUT_CLUSTERS.search(source) or _GROUP_ARGUMENTS & block.attributes.keys():
            yield _MAY_MAKE_NODES
        elif not _KNOWN_WITHOUT_NODES.search(source):
            yield _UNREAD
