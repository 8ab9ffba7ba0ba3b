"""Reading templates of node groups, and damaging them."""

import copy

import yaml
from hypothesis import strategies as st

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.nodegroups.machines.sizing import definition_of
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.result import OpenQuestion

RESAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
}
_ODD = (None, "", "x y", "${OPEN}", -1, 1.5, 10**30, True, [], [[]], ["a"], [{}], {}, {"a": {}}, "{{ x")


class Reading:
    def __init__(self, reader, documents, nodes=(), **supplied):
        if isinstance(documents, str):
            documents = parse_documents(documents, "template.yaml")
        self.lacks, given = MissingValues(), Supplied(**supplied)
        self.blueprint = reader(documents, given, self.lacks, nodes)
        self.definition = self.blueprint and definition_of(self.blueprint, given, self.lacks)

    @property
    def group(self):
        self.lacks.refuse()
        return self.definition.groups[0]

    @property
    def notes(self):
        return " ".join(each for each in self.definition.assumptions if isinstance(each, str))

    @property
    def questions(self):
        asked = (each for each in self.definition.assumptions if isinstance(each, OpenQuestion))
        return {each.identity: each.answer for each in asked}


def _paths(value, path=()):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, item in members:
        yield (*path, key)
        yield from _paths(item, (*path, key))


def damaged(text):
    """The template with an odd value in any one place."""
    bodies = list(yaml.safe_load_all(text))

    def damage(path, value):
        holder = changed = copy.deepcopy(bodies)
        for step in path[:-1]:
            holder = holder[step]
        holder[path[-1]] = value
        return yaml.dump_all(changed, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))

    paths = [path for path in _paths(bodies) if len(path) > 1]
    return st.builds(damage, st.sampled_from(paths), st.sampled_from(_ODD))
