"""Gives input variables their values by Terraform's order of precedence, converted to their types."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups.terraform.hcl.expressions import HclScope, evaluate, object_key
from kube_rehearsal.inputs.nodegroups.terraform.hcl.syntax import (
    Block,
    Expression,
    parse_expression,
    parse_file,
)
from kube_rehearsal.inputs.nodegroups.terraform.hcl.values import (
    CONVERSION_ERRORS,
    Unknown,
    as_bool,
    as_list,
    as_map,
    as_number,
    as_set,
    as_text,
    declared_sensitive,
    failed,
    leaves,
    missing_variable,
    unknown_among,
)
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.errors import InputError, Source
from kube_rehearsal.model.wording import near_miss, suggestion

_PRIMITIVES = {"string": as_text, "number": as_number, "bool": as_bool}


def root_values(
    folder: Path, declared: dict[str, Block], supplied: Supplied, read: Callable[[Path], str]
) -> dict[str, Any]:
    """Return the values given to the root module's variables.

    From lowest to highest precedence, they come from terraform.tfvars, *.auto.tfvars, --var-file and --var.
    """
    usual = [folder / "terraform.tfvars", folder / "terraform.tfvars.json"]
    automatic = sorted([*folder.glob("*.auto.tfvars"), *folder.glob("*.auto.tfvars.json")])
    values: dict[str, Any] = {}
    for path in (*filter(Path.is_file, usual + automatic), *supplied.variable_files):
        values |= _file_values(path, read(path))
    for name, text in supplied.variables.items():
        if name in declared:
            if _is_sensitive(declared[name]):
                # It is marked at once, because another input may use it as ${NAME} even if no node
                # group in the Terraform does.
                declared_sensitive(text, name)
            values[name] = _flag_value(declared[name], text)
        # Only a likely typo is refused. Another name, even REGION beside region, may be for another input.
        elif meant := near_miss(name, declared.keys() - supplied.variables.keys(), 0.8, ignore_case=False):
            raise InputError(f"there is no variable {name}; {suggestion(name, [meant])}", Source(str(folder)))
    return values


def _file_values(path: Path, text: str) -> dict[str, Any]:
    file = str(path)
    if path.suffix != ".json":
        stated = parse_file(text, file).attributes
        return {name: _constant(expression, name) for name, expression in stated.items()}
    match parse_documents(text, file):
        case [document] if isinstance(document.value, dict):
            return {
                name: document.spelling((name,)) or value if isinstance(value, float) else value
                for name, value in document.value.items()
            }
    raise InputError("must hold one object, with a key for each variable", Source(file))


def _constant(expression: Expression, name: str) -> Any:
    value = evaluate(expression, HclScope())
    if unknown_among(leaves(value)):
        # The usual message would quote the value.
        return failed(f"the value of {name} is not a constant", expression.source)
    return value


def _flag_value(variable: Block, text: str) -> Any:
    """Interpret the text of a --var: literally for a primitive type, and as HCL for a collection."""
    name, kind, default = variable.labels[0], *map(variable.attributes.get, ("type", "default"))
    if kind.text.strip('"') in _PRIMITIVES if kind else not (default and default.text.startswith(("[", "{"))):
        return text
    expression = parse_expression(text, Source(f"--var {name}"))
    if expression and not isinstance(value := _constant(expression, name), Unknown):
        return value
    if kind and kind.text == "any":
        return text
    raise InputError(f'--var {name} must be written as in Terraform, such as {name}=\'["a", "b"]\'')


def variable_value(variable: Block, given: Mapping[str, Any], scope: HclScope) -> Any:
    """Return the given value or else the default, converted to the variable's type."""
    name, stated = variable.labels[0], variable.attributes
    refuses_null = "nullable" in stated and stated["nullable"].text == "false"
    if name in given and not (given[name] is None and refuses_null):
        value = given[name]
    elif "default" in stated:
        value = evaluate(stated["default"], scope)
    else:
        return missing_variable(name, f"the variable {name} has no value", variable.source)
    try:
        value = _converted(value, stated["type"].bare, scope) if "type" in stated else value
    except CONVERSION_ERRORS:
        return failed(f"the value of {name} does not fit its type", variable.source)
    return declared_sensitive(value, name) if _is_sensitive(variable) else value


def _is_sensitive(variable: Block) -> bool:
    """Return whether a variable is declared as sensitive or as ephemeral.

    An ephemeral one counts too, since Terraform keeps its value out of plans and state.
    """
    marks = (variable.attributes.get(each) for each in ("sensitive", "ephemeral"))
    return any(each and each.text.strip('"') == "true" for each in marks)


def _converted(value: Any, kind: Expression, scope: HclScope) -> Any:
    """Convert a value to the type constraint `kind`, such as `map(object({...}))`."""
    if kind.kind != "function_call":
        is_kept = value is None or isinstance(value, Unknown) or kind.text not in _PRIMITIVES
        return value if is_kept else _PRIMITIVES[kind.text](value)
    name, (inner, *default) = kind.parts[0].text, [each.bare for each in kind.parts[1].parts]
    if name == "optional":
        return _converted(evaluate(default[0], scope) if value is None and default else value, inner, scope)
    if value is None or isinstance(value, Unknown):
        return value
    if name == "map":
        return {key: _converted(each, inner, scope) for key, each in as_map(value).items()}
    if name == "object":
        kinds = {object_key(element, scope): element.parts[1].bare for element in inner.parts}
        return {key: _converted(as_map(value).get(key), each, scope) for key, each in kinds.items()}
    if name in ("list", "set"):
        elements = [_converted(each, inner, scope) for each in as_list(value)]
        return as_set(elements) if name == "set" else elements
    return value
