"""ASGI middleware that validates every request's host, origin and size, and adds security headers."""

import ipaddress
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from basketlab.app.http_errors import ApiError

MAX_BODY_BYTES = 65_536
_SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class SecurityMiddleware:
    """Wraps `app`, rejecting cross-origin requests, oversized bodies and hosts not in `allowed_hosts`."""

    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str]) -> None:
        self._app = app
        self._allowed_hosts = {"localhost", *(host.lower() for host in allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        cache_header = (b"cache-control", b"no-store" if scope["path"].startswith("/api/") else b"no-cache")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS, cache_header]
            await send(message)

        try:
            self._validate_headers(Headers(scope=scope))
        except ApiError as error:
            return await error.to_response()(scope, receive, send_with_headers)
        await self._app(scope, receive, send_with_headers)

    def _validate_headers(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        # The host allowlist prevents DNS rebinding, which would pass the same-origin check.
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if hostname not in self._allowed_hosts and not _is_ip_address(hostname):
            raise ApiError(403, "The Host header is not allowed. Start the app with --allow-host NAME.")
        if "origin" in headers and not _is_same_origin(headers["origin"].lower(), host, headers):
            raise ApiError(403, "Cross-origin requests are not allowed.")
        if "transfer-encoding" in headers:
            raise ApiError(411, "Transfer-Encoding is not supported; expected a Content-Length header.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise ApiError(413, f"The request body exceeds {MAX_BODY_BYTES:,} bytes.")


def _is_same_origin(origin: str, host: str, headers: Headers) -> bool:
    if origin.partition("://")[2] == host:
        return True
    # An HTTPS proxy may strip the port from Host, so fall back on the browser's Sec-Fetch-Site header.
    is_same_hostname = origin.rpartition(":")[0] == f"https://{host}"
    return is_same_hostname and headers.get("sec-fetch-site", "same-origin") == "same-origin"


def _is_ip_address(hostname: str) -> bool:
    try:
        ipaddress.ip_address(hostname)
    except ValueError:
        return False
    return True
