import os

# Tests take programs from conda-forge alone. The official downloads are tested against a loopback server.
os.environ.setdefault("KUBE_REHEARSAL_KUBERNETES_URL", "off")
os.environ.setdefault("KUBE_REHEARSAL_ETCD_URL", "off")
