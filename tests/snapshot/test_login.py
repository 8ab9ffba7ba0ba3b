import json
import os
import ssl
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from snapshot.paper_server import TOKEN
from urllib3.util import create_urllib3_context

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.snapshot.client import SnapshotError
from kube_rehearsal.snapshot.saving import save_snapshot

EXEC = "client.authentication.k8s.io/v1"


def plugin(server, script, **fields):
    """It lies beside the kubeconfig, and notes what it was told."""
    path = server.folder / "login"
    note = f"open({str(server.folder / 'told')!r}, 'a').write(os.environ['KUBERNETES_EXEC_INFO'] + '\\n')"
    path.write_text(f"#!{sys.executable} -S\nimport json, os, sys\n{note}\n{script}\n")
    path.chmod(0o755)
    return {"exec": {"apiVersion": EXEC, "command": "./login", "env": None, **fields}}


def giving(**status):
    return f"print({json.dumps({'apiVersion': EXEC, 'kind': 'ExecCredential', 'status': status})!r})"


def told(server):
    return list(map(json.loads, (server.folder / "told").read_text().splitlines()))


def test_a_plugin_gets_its_arguments_environment_and_cluster(server):
    script = "print(json.dumps({'status': {'token': sys.argv[1] + os.environ['REST']}}))"
    env = [{"name": "REST", "value": TOKEN[3:]}]
    assert server.snapshot(plugin(server, script, args=[TOKEN[:3]], env=env, provideClusterInfo=True)).objects
    [request] = told(server)
    assert (request["apiVersion"], request["spec"]["interactive"]) == (EXEC, False)
    assert set(request["spec"]["cluster"]) == {"server", "certificate-authority-data"}


def test_a_plugin_is_asked_again_when_its_token_expires(server):
    server.cues["/api/v1/nodes"] = [(401, {}, {})]
    assert server.snapshot(plugin(server, giving(token=TOKEN))).objects
    assert len(told(server)) == 2


def test_a_plugin_may_give_a_certificate(server):
    own = server.credentials
    server.tls.load_verify_locations(own.certificate)
    server.tls.verify_mode, server.tokens = ssl.CERT_REQUIRED, {None}
    with pytest.raises(SnapshotError, match="no connection"):
        server.snapshot({})
    script = giving(clientCertificateData=own.certificate.read_text(), clientKeyData=own.key.read_text())
    assert server.snapshot(plugin(server, script)).objects


@pytest.mark.parametrize(
    ("script", "fields", "cause"),
    [
        ("sys.exit(7)", {}, "failed with status 7"),
        (f"print('{TOKEN}')", {}, "printed no ExecCredential"),
        (giving(), {}, "printed no ExecCredential"),
        (giving(token=f"{TOKEN}\nmore"), {}, "not one line"),
        ("", {"command": "./absent", "installHint": "Install it."}, "was not found. Install it."),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
        ("", {"args": "get-token"}, "user.exec.args must be a list"),
    ],
)
def test_a_failed_plugin_does_not_go_on_as_nobody(server, script, fields, cause):
    with pytest.raises(InputError, match=cause) as failure:
        server.snapshot(plugin(server, script, **fields))
    assert TOKEN not in str(failure.value)
    assert server.requests == []


def test_a_plugins_prompt_reaches_the_user(server, capfd):
    server.snapshot(plugin(server, f"print('Enter code 1234', file=sys.stderr)\n{giving(token=TOKEN)}"))
    assert "Enter code 1234" in capfd.readouterr().err


@pytest.mark.parametrize(
    "user", [{"tokenFile": "token"}, {"auth-provider": {"name": "oidc", "config": {"id-token": TOKEN}}}]
)
def test_other_ways_to_a_token(server, user):
    (server.folder / "token").write_text(f"{TOKEN}\n")
    assert server.snapshot(user).objects


def test_impersonation_is_kept(server):
    server.snapshot({"token": TOKEN, "as": "viewer", "as-groups": ["a", "b"]})
    sent = {(each["Impersonate-User"], *each.get_all("Impersonate-Group")) for _, _, each in server.requests}
    assert sent == {("viewer", "a", "b")}


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"token": "stale"}, 'refused the credentials of context "paper"'),
        ({"auth-provider": {"name": "azure"}}, "use an exec plugin"),
        ({"client-certificate": "absent.crt"}, "absent.crt"),
    ],
)
def test_credentials_that_do_not_serve(server, user, cause):
    with pytest.raises(InputError, match=cause) as failure:
        server.snapshot(user)
    assert failure.value.source.line
    assert not server.file.exists()


def test_an_unknown_certificate_gets_no_token(server):
    with pytest.raises(SnapshotError, match="certificate verify failed"):
        server.snapshot(**{"certificate-authority": ""})
    assert server.requests == []


def test_a_certificate_with_no_key_identifiers_is_accepted_as_kubectl_does(server, monkeypatch):
    def strict(**options):
        """As from Python 3.13 on."""
        tls = create_urllib3_context(**options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    for module in ("urllib3.util", "urllib3.connection"):
        monkeypatch.setattr(f"{module}.create_urllib3_context", strict)
    own = server.credentials
    key, now = load_pem_private_key(own.key.read_bytes(), None), datetime.now(UTC)
    for name, extension in (
        ("authority", x509.BasicConstraints(ca=True, path_length=None)),
        ("leaf", x509.SubjectAlternativeName([x509.DNSName("kubernetes")])),
    ):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("authority", name))
        period = (now.replace(tzinfo=None) + timedelta(days) for days in (-1, 1))
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, *period)
        signed = builder.add_extension(extension, critical=False).sign(key, SHA256())
        (server.folder / name).write_bytes(signed.public_bytes(Encoding.PEM))
    server.tls.load_cert_chain(server.folder / "leaf", own.key)
    with pytest.raises(SnapshotError, match="mismatch"):
        server.snapshot(**{"certificate-authority": "authority"})
    assert server.snapshot(**{"certificate-authority": "authority", "tls-server-name": "kubernetes"}).objects


def test_verification_can_be_turned_off(server):
    with pytest.warns(match="Unverified HTTPS") as warned:
        assert server.snapshot(**{"certificate-authority": "", "insecure-skip-tls-verify": True}).objects
    assert sum("Unverified HTTPS" in str(each.message) for each in warned) == 1


def test_a_server_that_is_down_is_told_at_once(server, waits):
    server.stop()
    with pytest.raises(SnapshotError, match=r"no connection to 127\.0\.0\.1:\d+, .*refused"):
        server.snapshot()
    assert waits == []


def test_a_missing_context_lists_those_there_are(server):
    with pytest.raises(InputError, match='no context "prod"; choose paper with --context'):
        save_snapshot(server.file, context="prod", kubeconfig=server.kubeconfig())


def test_of_several_kubeconfigs_the_first_wins(server, monkeypatch):
    later = server.config({"token": "stale"}) | {"current-context": "other"}
    first = {"users": server.config()["users"], "clusters": None, "current-context": "paper"}
    for name, config in (("first", first), ("later", later)):
        (server.folder / name).write_text(yaml.safe_dump(config), "utf-16", newline="\r\n")
    files = (str(server.folder / name) for name in ("absent", "first", "later"))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert save_snapshot(server.file).context == "paper"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no context is current"),
        ("kind: Pod", "not a kubeconfig"),
        ("contexts: 3", "contexts must be a list"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", 'cluster "b", which is not'),
    ],
)
def test_a_bad_kubeconfig(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match=cause):
        save_snapshot(tmp_path / "out.json", kubeconfig=tmp_path / "config")
