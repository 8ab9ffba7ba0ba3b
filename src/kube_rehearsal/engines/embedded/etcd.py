"""Runs a real etcd cluster on Unix sockets, whose members join and leave through etcd's own API.

It also writes pods directly into etcd, where the API server would be slow or would forbid the change.
"""

import http.client
import itertools
import json
import shutil
from base64 import b64encode
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from kube_rehearsal.engines.embedded import flags
from kube_rehearsal.engines.embedded.sandbox import ControlPlaneProcess, Sandbox
from kube_rehearsal.kube.pod_names import as_served
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.objects import key_of

PODS = "/registry/pods/"
_TIMEOUT_SECONDS = 120
_ANSWER_SECONDS = 30
# A read that is expected to fail for lack of quorum gets only this long.
_NO_QUORUM_SECONDS = 1
# From 1.33, an API server exits if another one allocates a Service address while it is starting.
_SERVICE_RECORDS: dict[str, KubeObject] = {
    # Each would create this if it found none (`newServiceIPAllocators` in storage_core.go).
    "/registry/ranges/serviceips": {
        "apiVersion": "v1",
        "kind": "RangeAllocation",
        "range": flags.SERVICE_RANGE,
    },
    # One that hears of a Service before its IPAddress fails to create that again (`RunUntil` in repairip.go).
    # So this Service is headless, as all that a rehearsal loads are.
    "/registry/services/specs/default/kubernetes": {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": "kubernetes",
            "namespace": "default",
            "uid": "00000000-0000-4000-8000-000000000001",
            "labels": {"component": "apiserver", "provider": "kubernetes"},
        },
        "spec": {"clusterIP": "None", "ports": [{"name": "https", "port": 443}]},
    },
}

_Answer = dict[str, Any]
_Outcome = TypeVar("_Outcome")


class _NotYetError(EngineError):
    """A request to etcd failed or has not taken effect, and is worth retrying."""


@dataclass(eq=False)
class EtcdMember:
    number: int
    settings: flags.Flags
    process: ControlPlaneProcess
    is_down: bool = False


