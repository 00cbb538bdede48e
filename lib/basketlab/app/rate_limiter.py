"""A token-bucket rate limiter."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

from basketlab.app.http_errors import ApiError

_MAX_BUCKETS = 100_000


class RateLimiter:
    """LRU-evicted buckets, one per key, of `burst` tokens, refilled at `per_second` as timed by `clock`."""

    def __init__(self, per_second: float, burst: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._burst = burst
        self._clock = clock
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def consume(self, key: Hashable) -> None:
        """Remove one token from the bucket of `key`, or raise ApiError 429 if it is empty."""
        now = self._clock()
        tokens, last_request_time = self._buckets.pop(key, (0, -math.inf))
        tokens = min(self._burst, tokens + (now - last_request_time) * self._per_second)
        self._buckets[key] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > _MAX_BUCKETS:
            self._buckets.popitem(last=False)
        if tokens < 1:
            raise ApiError(429, "Too many requests. Wait a moment and try again.")
