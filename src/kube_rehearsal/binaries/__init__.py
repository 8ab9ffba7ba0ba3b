"""Finds or downloads the binaries that a rehearsal runs, and keeps the downloaded ones in a cache.

Start at control_plane.py, for etcd and the Kubernetes control plane. tools.py provides kind, Helm, Kustomize,
crane and the contents of node images, and nodejs.py provides Node.js. companions.py says which kind and etcd
go with a Kubernetes version. Downloads come from conda_forge.py or official.py. Those two and fetch.py are
slow to import, so they are imported only when the cache lacks something.
"""
