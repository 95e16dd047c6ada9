"""Who may talk to the server: keys, and the checks that keep web pages out."""

from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from nextgaze.core.errors import NextgazeError, ProtocolError, quoted
from nextgaze.serving.settings import Settings

# Probes come by address and have no key, and these hold nothing personal.
_OPEN_PATHS = frozenset({"/healthz", "/readyz", "/metrics"})


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def bearer(authorization: str | None) -> str | None:
    scheme, _, key = (authorization or "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


class Access:
    def __init__(self, settings: Settings) -> None:
        for key in (settings.api_key, settings.admin_key):
            if key is not None and not (key.isascii() and key.isprintable() and key.strip() == key):
                raise NextgazeError("a key must be printable ASCII with no space at either end")
        if settings.api_key and settings.api_key == settings.admin_key:
            raise NextgazeError("the admin key must differ from the API key, which ships in apps")
        self._api_key = _digest(settings.api_key)
        self._admin_key = _digest(settings.admin_key)
        self.origins = frozenset(map(_origin, settings.allow_origins))
        self._hosts = frozenset(host.lower() for host in settings.allow_hosts)
        # Beyond loopback there is always a key, and a rebound DNS name gains nothing without it.
        self._any_host = not self._hosts and not is_loopback(settings.host)
        self._last_good_host: str | None = None

    def check_request(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        """Paths under /v1/ need the API key, and those under /admin/ the admin key."""
        host, origin, authorization = [
            headers[name].decode("latin-1") if name in headers else None
            for name in (b"host", b"origin", b"authorization")
        ]
        if path not in _OPEN_PATHS:
            self.check_site(host, origin)
        if path.startswith("/v1/"):
            self.check_key(bearer(authorization))
        elif path.startswith("/admin/"):
            self.check_admin_key(bearer(authorization))

    def check_site(self, host: str | None, origin: str | None) -> None:
        """Any web page can reach localhost, under its own origin or by rebinding its name."""
        if host is not None and host != self._last_good_host:
            if not (self._any_host or is_loopback(name := _hostname(host)) or name in self._hosts):
                raise ProtocolError(
                    "forbidden",
                    f"Host: got {quoted(host)}, expected localhost or a name from --allow-host",
                )
            self._last_good_host = host
        if origin is not None:
            origin = origin.lower()
            if origin not in self.origins and origin.partition("://")[2] != (host or "?").lower():
                raise ProtocolError(
                    "forbidden",
                    f"Origin: got {quoted(origin)}, expected this server or an --allow-origin",
                )

    def check_key(self, key: str | None) -> None:
        if self._api_key and not compare_digest(self._api_key, _digest(key)):
            came = "a wrong key" if key else "no key"
            raise ProtocolError("unauthorized", f"got {came}, expected Authorization: Bearer KEY")

    def check_admin_key(self, key: str | None) -> None:
        """For whatever shows other people's sessions."""
        if self._admin_key:
            if not compare_digest(self._admin_key, _digest(key)):
                raise ProtocolError("unauthorized", "expected Authorization: Bearer ADMIN_KEY")
        elif self._api_key:
            raise ProtocolError("unauthorized", "this needs a server started with --admin-key")


def _digest(key: str | None) -> bytes:
    """Digests have one length, so comparing them tells nothing of the key's."""
    return sha256(key.encode(errors="replace")).digest() if key else b""


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _origin(allowed: str) -> str:
    origin = allowed.lower().rstrip("/")
    scheme, _, address = origin.partition("://")
    if not (scheme and address) or "/" in address or "*" in address:
        raise NextgazeError(
            f"--allow-origin: got {allowed!r}, expected one site, such as https://example.com:8443"
        )
    return origin
