"""Records which of Kubernetes' built-in kinds each minor version of the control plane serves.

It asks the API server's discovery endpoints. The check for removed APIs compares the answers.
"""

from collections.abc import Callable, Iterator

from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from kube_rehearsal.history.log import History
from kube_rehearsal.kube.client import ApiError, ApiUnreachableError, Client
from kube_rehearsal.model.clock import Clock, Procedure, Until
from kube_rehearsal.model.events import OWN_GROUPS, ApisServed, ServedKind
from kube_rehearsal.model.version import Version

# Every version serves Events, but the embedded engine switches them off to save time.
_EVENTS = tuple(ServedKind(each, "Event", "events", True) for each in ("v1", "events.k8s.io/v1"))


def record_served_apis(
    client: Client, history: History, clock: Clock, minors_up: Callable[[], set[int]]
) -> Procedure[None]:
    """Runs for the whole rehearsal, and records `ApisServed` once for each minor version.

    While the API servers are on different versions, any of them might answer, so it waits until they agree.
    """
    asked: set[int] = set()

    def is_due() -> bool:
        minors = minors_up()
        return len(minors) == 1 and not minors <= asked

    while True:
        if (yield Until(is_due)) and len(minors := minors_up()) == 1:
            asked |= minors
            kinds = tuple(dict.fromkeys((*served_kinds(client), *_EVENTS)))
            history.record(ApisServed(clock.now, Version(minors.pop()), kinds))


def _is_temporary(error: BaseException) -> bool:
    return isinstance(error, ApiUnreachableError) or (isinstance(error, ApiError) and error.status >= 500)


@retry(retry=retry_if_exception(_is_temporary), wait=wait_fixed(0.2), stop=stop_after_delay(30), reraise=True)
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
