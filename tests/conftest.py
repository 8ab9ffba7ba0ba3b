import os
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support.cases")

# The same examples every time, so that a failure is never chance.
settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")

# Tests take programs from conda-forge alone. The official downloads are tested against a loopback server.
os.environ.setdefault("KUBE_REHEARSAL_KUBERNETES_URL", "off")
os.environ.setdefault("KUBE_REHEARSAL_ETCD_URL", "off")

# A shell starts a background job with SIGINT ignored, which the commands that tests start would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
