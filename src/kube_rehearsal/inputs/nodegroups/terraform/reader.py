"""Node groups from Terraform's source, and from the JSON of a state or a plan."""

from pathlib import Path

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.nodegroups.blueprint import Provisioned
from kube_rehearsal.inputs.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError, Source

_CONTENT = {"values", "planned_values", "prior_state", "resource_changes"}


def is_terraform_json(document: Document) -> bool:
    """Also true of a raw state file, which read_terraform_json refuses with advice."""
    value = document.value
    if not isinstance(value, dict) or "kind" in value:
        return False
    if "format_version" in value:
        return bool(_CONTENT & value.keys()) or value.keys() <= {"format_version", "terraform_version"}
    return {"terraform_version", "lineage"} <= value.keys()


def read_terraform_json(document: Document, supplied: Supplied, missing: MissingValues) -> Provisioned | None:
    # Imported on use, so that other inputs do not wait for the parser to load.
    from kube_rehearsal.inputs.nodegroups.terraform.plans import read_shown

    if "format_version" not in document.value:
        raise InputError(
            "this is a raw state file; give the output of `terraform show -json`", document.source()
        )
    if str(document.value["format_version"]).partition(".")[0] not in ("0", "1"):
        raise document.error(("format_version",), "is newer than 1.x, which is the last that is read")
    return read_shown(document, supplied, missing)


def read_terraform_folder(
    folder: Path, supplied: Supplied, missing: MissingValues, only: Path | None = None
) -> Provisioned | None:
    """Of several clusters, the one in the file `only` is read."""
    from kube_rehearsal.inputs.nodegroups.terraform import clusters, source
    from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading

    reading = Reading([], supplied, missing, is_source=True)
    try:
        source.collect(folder, reading)
        if not (cluster := clusters.choose(clusters.find_clusters(reading), reading, only)):
            return None
        blueprint, _ = clusters.read_cluster(cluster, reading)
    except RecursionError:
        cause = "the Terraform is nested too deeply; give the output of `terraform show -json` instead"
        raise InputError(cause, Source(str(folder))) from None
    return None if reading.is_lacking else Provisioned(blueprint)
