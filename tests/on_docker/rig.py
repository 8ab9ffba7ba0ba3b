"""A Docker engine for the kind suite, sealed in a network namespace that has only loopback. Needs root.

rig.py once -- COMMAND...      start an engine, run the command in its namespace, stop it and remove its data
rig.py start FOLDER            start one, with its data and its socket (docker.sock) in the folder
rig.py run FOLDER -- COMMAND...
rig.py stop FOLDER             stop it, and keep its images for the next start

It has process and mount namespaces of its own too, so nothing that it starts or mounts outlives it.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

PROGRAMS = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kube-rehearsal-rig"
FROM_THE_HOST = {"runc": "runc", "iptables": "iptables", "ip": "iproute2", "unshare": "util-linux"}
# Debian 12's engine asks for a capability that some sandboxes lack, and then starts no privileged container.
SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} trixie main\n"

INSIDE = """
set -eu
ip link set lo up
mount -t tmpfs tmpfs /run
# kind mounts /lib/modules, and Docker would create it on a host that has none.
if [ ! -e /lib/modules ]; then
  mkdir /run/upper /run/work /run/upper/modules
  lib=$(readlink -f /lib)
  mount -t overlay overlay -o "lowerdir=$lib,upperdir=/run/upper,workdir=/run/work" "$lib"
fi
[ ! -d /opt ] || mount -t tmpfs tmpfs /opt
for part in kernel vm fs; do mount -o bind,ro /proc/sys/$part /proc/sys/$part; done
# The namespace has no name server.
: > /run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
echo '{}' > /run/daemon.json
dockerd --config-file /run/daemon.json --host "unix://$1/docker.sock" --data-root "$1/data" \
  --cgroup-parent "/$2" --exec-opt native.cgroupdriver=cgroupfs --storage-driver overlay2 &
wait
"""


def debian_mirror():
    asked = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    if not (known := subprocess.run(asked, capture_output=True, text=True, check=True).stdout.split()):
        sys.exit("error: apt knows no Debian mirror; the rig needs Debian, after apt-get update")
    return known[0]


def fetch_engine():
    if (PROGRAMS / "usr/sbin/dockerd").exists():
        return
    PROGRAMS.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PROGRAMS.parent) as name:
        scratch = Path(name)
        (scratch / "lists/partial").mkdir(parents=True)
        (scratch / "sources.list").write_text(SOURCE.format(mirror=debian_mirror()))
        settings = {
            "Dir::Etc::SourceList": scratch / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": scratch / "lists",
            "Dir::State::Status": os.devnull,
            "Dir::Cache": scratch,
            "APT::Sandbox::User": "root",
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", "docker.io", "docker-cli", "containerd"], cwd=scratch, check=True)
        for package in scratch.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, scratch / "unpacked"], check=True)
        (scratch / "unpacked").rename(PROGRAMS)


def environment(folder):
    own = {key: value for key, value in os.environ.items() if not key.startswith("DOCKER_")}
    path = f"{PROGRAMS}/usr/sbin:{PROGRAMS}/usr/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
    return {**own, "PATH": path, "DOCKER_HOST": f"unix://{folder}/docker.sock"}


def cgroup(folder):
    return f"kube-rehearsal-rig-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"


def leader(folder):
    """The id of the process that holds the namespaces, if it runs."""
    with suppress(OSError, ValueError):
        pid = int((folder / "pid").read_text())
        if cgroup(folder).encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            return pid
    return None


def start(folder):
    if os.geteuid() != 0:
        sys.exit("error: the rig needs root, to make namespaces")
    env = environment(folder)
    if missing := [
        package for name, package in FROM_THE_HOST.items() if not shutil.which(name, path=env["PATH"])
    ]:
        sys.exit(f"error: the rig needs these packages: apt-get install {' '.join(missing)}")
    if leader(folder):
        sys.exit(f"error: an engine runs in {folder} already")
    fetch_engine()
    folder.mkdir(parents=True, exist_ok=True)
    sealed = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    with (folder / "docker.log").open("wb") as log:
        engine = subprocess.Popen(
            [*sealed, "sh", "-c", INSIDE, "rig", folder, cgroup(folder)],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    (folder / "pid").write_text(str(engine.pid))
    deadline = time.monotonic() + 60
    while subprocess.run(["docker", "version"], env=env, capture_output=True).returncode:
        if engine.poll() is not None or time.monotonic() > deadline:
            stop(folder)
            sys.exit(f"error: the engine did not start:\n{(folder / 'docker.log').read_text()[-2000:]}")
        time.sleep(0.2)


def entering(folder):
    if not (pid := leader(folder)):
        sys.exit(f"error: no engine runs in {folder}")
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


def stop(folder):
    if pid := leader(folder):
        os.kill(pid, signal.SIGKILL)
    (folder / "pid").unlink(missing_ok=True)
    # A cgroup can be removed only once its processes are gone, so this also waits for them.
    deadline = time.monotonic() + 120
    hierarchies = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()]
    while tops := [top for each in hierarchies if (top := each / cgroup(folder)).is_dir()]:
        if time.monotonic() > deadline:
            sys.exit(f"error: processes are left in {tops[0]}")
        for top in tops:
            for name, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):
                    Path(name).rmdir()
        time.sleep(0.1)


def once(command):
    folder = Path(tempfile.mkdtemp(prefix="rehearsal-rig-"))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        start(folder)
        with subprocess.Popen([*entering(folder), *command], env=environment(folder)) as child:
            try:
                return child.wait()
            finally:
                child.terminate()
    finally:
        stop(folder)
        shutil.rmtree(folder, ignore_errors=True)


def main(arguments):
    match arguments:
        case ["once", "--", _, *_]:
            sys.exit(once(arguments[2:]))
        case ["start", folder]:
            start(Path(folder).resolve())
        case ["run", folder, "--", _, *_]:
            path = Path(folder).resolve()
            os.execvpe("nsenter", [*entering(path), *arguments[3:]], environment(path))
        case ["stop", folder]:
            stop(Path(folder).resolve())
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])
