"""Certificates: the authorities that the user trusts, and a throwaway one with which the door ends TLS."""

import contextlib
import datetime
import ipaddress
import os
import ssl
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from rig.core.door import authority_files
from rig.core.door.authority_files import CERTIFICATE, certificates_in
from rig.core.door.port_claims import is_this_machine

_SYSTEM_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_by_host, _making = dict[str, tuple[str, ssl.SSLContext]](), threading.Lock()


def system_certificates() -> list[str]:
    return certificates_in([*_SYSTEM_FILES, ssl.get_default_verify_paths().openssl_cafile])


def trusted_certificates(variables: Mapping[str, str], texts: Iterable[str] = ()) -> list[str]:
    users = certificates_in(os.path.expanduser(variables.get(name, "")) for name in authority_files.AUTHORITY_VARIABLES)
    return list(dict.fromkeys([*system_certificates(), *users, *CERTIFICATE.findall("".join(texts))]))


def client_context(certificates: Iterable[str], folder: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    for certificate in certificates:
        with contextlib.suppress(ssl.SSLError):
            context.load_verify_locations(cadata=certificate)
    context.load_verify_locations(capath=folder or ssl.get_default_verify_paths().openssl_capath)
    return context


def for_host(host: str) -> tuple[str, ssl.SSLContext]:
    """The same for as long as rig runs, since a program reads its authorities only once."""
    with _making:
        if host not in _by_host:
            _by_host[host] = throwaway({host, "localhost", "127.0.0.1", "::1"} if is_this_machine(host) else {host})
            _by_host[host][1].sni_callback = _answer_as_named
        return _by_host[host]


def _answer_as_named(client: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
    """Several names can share a port of this machine, and only the client's greeting says which it means."""
    if name in _by_host:
        client.context = _by_host[name][1]


def throwaway(hosts: Collection[str]) -> tuple[str, ssl.SSLContext]:
    """An authority's certificate, and a server for these hosts. The authority's key signs once, and is not kept."""
    from cryptography import x509  # Late, because it takes 40 ms.
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    signer, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM
    issuer = x509.Name.from_rfc4514_string(f"CN=rig {os.urandom(4).hex()}")

    def signed(subject: x509.Name, public: ec.EllipticCurvePublicKey, *extensions: x509.ExtensionType) -> bytes:
        start, end = now - datetime.timedelta(days=1), now + datetime.timedelta(days=365)
        builder = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), start, end)
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(public)):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(signer, hashes.SHA256()).public_bytes(pem)

    def named(host: str) -> x509.GeneralName:
        with contextlib.suppress(ValueError):
            return x509.IPAddress(ipaddress.ip_address(host))
        return x509.DNSName(host)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = signed(issuer, signer.public_key(), x509.BasicConstraints(True, 0), signs_certificates)
    leaf = signed(
        x509.Name.from_rfc4514_string("CN=rig's door"),
        key.public_key(),
        x509.SubjectAlternativeName(map(named, hosts)),
        x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    with open(os.memfd_create("rig"), "wb", buffering=0) as in_memory:  # `ssl` takes a key only by a path.
        in_memory.write(leaf + private)
        context.load_cert_chain(f"/proc/self/fd/{in_memory.fileno()}")
    return authority.decode(), context


def write_for_sandbox(folder: Path, trusted: list[str], own: str) -> dict[str, str]:
    """Returns each variable with the name of its file there. The shorter file saves each Node some time."""
    system = set(system_certificates())
    more = [each for each in trusted if each not in system]
    for name, certificates in ((authority_files.ALL_AUTHORITIES, trusted), ("more-authorities.pem", more)):
        (folder / "partial.pem").write_text("\n".join([*certificates, own]))
        (folder / "partial.pem").rename(folder / name)  # A job may be reading it.
    adding = dict.fromkeys(authority_files.ADDING_VARIABLES, "more-authorities.pem")
    return dict.fromkeys(authority_files.ALL_VARIABLES, authority_files.ALL_AUTHORITIES) | adding
