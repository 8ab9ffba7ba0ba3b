"""Which of Helm's Secrets a snapshot asks for."""

from kube_rehearsal.inputs.helm_releases import SECRET_TYPE

# `helm upgrade` builds on the deployed revision. Each Secret may be a megabyte, so pages are short.
QUERY: dict[str, str | int] = {
    "labelSelector": "owner=helm,status=deployed",
    "fieldSelector": f"type={SECRET_TYPE}",
    "limit": 20,
}
