"""Declares what the feed hands to the watcher. `at` is in seconds since the watch began."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kube_rehearsal.model.cluster import KubeObject


@dataclass(frozen=True)
class ObjectChanged:
    """A watch showed a change. The object is redacted, and has its kind and apiVersion."""

    at: float
    body: KubeObject
    is_deleted: bool = False


@dataclass(frozen=True)
class Disconnected:
    """At least one watch shows nothing since `at`, which is the last moment at which all were known to work.

    So `at` may be earlier than that of the updates before it.
    """

    at: float
    # As a clause, such as "the API server did not answer".
    reason: str


@dataclass(frozen=True)
class Reconnected:
    """All watches work again, and the changes that they replayed have been handed over."""

    at: float
    # All objects of each kind whose watch could not resume, as they are now. If such a kind has changed, no
    # replay is handed over, as it would be out of step, and every other kind that has changed is here too.
    listed: Mapping[str, Sequence[KubeObject]]


@dataclass(frozen=True)
class VersionAsked:
    """The API server was asked for its version at `at`, which also shows whether it is up."""

    at: float
    # Such as "v1.33.4-eks-1a2b3c". It is empty if there is an error, such as "connection refused".
    version: str
    error: str = ""


Update = ObjectChanged | Disconnected | Reconnected | VersionAsked
