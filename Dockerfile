# The embedded engine, for machines that cannot run its programs. docs/guides/ci.md says how to use it.
# Any Debian 12 or newer will do.
ARG BASE=debian:12-slim

FROM ${BASE} AS system
# git is for remote Kustomize bases.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates git python3-venv tini \
    && rm -rf /var/lib/apt/lists/*

FROM system AS build
COPY . /source
RUN python3 -m venv /opt/rehearsal && /opt/rehearsal/bin/pip install --no-cache-dir /source

FROM system
COPY --from=build /opt/rehearsal /opt/rehearsal
# Open to any --user, so that on Linux the results can belong to whoever started the container.
RUN useradd --uid 1000 --user-group --no-create-home rehearsal && install -d -m 1777 /cache /work
ENV PATH=/opt/rehearsal/bin:$PATH KUBE_REHEARSAL_CACHE=/cache HOME=/tmp USER=rehearsal LANG=C.UTF-8
USER 1000:1000
VOLUME /cache
WORKDIR /work
# A control plane's processes need a parent that reaps them.
ENTRYPOINT ["tini", "--", "rehearse"]
CMD ["--help"]
