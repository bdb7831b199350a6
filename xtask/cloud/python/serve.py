"""Runs one OpenStack service in the current folder: `serve.py NAME HOST PORT`."""

import functools
import gc
import os
import sys
import threading
import traceback

import confine
import services
import sqlite
from cheroot.server import HTTPConnection, HTTPRequest
from cheroot.ssl.builtin import BuiltinSSLAdapter
from cheroot.wsgi import Server

# Keystone also answers here, with a certificate that only a CA bundle makes acceptable.
TLS_PORT = 5443


def main(name: str, host: str, port: str) -> None:
    confine.to_loopback()
    sqlite.queue_writers()
    # By default, much of a service's time goes to looking for garbage among its modules.
    gc.set_threshold(100_000)
    application = services.start(name)
    gc.freeze()

    # A request for the example manifest's auth_url is one to a proxy, and names a whole URL.
    HTTPConnection.RequestHandlerClass = functools.partial(HTTPRequest, strict_mode=False)

    def listen(port: int) -> Server:
        server = Server((host, port), application, numthreads=24, request_queue_size=256)
        # A service whose call meets the closing of an idle connection does not try again.
        server.timeout = 24 * 3600
        server.keep_alive_conn_limit = sys.maxsize
        return server

    if name == "keystone":
        secure = listen(TLS_PORT)
        secure.ssl_adapter = BuiltinSSLAdapter("server.crt", "server.key")
        threading.Thread(target=secure.start, daemon=True).start()
    listen(int(port)).start()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception:  # noqa: BLE001
        traceback.print_exc()
        # Threads that have started would keep it alive.
        os._exit(1)
