"""Asks an API server which of Kubernetes' own kinds it serves."""

from collections.abc import Iterator

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from kube_rehearsal.kube.client import ApiError, ApiUnreachableError, Client
from kube_rehearsal.model.api_events import OWN_GROUPS, ServedKind


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ApiUnreachableError) or (isinstance(error, ApiError) and error.status >= 500)


@retry(retry=retry_if_exception(_may_pass), wait=wait_fixed(0.2), stop=stop_after_delay(30), reraise=True)
def served_kinds(client: Client) -> tuple[ServedKind, ...]:
    groups = [each for each in client.request("GET", "/apis")["groups"] if each["name"] in OWN_GROUPS]
    versions = ["v1", *(each["groupVersion"] for group in groups for each in group["versions"])]
    return tuple(kind for version in versions for kind in _kinds_in(client, version))


def _kinds_in(client: Client, api_version: str) -> Iterator[ServedKind]:
    try:
        page = client.request("GET", f"/{'apis' if '/' in api_version else 'api'}/{api_version}")
    except ApiError as error:
        # Just after an upgrade, /apis may still list a version that the old server registered.
        if error.status != 404:
            raise
        return
    for each in page.get("resources") or ():
        if "/" not in each["name"]:
            yield ServedKind(api_version, each["kind"], each["name"], each["namespaced"])
