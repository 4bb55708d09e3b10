"""Keys, certificates and kubeconfig files for the sandbox."""

from __future__ import annotations

import datetime
import ipaddress
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from reserver.sandbox.errors import SandboxError


def write_keys(directory: Path) -> None:
    """Write `server.crt` (self-signed, for loopback), its `server.key`, and `accounts.key`, which signs tokens."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("server", "accounts")}
    for name, key in keys.items():
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (directory / f"{name}.key").write_bytes(pem)
    public = keys["server"].public_key()
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "reserver-sandbox")])
    addresses = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, public, x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(hours=1))
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(keys["server"], hashes.SHA256())
    )
    (directory / "server.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


def write_kubeconfig(path: Path, cluster: Mapping[str, Any], user: Mapping[str, Any]) -> Path:
    """Write a kubeconfig with one context, named `sandbox`."""
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "clusters": [{"name": "sandbox", "cluster": dict(cluster)}],
        "users": [{"name": "sandbox", "user": dict(user)}],
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(document))
    return path


def cluster_entry(kubeconfig: Path, context: str | None = None) -> dict[str, Any]:
    """The `cluster` section that a context points to, usable from any directory."""
    try:
        document = yaml.safe_load(kubeconfig.read_text())
        contexts = {entry["name"]: entry["context"] for entry in document["contexts"]}
        clusters = {entry["name"]: entry["cluster"] for entry in document["clusters"]}
        cluster = dict(clusters[contexts[context or document["current-context"]]["cluster"]])
    except (OSError, yaml.YAMLError, KeyError, TypeError) as error:
        raise SandboxError(f"cannot find a cluster in {kubeconfig}: {' '.join(str(error).split())}") from error
    if authority := cluster.get("certificate-authority"):
        cluster["certificate-authority"] = str(kubeconfig.absolute().parent / authority)
    return cluster
