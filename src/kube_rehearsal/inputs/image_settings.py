"""Finds a pod's main container, and the known settings that it shows."""

import re
from collections.abc import Iterable, Iterator

from kube_rehearsal.model import annotations
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.known_images import ALWAYS, SETTINGS, known_image
from kube_rehearsal.model.objects import annotations_of, dig, labels_of, repository_and_tag

_SIDECAR = re.compile(r"(.*-)?(agent|sidecar|exporter|reload(er)?|proxy|metrics|dataplane)")
_COMMENT = re.compile(r"^\s*(#|//).*", re.MULTILINE)


def main_container(pod: KubeObject) -> KubeObject:
    """The first that is no sidecar, unless a later one is a database with a volume."""
    containers: list[KubeObject] = dig(pod, "spec", "containers", default=[])
    own = [each for each in containers if not _SIDECAR.fullmatch(str(each.get("name")))] or containers
    if not own or known_image(str(own[0].get("image"))):
        return own[0] if own else {}
    return next(filter(_is_a_database, own), own[0])


def repository_of(container: KubeObject) -> str:
    return repository_and_tag(str(container.get("image")))[0]


def command_line_of(container: KubeObject) -> str:
    words = map(str, (*(container.get("command") or ()), *(container.get("args") or ())))
    return _COMMENT.sub("", "\n".join(words)).replace("\n", " ")


def shown_settings(pod: KubeObject, config_maps: Iterable[KubeObject] = ()) -> set[str]:
    """The known settings of a pod or a pod template. A snapshot keeps their names in place of the values."""
    main = main_container(pod)
    lines = [
        *(f"label {key}={value}" for key, value in labels_of(pod).items()),
        *(f"{each.get('name')} {repository_of(each)}" for each in dig(pod, "spec", "containers", default=[])),
        f"{'command' if main.get('command') else 'args'} {command_line_of(main)}",
        *(f"{each.get('name')}={each.get('value', '')}" for each in main.get("env") or ()),
    ]
    for each in config_maps:
        data = each.get("data")
        lines += (f"{key}={value}" for key, value in data.items()) if isinstance(data, dict) else ()
    text = _COMMENT.sub("", "\n".join(lines))
    found = {name for name, form in SETTINGS.items() if re.search(form, text, re.IGNORECASE | re.MULTILINE)}
    return found | (SETTINGS.keys() & annotations_of(pod).get(annotations.SHOWN_SETTINGS, "").split(","))


def config_map_names(spec: KubeObject) -> Iterator[str]:
    volumes = spec.get("volumes") or ()
    projected = [each for volume in volumes for each in dig(volume, "projected", "sources", default=[])]
    imported = [each for container in spec["containers"] for each in container.get("envFrom") or ()]
    names = (
        *(dig(each, "configMap", "name") for each in (*volumes, *projected)),
        *(dig(each, "configMapRef", "name") for each in imported),
    )
    yield from map(str, filter(None, names))


def _is_a_database(container: KubeObject) -> bool:
    known = known_image(str(container.get("image")))
    keeps_data = known is not None and bool(known.data_folders) and known.keeps_data_if == ALWAYS
    return keeps_data and any(not each.get("readOnly") for each in container.get("volumeMounts") or ())
