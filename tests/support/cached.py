"""`rehearse`, with the watch cache that otherwise only a large cluster gets."""

from kube_rehearsal.cli import main
from kube_rehearsal.engines.embedded import engine

if __name__ == "__main__":
    engine.CACHED_FROM_OBJECTS = 0
    main()
