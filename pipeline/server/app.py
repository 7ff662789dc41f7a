"""The routes. A question is worked out on a thread, so that a slow one stalls no other.

Short predictions that arrive at the same moment are the exception. The kernels take little longer
for thirty histories than for one, and far less than a hop to a thread, so those run as one batch on
the event loop.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from spectrail.errors import InputError
from spectrail.models.answers import next_json, next_of_each
from spectrail.server import guards
from spectrail.server.docs_page import HEADERS, docs_page
from spectrail.server.follow import Follower, Served
from spectrail.server.questions import MOST_BYTES, MOST_TOP, QUESTIONS, PredictQuestion, Question

THREADS = 8  # for each route
MOST_WAITING = 256  # requests of one route, beyond those being worked on
MOST_HELD = 64 << 20  # bytes of all the bodies that are still arriving
KEPT_ANSWERS = 4_096  # with LONGEST_KEPT, 16 MiB at most
LONGEST_KEPT = 4_096  # bytes of a question and its answer

# Seconds, from a kept answer to a first solve of a target.
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The model cannot answer this. `error` says why."},
    408: {"description": "The body did not arrive in time."},
    413: {"description": f"The body is over {MOST_BYTES:,} bytes."},
    422: {"description": "The body is not as described, or is past a limit."},
    429: {"description": "Too many requests are waiting."},
}
_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class _Refused(Exception):
    """With a status and a message."""


def create_app(follower: Follower, hosts: Iterable[str] = ()) -> FastAPI:
    """`hosts` are the names, besides localhost, by which the server may be called."""
    app = FastAPI(title="Spectrail", version=version("spectrail"), docs_url=None, redoc_url=None)
    app.add_middleware(guards.HostCheck, names=hosts)
    registry, together, uploads = CollectorRegistry(), Together(), _Uploads()
    ProcessCollector(registry=registry)
    names = {"namespace": "spectrail", "registry": registry}
    requests = Counter("requests", "Questions answered.", ["route", "status"], **names)  # type: ignore[arg-type]
    seconds = Histogram("request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, **names)  # type: ignore[arg-type]
    Gauge("model_version", "The version served.", **names).set_function(  # type: ignore[arg-type]
        lambda: follower.served.version
    )
    Gauge("model_stale", "1 if a newer model cannot be loaded.", **names).set_function(  # type: ignore[arg-type]
        lambda: follower.problem is not None
    )
    logging.getLogger("spectrail").addFilter(_to_the_client)

    def endpoint(route: str, kind: type[Question]) -> Callable[[Request], Awaitable[Response]]:
        limiter, timer = CapacityLimiter(THREADS), seconds.labels(route)

        async def answer(body: bytes, served: Served) -> bytes:
            question = kind.model_validate_json(body)
            said: list[str] = []
            _warnings.set(said)  # each request has its own context, which its thread inherits
            if isinstance(question, PredictQuestion) and question.is_plain(served.model):
                found = await together.predict(served.model, question)
            elif limiter.statistics().tasks_waiting >= MOST_WAITING:
                raise _Refused(429, f"Too many requests wait for /{route}. Try again shortly.")
            else:
                found = await to_thread.run_sync(question.answer, served.model, limiter=limiter)
            found |= {"warnings": list(dict.fromkeys(said))} if said else {}
            return to_json(found | {"version": served.version}, fallback=str, inf_nan_mode="null")

        async def respond(request: Request) -> Response:
            began, status = time.perf_counter(), 500
            try:
                body, served = await uploads.read(request), follower.served
                if (content := served.answers.get((route, body))) is None:
                    content = await answer(body, served)
                    if len(body) + len(content) <= LONGEST_KEPT:
                        if len(served.answers) >= KEPT_ANSWERS:
                            served.answers.clear()
                        served.answers[route, body] = content
                status = 200
            except (_Refused, InputError, ValidationError) as error:
                status, message = _refusal(error)
                content = to_json({"error": message.encode(errors="replace").decode()})
            finally:
                requests.labels(route, status).inc()
                timer.observe(time.perf_counter() - began)
            headers = {"Connection": "close"} if status == 408 else None
            return Response(content, status, headers, "application/json")

        return respond

    for route, kind in QUESTIONS.items():
        body = {"content": {"application/json": {"schema": kind.model_json_schema()}}}
        app.post(
            f"/{route}",
            name=route,
            description=kind.__doc__,
            responses=_REFUSALS,
            openapi_extra={"requestBody": body | {"required": True}},
        )(endpoint(route, kind))

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """The version served. The status is `stale` if a newer model cannot be loaded."""
        served, problem = follower.served, follower.problem
        about = {"version": served.version, "family": served.model.family}
        return {"status": "stale" if problem else "ok", **about, "error": problem}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(docs_page(QUESTIONS), headers=HEADERS)

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


class _Uploads:
    """Reads bodies within their limits: of size and time for each, and of memory for all."""

    def __init__(self) -> None:
        self._held = 0

    async def read(self, request: Request) -> bytes:
        too_long = _Refused(413, f"The body is over {MOST_BYTES:,} bytes. Send a shorter history.")
        if (stated := int(request.headers.get("content-length", 0))) > MOST_BYTES:
            raise too_long
        body = bytearray()
        try:
            async with asyncio.timeout(guards.SENDING_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._held += len(chunk)
                    if len(body) > MOST_BYTES:
                        raise too_long
                    if self._held > MOST_HELD and len(body) != stated:  # a whole one holds nothing
                        raise _Refused(429, "Too many bodies are arriving. Try again shortly.")
        except ClientDisconnect:
            raise _Refused(400, "The body was cut off.") from None
        except TimeoutError:
            raise _Refused(
                408, f"The body took over {guards.SENDING_SECONDS} s to arrive."
            ) from None
        finally:
            self._held -= len(body)
        return bytes(body)


def _refusal(error: Exception) -> tuple[int, str]:
    if isinstance(error, ValidationError):
        first = error.errors(include_input=False, include_url=False)[0]
        place = f"`{first['loc'][0]!s:.60}`" if first["loc"] else "The body"
        return 422, f"{place}: {first['msg']}."
    return (400, str(error)[:1000]) if isinstance(error, InputError) else error.args


def _to_the_client(record: logging.LogRecord) -> bool:
    """What a question warns of goes into its answer, and stays out of the server's log."""
    if (said := _warnings.get()) is not None:
        said.append(record.getMessage()[:1000])
    return said is None


class Together:
    def __init__(self) -> None:
        self._waiting: dict[Any, list[tuple[list[int], asyncio.Future]]] = {}  # by model

    async def predict(self, model: Any, question: PredictQuestion) -> dict[str, Any]:
        codes, loop = model.shared.book.codes(question.history), asyncio.get_running_loop()
        waiting, future = self._waiting.setdefault(model, []), loop.create_future()
        waiting.append((codes, future))
        if len(waiting) == 1:
            loop.call_soon(self._work, model)
        return next_json(await future, question.top or MOST_TOP)

    def _work(self, model: Any) -> None:
        waiting = [each for each in self._waiting.pop(model, []) if not each[1].cancelled()]
        try:
            answers = next_of_each(model, [codes for codes, _ in waiting]) if waiting else []
        except Exception as error:  # or its requests would wait for ever
            for _, future in waiting:
                future.set_exception(error)
        else:
            for (_, future), chances in zip(waiting, answers, strict=True):
                future.set_result(chances)
