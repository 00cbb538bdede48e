"""The API's exception, and the handlers that convert exceptions to JSON error responses."""

import sqlite3
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

from basketlab.errors import InputError

_HEADERS_BY_STATUS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


class ApiError(Exception):
    """An error response with the HTTP `status`, and a JSON body of `message` and any extra `fields`."""

    def __init__(self, status: int, message: str, **fields: Any) -> None:
        super().__init__(message)
        self.status = status
        self.fields = fields

    def to_response(self) -> JSONResponse:
        """Return the HTTP response for this error."""
        body = {"error": str(self), **self.fields}
        return JSONResponse(body, self.status, _HEADERS_BY_STATUS.get(self.status))


async def _handle_error(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ApiError):
        return error.to_response()
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail).to_response()
    if isinstance(error, InputError):  # a background job could not read the database
        return ApiError(503, str(error)).to_response()
    return ApiError(503, f"Nothing was changed: {error}. Try again.").to_response()


ERROR_HANDLERS: Any = dict.fromkeys(
    [ApiError, HTTPException, InputError, ClientDisconnect, sqlite3.OperationalError], _handle_error
)
