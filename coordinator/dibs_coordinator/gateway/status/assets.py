"""The page's own files. They hold no data, so anyone may have them."""

import hashlib
from functools import cache
from pathlib import Path

from aiohttp import web

from dibs_coordinator.gateway.http import Call
from dibs_shared.errors import NotFound

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # No text can become markup or script, nothing is loaded from elsewhere, and no other site may frame it.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    """Read together, so that an upgrade under a running coordinator does not mix two versions."""
    return {
        path.name: path.read_bytes() for path in Path(__file__).with_name("page").iterdir() if path.suffix in _TYPES
    }


async def serve(call: Call) -> web.Response:
    name = call.part("name") or "index.html"
    if (body := _files().get(name)) is None:
        raise NotFound(f"The page has no file {name[:70]!r}.")
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(body).hexdigest()[:20]}"'}
    if call.request.headers.get("If-None-Match") == headers["ETag"]:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=_TYPES[Path(name).suffix], charset="utf-8", headers=headers)