class Etcd:
    """Starts, stops, adds and removes the members of etcd, and reads and writes its keys.

    Each change of membership is retried until etcd's own list shows it, so a lost answer does no harm.
    """

    def __init__(self, sandbox: Sandbox, executable: Path) -> None:
        self._sandbox, self._executable = sandbox, executable
        self._numbers = itertools.count(1)
        self.members: list[EtcdMember] = []

    @property
    def running(self) -> list[EtcdMember]:
        return [each for each in self.members if not each.is_down]

    def stop(self, member: EtcdMember) -> None:
        member.is_down = True
        member.process.kill()

    def restart(self, member: EtcdMember) -> None:
        # A killed member leaves its sockets behind, and could not listen on them again.
        for socket in self._sandbox.folder.glob(f"etcd-{member.number}:*"):
            socket.unlink()
        member.process = self._sandbox.run(f"etcd-{member.number}", self._executable, member.settings)
        member.is_down = False

    def has_quorum(self) -> bool:
        """Whether etcd answers a read.

        If most members are running, it waits until each answers, and raises `EngineError` if one never does.
        Otherwise it asks once, briefly.
        """
        read = {"key": "AA=="}
        if 2 * len(self.running) > len(self.members):
            self._retry("answer", lambda: [self._ask(each, "kv/range", read) for each in self.running])
            return True
        try:
            return bool(self.running and self._ask(self.running[0], "kv/range", read, _NO_QUORUM_SECONDS))
        except _NotYetError:
            return False

    def add(self) -> EtcdMember:
        """Starts a new member, and waits until it is a voting one.

        The first member creates the cluster, and is not waited for.
        """
        number = next(self._numbers)
        if not self.members:
            return self._launch(number)
        # It joins as a learner, because a voter that has not started would cost a single member its quorum.
        self._retry(f"add member {number}", lambda: self._add_learner(number))
        member = self._launch(number)
        self._retry(f"give member {number} a vote", lambda: self._promote(member))
        return member

    def transfer_leadership(self, successor: EtcdMember) -> None:
        """Transfers etcd's leadership to this member, and waits until all running members agree."""

        def move() -> None:
            status = self._status(successor)
            if status["leader"] != status["header"]["member_id"]:
                body = {"targetID": status["header"]["member_id"]}
                self._ask(self.leader(), "maintenance/transfer-leadership", body)
            if any(self._status(each)["leader"] != status["header"]["member_id"] for each in self.running):
                raise _NotYetError("not every member follows it")

        self._retry(f"make member {successor.number} its leader", move)

    def remove(self, member: EtcdMember) -> None:
        """Removes a member from etcd, then kills it and deletes its data.

        It is killed last, since the others may need its vote for the removal.
        """
        self.members.remove(member)
        member.process.may_end = True

        def remove_entry() -> None:
            if entry := self._entry(member.number, self.running[0]):
                self._ask(self.leader(), "cluster/member/remove", {"ID": entry["ID"]})
                raise _NotYetError("it is still listed")

        self._retry(f"remove member {member.number}", remove_entry)
        member.process.kill()
        shutil.rmtree(self._sandbox.folder / flags.etcd_data(member.number), ignore_errors=True)

    def voters(self) -> list[EtcdMember]:
        """Returns the members that etcd itself lists as voting."""
        listed = self._retry("list its members", lambda: self._list(self.leader()))
        urls = {url for entry in listed if not entry.get("isLearner") for url in entry["peerURLs"]}
        return [each for each in self.members if flags.etcd_peer(each.number) in urls]

    def store_service_records(self) -> None:
        """Writes what API servers that start together would race for. Call this before any of them starts."""
        for key, record in _SERVICE_RECORDS.items():
            self._store("store the records of Services", _encoded(key), record)

    def store_pod(self, pod: KubeObject) -> int:
        """Writes a pod, and returns the revision."""
        return self._store("store a pod", _key_of(pod), pod)

    def _store(self, what: str, key: str, body: KubeObject) -> int:
        # The API server reads JSON as well as protobuf.
        pair = {"key": key, "value": _encoded(json.dumps(body))}
        answer = self._retry(what, lambda: self._ask(self.running[0], "kv/put", pair))
        return int(answer["header"]["revision"])

    def erase_pod(self, pod: KubeObject) -> int | None:
        """Deletes a pod and returns the revision, or None if the pod has changed since it was read."""
        return self._if_unchanged(pod, "remove a pod", {"request_delete_range": {"key": _key_of(pod)}})

    def replace_pod(self, pod: KubeObject) -> int | None:
        """Overwrites a pod and returns the revision, or None if it has changed since its resourceVersion."""
        stored = as_served(pod)
        metadata = {key: value for key, value in stored["metadata"].items() if key != "resourceVersion"}
        value = _encoded(json.dumps({**stored, "metadata": metadata}))
        return self._if_unchanged(pod, "change a pod", {"request_put": {"key": _key_of(pod), "value": value}})

    def _if_unchanged(self, pod: KubeObject, what: str, request: _Answer) -> int | None:
        unchanged = {"key": _key_of(pod), "target": "MOD", "mod_revision": pod["metadata"]["resourceVersion"]}
        body = {"compare": [unchanged], "success": [request]}
        answer = self._retry(what, lambda: self._ask(self.running[0], "kv/txn", body))
        return int(answer["header"]["revision"]) if answer.get("succeeded") else None

    def extent(self, prefix: str) -> tuple[int, int]:
        """Returns how many keys have this prefix, and the revision that last wrote one of them."""
        newest = {"keys_only": True, "limit": 1, "sort_target": "MOD", "sort_order": "DESCEND"}
        read = {"key": _encoded(prefix), "range_end": _encoded(f"{prefix}~"), **newest}
        answer = self._retry("answer", lambda: self._ask(self.running[0], "kv/range", read))
        revisions = (int(each["mod_revision"]) for each in answer.get("kvs", ()))
        return int(answer.get("count", 0)), max(revisions, default=0)

    def leader(self) -> EtcdMember:
        for member in self.running:
            status = self._status(member)
            if status["leader"] == status["header"]["member_id"]:
                return member
        raise _NotYetError("etcd has no leader")

    def _launch(self, number: int) -> EtcdMember:
        settings = flags.etcd(number, [each.number for each in self.members])
        process = self._sandbox.run(f"etcd-{number}", self._executable, settings)
        self.members.append(EtcdMember(number, settings, process))
        return self.members[-1]

    def _add_learner(self, number: int) -> None:
        if not self._entry(number, leader := self.leader()):
            learner = {"peerURLs": [flags.etcd_peer(number)], "isLearner": True}
            self._ask(leader, "cluster/member/add", learner)
        # A new member checks its flags against the list of whichever member it asks, so all must list it.
        if not all(self._entry(number, each) for each in self.members):
            raise _NotYetError("not every member has heard of it")

    def _promote(self, member: EtcdMember) -> None:
        entry = self._entry(member.number, leader := self.leader())
        if entry and entry.get("isLearner"):
            self._ask(leader, "cluster/member/promote", {"ID": entry["ID"]})
        if any(entry.get("isLearner") for each in self.members for entry in self._list(each)):
            raise _NotYetError("it is still a learner")

    def _entry(self, number: int, asked: EtcdMember) -> _Answer | None:
        return next((each for each in self._list(asked) if flags.etcd_peer(number) in each["peerURLs"]), None)

    def _list(self, asked: EtcdMember) -> list[_Answer]:
        return list(self._ask(asked, "cluster/member/list", {})["members"])

    def _status(self, member: EtcdMember) -> _Answer:
        return {"leader": None, **self._ask(member, "maintenance/status", {})}

    def _retry(self, what: str, attempt: Callable[[], _Outcome]) -> _Outcome:
        retrying = Retrying(
            retry=retry_if_exception_type(_NotYetError),
            before_sleep=lambda _: self._sandbox.check(),
            wait=wait_fixed(0.02),
            stop=stop_after_delay(_TIMEOUT_SECONDS),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except _NotYetError as error:
            raise EngineError(f"etcd did not {what} in {_TIMEOUT_SECONDS} s: {error}") from None

    def _ask(self, member: EtcdMember, path: str, body: _Answer, seconds: float = _ANSWER_SECONDS) -> _Answer:
        try:
            with closing(http.client.HTTPConnection("localhost")) as connection:
                connection.sock = self._sandbox.connect(flags.etcd_socket(member.number), seconds)
                connection.request("POST", f"/v3/{path}", json.dumps(body))
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise _NotYetError(f"member {member.number} did not answer: {error}") from error
        if response.status != 200:
            raise _NotYetError(text.strip()[:300])
        return dict(json.loads(text))


def _key_of(pod: KubeObject) -> str:
    return _encoded(PODS + key_of(as_served(pod)))


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()
