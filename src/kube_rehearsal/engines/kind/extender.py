"""Answers the scheduler's questions about ties. They come through inside/relay.py, over a command's pipes."""

import json
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from kube_rehearsal.engines.shared.scheduler_config import extender_scores
from kube_rehearsal.kube.informer_cache import InformerCache
from kube_rehearsal.model.cluster import KubeObject
from kube_rehearsal.model.errors import EngineError
from kube_rehearsal.model.ties import TieBreaker

# Less than the scheduler's own timeout, after which it would pick at random.
_PATIENCE_SECONDS = 1.0


class Extender:
    """A thread takes each question, and leaves the tie breaker to the thread that changes the state."""

    def __init__(
        self, informer: InformerCache, ties: Callable[[], TieBreaker], is_hidden: Callable[[KubeObject], bool]
    ) -> None:
        self._informer, self._ties, self._is_hidden = informer, ties, is_hidden
        self._question: tuple[KubeObject, Future[Sequence[str]]] | None = None
        # Once one pod has waited in vain, as between steps, no other waits until the main thread is back.
        self._is_attended = True
        self._thread = threading.Thread(target=self._serve, name="extender", daemon=True)
        informer.state.observers.append(self._observe)

    def start(self, relay: Sequence[str]) -> int:
        """Runs the command, and returns the port that it listens on."""
        pipe = subprocess.PIPE
        # Ctrl-C goes to the harness alone, which then ends things in order.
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
        """For the thread that changes the state, whenever it has applied the changes that have arrived."""
        if not self._thread.is_alive():
            raise self._ended()
        self._attend(unseen_too=True)

    def _observe(self, _kind: str, _old: KubeObject | None, _new: KubeObject | None) -> None:
        """A long run of writes, such as a load, calls no `answer`. The pod may be among the next changes."""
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
            # A member was killed in the middle of its request.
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
