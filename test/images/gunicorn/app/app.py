"""Answers "ok": after 2 s on /slow, and at once elsewhere."""

import time


def app(environ, start_response):
    if environ["PATH_INFO"] == "/slow":
        time.sleep(2)
    start_response("200 OK", [("Content-Length", "3")])
    return [b"ok\n"]
