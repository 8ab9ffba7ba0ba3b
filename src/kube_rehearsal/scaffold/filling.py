"""The templates, and filling them in."""

from importlib.resources import files
from string import Template


class _Template(Template):
    # Workflows and shell scripts are full of $.
    delimiter = "%"


def filled(template: str, /, **values: object) -> str:
    text = (files(__package__) / "templates" / f"{template}.in").read_text(encoding="utf-8")
    return _Template(text).substitute(values)
