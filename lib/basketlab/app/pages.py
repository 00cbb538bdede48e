"""Routes for the two HTML pages, the static files and the service worker."""

import hashlib
import json
import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles

from basketlab.app.auth import Authorizer

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}


def add_page_routes(app: FastAPI, authorizer: Authorizer) -> None:
    """Add the page and static-file routes to `app`. `authorizer` determines the status of /admin."""
    # On Windows, `mimetypes` reads the registry, which may map .js to text/plain.
    for extension, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, extension)
    service_worker_script = _build_service_worker()

    @app.get("/")
    async def get_list_page() -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/service-worker.js")  # a service worker's scope is limited to its URL's directory
    async def get_service_worker() -> Response:
        return Response(service_worker_script, media_type=_MEDIA_TYPES[".js"])

    @app.get("/admin")
    async def get_admin_page(request: Request) -> Response:
        """Serve the admin page. It contains no data, so it is also the 401 response's sign-in form."""
        if authorizer.is_operator(request):
            return FileResponse(_STATIC_DIRECTORY / "admin.html")
        return FileResponse(_STATIC_DIRECTORY / "admin.html", 401, {"www-authenticate": "Bearer"})

    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))


def _build_service_worker() -> str:
    """Return the script, prefixed with the URLs to precache and a content hash that invalidates the cache."""
    paths = [path for path in sorted(_STATIC_DIRECTORY.iterdir()) if path.suffix in _MEDIA_TYPES]
    version = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
    precached_paths = [path for path in paths if path.stem not in ("admin", "index", "service-worker")]
    urls = ["./", *(f"static/{path.name}" for path in precached_paths)]
    script = (_STATIC_DIRECTORY / "service-worker.js").read_text("utf-8")
    return f"const VERSION = {json.dumps(version)};\nconst FILES = {json.dumps(urls)};\n{script}"
