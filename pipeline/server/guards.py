"""What a request must pass before it is routed: whom it is addressed to, and how long it takes."""

import asyncio
import ipaddress
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

SENDING_SECONDS = 10  # for a request's head, and again for its body: 1 MiB at 1 Mbit/s


class HostCheck:
    """Refuses a request that calls the server by a name that it was not given.

    A web page can point its own name at this machine, and the browser then lets it read the
    answers (DNS rebinding). An address cannot be pointed elsewhere, so any address is allowed.
    """

    def __init__(self, app: ASGIApp, names: Iterable[str]) -> None:
        self._app = app
        self._names = [_name_in(name) for name in ("localhost", *names)]
        self._is_allowed = lru_cache(maxsize=256)(self._allows)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for key, value in scope.get("headers", ()):
            if key == b"host" and not self._is_allowed(host := value.decode("latin-1")):
                said = (
                    f"This server does not answer to the name {_name_in(host)[:100]!r}. If it "
                    "should, start it with that name in --allow-host."
                )
                return await JSONResponse({"error": said}, 400)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _allows(self, host: str) -> bool:
        name = _name_in(host)
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return any(fnmatchcase(name, allowed) for allowed in self._names)
        return True


def _name_in(host: str) -> str:
    """Without the port, the brackets of an IPv6 address, or the dot that may end a full name."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return name.lower().removesuffix(".")


class TimedProtocol(H11Protocol):
    """Closes a connection whose request's head does not arrive in time. uvicorn waits for ever."""

    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._time_the_head()

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        super().data_received(data)
        if self.cycle is not before:  # a head has come, and its request is under way
            self._stop_timing()
        elif self.cycle is None or self.cycle.response_complete:
            self._time_the_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timing()
        super().connection_lost(exc)

    def _time_the_head(self) -> None:
        if self._head_timer is None:
            self._head_timer = self.loop.call_later(SENDING_SECONDS, self.transport.close)

    def _stop_timing(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None
