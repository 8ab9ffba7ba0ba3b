"""Evaluates label selectors, node selector terms and tolerations as Kubernetes does.

The checks and the models use these. Pods are still placed by the real scheduler.
"""

from collections.abc import Iterable, Mapping
from typing import Any

Labels = Mapping[str, str]
Rule = Mapping[str, Any]


def selects(selector: Rule | None, labels: Labels) -> bool:
    """Tells whether a label selector matches the labels. An empty one matches all, and None nothing."""
    if selector is None:
        return False
    return has_labels(labels, selector.get("matchLabels") or {}) and all(
        satisfies(labels, expression) for expression in selector.get("matchExpressions") or ()
    )


def has_labels(labels: Labels, wanted: Labels) -> bool:
    return all(labels.get(key) == value for key, value in wanted.items())


def satisfies(labels: Labels, expression: Rule) -> bool:
    value, values = labels.get(expression.get("key", "")), expression.get("values") or []
    match expression.get("operator"):
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" as operator:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
    return False


def fits_terms(terms: Iterable[Rule], node: str, labels: Labels) -> bool:
    """Tells whether the node with this name and these labels meets one of the nodeSelectorTerms.

    An empty list of terms fits every node, and an empty term fits none.
    """
    verdicts = [
        bool(term.get("matchExpressions") or term.get("matchFields"))
        and all(satisfies(labels, each) for each in term.get("matchExpressions") or ())
        and all(satisfies({"metadata.name": node}, each) for each in term.get("matchFields") or ())
        for term in terms
    ]
    return any(verdicts) or not verdicts


def tolerates(tolerations: Iterable[Rule], taint: Rule) -> bool:
    return any(
        each.get("effect") in (None, "", taint.get("effect"))
        and each.get("key") in (None, "", taint.get("key"))
        and (each.get("operator") == "Exists" or (each.get("value") or "") == (taint.get("value") or ""))
        for each in tolerations
    )


def show_selector(selector: Rule | None) -> str:
    if selector is None:
        return "nothing"
    parts = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    parts += [show_expression(each) for each in selector.get("matchExpressions") or ()]
    return ", ".join(parts) or "every pod"


def show_terms(terms: Iterable[Rule]) -> str:
    return " or ".join(
        ", ".join(
            map(show_expression, [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())])
        )
        for term in terms
    )


def show_expression(expression: Rule) -> str:
    key, operator, values = expression.get("key"), expression.get("operator"), expression.get("values")
    if operator == "In" and values and len(values) == 1:
        return f"{key}={values[0]}"
    return f"{key} {operator} ({', '.join(values)})" if values else f"{key} {operator}"


def show_taint(taint: Rule) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint.get('key')}{value}:{taint.get('effect')}"
