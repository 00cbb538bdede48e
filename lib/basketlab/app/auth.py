"""Bearer-token authorization and rate limiting of API requests."""

import hmac

from starlette.requests import Request

from basketlab.app.http_errors import ApiError
from basketlab.app.rate_limiter import RateLimiter
from basketlab.app.store import Store
from basketlab.app.tokens import hash_token

LIST_RATE_LIMIT = 500  # the sustained requests per second for each list
LIST_BURST_LIMIT = 1_000
UNAUTHENTICATED_RATE_LIMIT = 10  # the sustained requests per second for each IP address
UNAUTHENTICATED_BURST_LIMIT = 1_000


class Authorizer:
    """Checks a request's token against the lists in `store` and `operator_token`, raising ApiError.

    Lists are rate-limited by token and unauthenticated clients by IP address. The operator has no limit.
    """

    def __init__(self, store: Store, operator_token: str) -> None:
        self._store = store
        self._operator_token_hash = hash_token(operator_token)
        self._list_limiter = RateLimiter(LIST_RATE_LIMIT, LIST_BURST_LIMIT)
        self._address_limiter = RateLimiter(UNAUTHENTICATED_RATE_LIMIT, UNAUTHENTICATED_BURST_LIMIT)

    def is_operator(self, request: Request) -> bool:
        """Return whether `request` has the operator's token."""
        return hmac.compare_digest(hash_token(get_bearer_token(request)), self._operator_token_hash)

    def require_operator(self, request: Request) -> None:
        """Raise unless `request` has the operator's token."""
        if not self.is_operator(request):
            raise self._build_auth_error(request, "That is not the operator's token.")

    def require_list(self, request: Request) -> int:
        """Return the id of the list whose token `request` has, or raise."""
        list_id = self._store.find_list_id(get_bearer_token(request))
        if list_id is None:
            raise self._build_auth_error(request, "This link opens no list here.")
        self._list_limiter.consume(list_id)
        return list_id

    def require_any_token(self, request: Request) -> None:
        """Raise unless `request` has the operator's token or a list's."""
        if not self.is_operator(request):
            self.require_list(request)

    def check_optional_token(self, request: Request) -> None:
        """Accept a `request` without a token, but raise for an invalid one."""
        if "authorization" in request.headers:
            self.require_any_token(request)
        if not self.is_operator(request):
            self._address_limiter.consume(request.client and request.client.host)

    def _build_auth_error(self, request: Request, message: str) -> ApiError:
        self._address_limiter.consume(request.client and request.client.host)
        if not (token := get_bearer_token(request)):
            return ApiError(401, "This needs a token, and none was sent.")
        # A client deletes its cached list only on `erased`: any other 401 may come from another database.
        if self._store.is_erased(token):
            return ApiError(401, "This list has been erased.", erased=True)
        return ApiError(401, message)


def get_bearer_token(request: Request) -> str:
    """Return the token in the Authorization header of `request`, or an empty string."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
