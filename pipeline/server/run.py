"""Listening, following the store, and stopping cleanly."""

import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Sequence

import uvicorn
from threadpoolctl import threadpool_limits

from spectrail.errors import InputError
from spectrail.server.app import create_app
from spectrail.server.follow import Follower
from spectrail.server.guards import TimedProtocol

logger = logging.getLogger("spectrail")

GRACE_SECONDS = 20  # for the requests under way, after a signal
# A proxy must be the one to close an idle connection, or it sends a request into one that is
# closing. nginx and AWS's balancers wait 60 s, and Google Cloud's 600 s.
KEEP_ALIVE_SECONDS = 620


def serve(
    model: str, host: str, port: int, version: int | None, allowed: Sequence[str] = ()
) -> None:
    follower, stopping = Follower(model, version), threading.Event()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or --port."
        ) from None
    # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        logger.warning("There is no authentication: whoever can reach %s can ask.", host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    logger.info("Serving version %d at %s; see %s/docs.", follower.served.version, url, url)
    config = uvicorn.Config(
        create_app(follower, [host, *allowed]),
        http=TimedProtocol,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn passes them on once it has stopped
        signal.signal(number, server.handle_exit)
    threading.Thread(target=follower.follow, args=[stopping], daemon=True).start()
    try:
        with threadpool_limits(1, "blas"):
            server.run([listener])
    finally:
        stopping.set()
