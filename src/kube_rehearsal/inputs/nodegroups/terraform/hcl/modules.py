"""Resolves references within a Terraform module: to variables, locals, resources and the modules it calls.

A `Folder` is the parsed source, and a `Module` is one call of that source with its own variables. Only
modules at a local path are followed. Remote ones are never fetched; known_modules.py imitates a few of them.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import read_text
from kube_rehearsal.inputs.nodegroups.terraform.hcl import known_modules
from kube_rehearsal.inputs.nodegroups.terraform.hcl.expressions import (
    Body,
    HclScope,
    Memo,
    Namespace,
    StepLimit,
    evaluate,
    repetitions,
    unevaluated,
)
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import Block, Expression, parse_file
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    OR_EXCLUDE,
    SHOW_JSON,
    KnownAfterApply,
    ResourceId,
    Unknown,
    unknown_among,
)
from kube_rehearsal.inputs.nodegroups.terraform.hcl.variables import root_values, variable_value
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source

_VERSIONS = ("version", "master_version", "kubernetes_version", "current_kubernetes_version")
_LABELS = {"variable": 1, "output": 1, "module": 1, "resource": 2, "data": 2}


class Folder:
    """The parsed .tf files of one folder, with its override files applied."""

    def __init__(self, path: Path, read: Callable[[Path], str] = read_text) -> None:
        self.path = path
        self.named: dict[tuple[str, ...], Block] = {}
        self.locals: dict[str, Expression] = {}
        self.providers: list[Block] = []
        for file in path.glob("*.tf.json"):
            is_override = f"_{file.name}".endswith("_override.tf.json")
            if re.search('"(resource|module)"', read_text(file)) or is_override:
                raise InputError(f"Terraform in JSON syntax is not read; {SHOW_JSON}", Source(str(file)))
        files = (each for each in path.glob("*.tf") if not each.name.startswith("."))
        for is_override, file in sorted((f"_{each.stem}".endswith("_override"), each) for each in files):
            for block in parse_file(read(file), str(file)).blocks:
                self._add(block, is_override)

    def _add(self, block: Block, is_override: bool) -> None:
        if block.kind == "locals":
            self.locals |= block.attributes
        elif block.kind == "provider":
            self.providers.append(block)
        elif block.kind in _LABELS:
            if len(block.labels) != _LABELS[block.kind]:
                raise InputError(f"this {block.kind} block has the wrong number of labels", block.source)
            first = self.named.setdefault((block.kind, *block.labels), block)
            if first is block:
                return
            if not is_override:
                name = ".".join(block.labels)
                raise InputError(f"{name} is already defined at {first.source}", block.source)
            first.attributes |= block.attributes
            replaced = {each.kind for each in block.blocks}
            first.blocks = [each for each in first.blocks if each.kind not in replaced] + block.blocks

    def of_kind(self, kind: str) -> Iterator[Block]:
        return (block for block in self.named.values() if block.kind == kind)


class Folders(dict[Path, Folder]):
    """Caches the folders of local modules by their resolved path, so that each is parsed once.

    --fix tries edits by giving a `read` of its own, which returns the text of a .tf or .tfvars file.
    """

    def __init__(
        self, read: Callable[[Path], str] = read_text, on_step: Callable[[Expression], None] | None = None
    ) -> None:
        super().__init__()
        self.read, self.on_step = read, on_step

    def called_by(self, call: Block, caller: Folder) -> Folder | None:
        """Return the source of the called module, or None for a remote module or a `KnownModule`."""
        source = known_modules.module_source(call)
        if not source.startswith(("./", "../")) or known_modules.module_kind(call):
            return None
        if not (path := caller.path / source).is_dir():
            advice = SHOW_JSON + OR_EXCLUDE
            raise InputError(f"the module's folder {source} is missing; {advice}", call.source)
        if path.resolve() not in self:
            self[path.resolve()] = Folder(path, self.read)
        return self[path.resolve()]


class LazyNamespace(Namespace):
    """A namespace such as `var` or `local`, which calls `find` for each attribute that is used."""

    def __init__(self, find: Callable[[str, Expression], Any]) -> None:
        self._find = find

    def attribute(self, name: str, use: Expression) -> Any:
        return self._find(name, use)


class Instance(Namespace):
    """One instance of a resource, a data source or a module call."""

    def __init__(self, address: str, body: Body, module: "Module") -> None:
        self.address, self.body, self.module = address, body, module
        folder = module.folders.called_by(body.block, module.folder) if body.block.kind == "module" else None
        self.child = Module(folder, module.supplied, module.folders, self) if folder else None

    def region(self, provider: str) -> Any:
        """Return the region from the block itself, else its provider, else for AWS from --var AWS_REGION."""
        stated = self.body.get("region") or self.module.provider_setting(self.body, provider, "region")
        supplied = self.module.supplied.variables.get(known_modules.AWS_REGION)
        return stated or (supplied if provider == "aws" else None)

    def attribute(self, name: str, use: Expression) -> Any:
        block = self.body.block
        if self.child:
            return self.child.output(name, use)
        if block.kind == "module":
            return known_modules.module_output(self.address, self.body, name, use)
        if block.kind == "data":
            value = known_modules.data_attribute(self.body, name, use, self.region)
            if value is not None:
                return value
        if name in self.body and self.body[name] is not None:
            return self.body[name]
        unknown = unevaluated(use, "is known only to the cloud")
        if name in _VERSIONS:
            return KnownAfterApply((), unknown.failure)
        return ResourceId((), unknown.failure, self.address, self.body) if name in ("id", "name") else unknown


class Module(Namespace):
    """The root module, or one call of a local module. `call` is the calling block's instance."""

    def __init__(
        self, folder: Folder, supplied: Supplied, folders: Folders, call: Instance | None = None
    ) -> None:
        self.folder, self.supplied, self.folders, self._call = folder, supplied, folders, call
        self.prefix: str = f"{call.address}." if call else ""
        limit = call.module._scope.limit if call else StepLimit(on_step=folders.on_step)
        self._scope: HclScope = HclScope(self, limit)
        self._memo = Memo()
        declared = {block.labels[0]: block for block in folder.of_kind("variable")}
        self._given: Mapping[str, Any] = (
            call.body if call else root_values(folder.path, declared, supplied, folders.read)
        )

    def attribute(self, name: str, use: Expression) -> Any:
        if name in ("var", "local"):
            return LazyNamespace(self._variable if name == "var" else self._local)
        if name == "data":
            return LazyNamespace(lambda kind, _: self._blocks("data", kind))
        return self._blocks("module") if name == "module" else self._blocks("resource", name)

    def _variable(self, name: str, use: Expression) -> Any:
        if not (block := self.folder.named.get(("variable", name))):
            return unevaluated(use, "is not declared")
        if self._call and name not in self._given and "default" not in block.attributes:
            return unevaluated(use, f"is given no value by {self._call.address}")
        return self._memo.get(
            f"var.{name}", use.source, lambda: variable_value(block, self._given, self._scope)
        )

    def _local(self, name: str, use: Expression) -> Any:
        if not (expression := self.folder.locals.get(name)):
            return unevaluated(use, "is not declared")
        return self._memo.get(f"local.{name}", use.source, lambda: evaluate(expression, self._scope))

    def output(self, name: str, use: Expression) -> Any:
        if not (block := self.folder.named.get(("output", name))) or "value" not in block.attributes:
            return unevaluated(use, "is not an output of the module")
        value = block.attributes["value"]
        return self._memo.get(f"output.{name}", use.source, lambda: evaluate(value, self._scope))

    def _blocks(self, *kind: str) -> LazyNamespace:
        """Return the namespace in which blocks of one type are found by name, as `a` is in `aws_subnet.a`."""

        def find(name: str, use: Expression) -> Any:
            if not (block := self.folder.named.get((*kind, name))):
                return unevaluated(use)
            if isinstance(instances := self.instances(block), Unknown):
                return instances
            if "for_each" in block.attributes:
                return instances
            return list(instances.values()) if "count" in block.attributes else instances[None]

        return LazyNamespace(find)

    def address(self, block: Block) -> str:
        parts = block.labels if block.kind == "resource" else (block.kind, *block.labels)
        return self.prefix + ".".join(parts)

    def instances(self, block: Block) -> dict[Any, Instance] | Unknown:
        """Return the block's instances by their `count` index or `for_each` key, or under None if it has
        neither.
        """
        address = self.address(block)

        def expand() -> dict[Any, Instance] | Unknown:
            if isinstance(scopes := repetitions(block, self._scope), Unknown):
                return scopes
            return unknown_among(key for key, _ in scopes) or {
                key: Instance(address + _index_text(key), Body(block, scope), self) for key, scope in scopes
            }

        instances: dict[Any, Instance] | Unknown = self._memo.get(address, block.source, expand)
        return instances

    def provider_setting(self, body: Body, provider: str, name: str) -> Any:
        """Return a setting, such as the region, of the provider configuration that a block uses.

        Aliases are followed, and so is what the calling modules pass down.
        """
        chosen = body.block.attributes.get("provider")
        return self._provider_setting(_passed_provider(body.block, chosen.text if chosen else provider), name)

    def _provider_setting(self, provider: str, name: str) -> Any:
        for block in self.folder.providers:
            body = Body(block, self._scope)
            full_name = ".".join(map(str, filter(None, (*block.labels, body.get("alias")))))
            if full_name == provider and name in body:
                return body[name]
        if self._call is None:
            return None
        return self._call.module._provider_setting(_passed_provider(self._call.body.block, provider), name)


def _index_text(key: Any) -> str:
    return "" if key is None else f"[{key}]" if isinstance(key, int) else f'["{key}"]'


def _passed_provider(call: Block, provider: str) -> str:
    """Return the caller's name for a provider, according to a module call's `providers` map."""
    passed = call.attributes["providers"].bare.parts if "providers" in call.attributes else []
    pairs = (each.parts for each in passed if each.kind == "object_elem")
    return next((outer.text for inner, outer in pairs if inner.text == provider), provider)
