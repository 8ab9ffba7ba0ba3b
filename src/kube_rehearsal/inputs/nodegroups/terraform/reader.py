"""Reads node groups from a folder of Terraform source, or from the JSON of a state or a plan.

The rest of the package is imported inside the functions, so that a run without Terraform does not wait for
the HCL parser to load.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from kube_rehearsal.documents.document import Document
from kube_rehearsal.inputs.nodegroups.declared import DeclaredCluster, Provisioned
from kube_rehearsal.inputs.values.supplied import MissingValues, Supplied
from kube_rehearsal.model.errors import InputError, Source

if TYPE_CHECKING:
    from kube_rehearsal.inputs.nodegroups.terraform.hcl.modules import Folders

_CONTENT = {"values", "planned_values", "prior_state", "resource_changes"}


def is_terraform_json(document: Document) -> bool:
    """Return whether this is the output of `terraform show -json`, or a raw state file.

    A raw state file counts so that `read_terraform_json` can refuse it with advice.
    """
    value = document.value
    if not isinstance(value, dict) or "kind" in value:
        return False
    if "format_version" in value:
        return bool(_CONTENT & value.keys()) or value.keys() <= {"format_version", "terraform_version"}
    return {"terraform_version", "lineage"} <= value.keys()


def read_terraform_json(document: Document, supplied: Supplied, missing: MissingValues) -> Provisioned | None:
    """Read a state or a plan. Return None if it has no cluster, or if values were added to `missing`."""
    from kube_rehearsal.inputs.nodegroups.terraform.show_json import read_show_json

    if "format_version" not in document.value:
        raise InputError(
            "this is a raw state file; give the output of `terraform show -json`", document.source()
        )
    if str(document.value["format_version"]).partition(".")[0] not in ("0", "1"):
        raise document.error(("format_version",), "is newer than 1.x, which is the last that is read")
    return read_show_json(document, supplied, missing)


def read_terraform_folder(
    folder: Path,
    supplied: Supplied,
    missing: MissingValues,
    only: Path | None = None,
    folders: "Folders | None" = None,
) -> Provisioned | None:
    """Read a cluster and its node groups from the Terraform root module in `folder`.

    Return None if it has no cluster, or if values were added to `missing`. Among several clusters,
    --terraform-cluster chooses, or else the one that the file `only` defines is read. An error in a
    root module that shows no sign of a cluster, such as one for DNS, becomes a note.
    """
    from kube_rehearsal.inputs.nodegroups.terraform import clusters, source
    from kube_rehearsal.inputs.nodegroups.terraform.hcl.modules import Folders
    from kube_rehearsal.inputs.nodegroups.terraform.resources import Reading

    reading = Reading([], supplied, missing, is_source=True)
    try:
        source.collect(folder, reading, Folders() if folders is None else folders)
        return clusters.read_chosen_cluster(reading, only)
    except InputError as error:
        if only or source.may_define_nodes(folder):
            raise
        # The cause is left out, since it may quote a sensitive value.
        note = f"Passed over {folder}, which names no cluster and cannot be read at {error.source or folder}."
        return Provisioned(DeclaredCluster(folder.name, (), Source(str(folder)), assumptions=(note,)))
    except RecursionError:
        cause = "the Terraform is nested too deeply; give the output of `terraform show -json` instead"
        raise InputError(cause, Source(str(folder))) from None
