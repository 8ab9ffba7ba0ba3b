"""Breaks the scheduler's ties between nodes, as a scheduler extender, so that placements are repeatable.

The nodes cannot reach this process. So inside/relay.py takes the scheduler's requests, and passes them on
through the pipes of a `docker exec`. engines/shared/scheduler_config.py explains the scores.
"""

import json
import logging
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from kube_rehearsal.engines.base import TieBreaker
from kube_rehearsal.engines.shared.scheduler_config import extender_scores
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError

_log = logging.getLogger(__name__)

# This is less than the scheduler's timeout for the extender, after which it would pick a node at random.
_PATIENCE_SECONDS = 1.0


class RelayedExtender:
    """Reads the scheduler's requests in a thread, and has the main thread ask the tie breaker about each."""

    def __init__(
        self, informer: InformerCache, ties: Callable[[], TieBreaker], is_hidden: Callable[[KubeObject], bool]
    ) -> None:
        self._informer, self._ties, self._is_hidden = informer, ties, is_hidden
        self._question: tuple[KubeObject, Future[Sequence[str]]] | None = None
        # The main thread answers nothing between a scenario's steps. Once one request has timed out, this is
        # false, and no other waits until that thread answers again.
        self._is_attended = True
        self._thread = threading.Thread(target=self._serve, name="extender", daemon=True)
        informer.state.observers.append(self._observe)

    def start(self, relay: Sequence[str]) -> int:
        """Runs the command that starts the relay, and returns the port that the relay listens on."""
        _log.debug("Running %s", " ".join(relay[:2]))
        pipe = subprocess.PIPE
        # Ctrl-C then reaches only the main process, which shuts things down in order.
        self._relay = subprocess.Popen(relay, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        assert self._relay.stdout is not None
        if not (port := self._relay.stdout.readline().strip()).isdigit():
            with self._relay:
                raise self._ended(port)
        self._thread.start()
        return int(port)

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._relay:
            self._relay.kill()
            self._thread.join()

    def answer(self) -> None:
        """Answers the scheduler's waiting request, if any, and raises `EngineError` if the relay has ended.

        The main thread calls this after it has updated the state.
        """
        if not self._thread.is_alive():
            raise self._ended()
        self._attend(unseen_too=True)

    def _observe(self, _kind: str, _old: KubeObject | None, _new: KubeObject | None) -> None:
        """Answers the scheduler's waiting request as soon as the state shows its pod.

        This is needed because nothing calls `answer` while many objects are being loaded.
        """
        self._attend(unseen_too=False)

    def _attend(self, *, unseen_too: bool) -> None:
        self._is_attended = True
        if (question := self._question) is None:
            return
        pod, preferred = question
        seen = self._informer.current(pod)
        if (seen or unseen_too) and not preferred.done():
            preferred.set_result(tuple(self._ties().preferred_nodes(seen or pod)))

    def _serve(self) -> None:
        questions, answers = self._relay.stdout, self._relay.stdin
        assert questions is not None
        assert answers is not None
        with suppress(BrokenPipeError):
            for line in questions:
                answers.write(json.dumps(self._scores(line)).encode() + b"\n")
                answers.flush()

    def _scores(self, line: bytes) -> list[KubeObject]:
        try:
            question = json.loads(line)
            pod = {**question["Pod"], "apiVersion": "v1", "kind": "Pod"}
            preferred = () if self._is_hidden(pod) else self._await_preference(pod)
            return extender_scores(question["NodeNames"], preferred)
        except (ValueError, KeyError, TypeError):
            # The request is cut short, because a control-plane node was killed in the middle of it.
            return []

    def _await_preference(self, pod: KubeObject) -> Sequence[str]:
        if not self._is_attended:
            return ()
        preferred: Future[Sequence[str]] = Future()
        self._question = pod, preferred
        self._informer.wake()
        try:
            return preferred.result(_PATIENCE_SECONDS)
        except TimeoutError:
            self._is_attended = False
            return ()
        finally:
            self._question = None

    def _ended(self, printed: bytes = b"") -> EngineError:
        assert self._relay.stderr is not None
        self._relay.kill()
        said = (printed + self._relay.stderr.read()).decode(errors="replace").strip()[-1200:]
        return EngineError(f"the relay for the scheduler's extender has ended: {said}".removesuffix(": "))
