"""The part of ClickHouse's HTTP interface that sqlstamp uses, in front of chDB, which is the engine without a server.

Usage: clickhouse_http.py PORT TLS_PORT TLS_DIRECTORY
"""

import base64
import json
import os
import re
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import chdb

LOGIN = "Basic " + base64.b64encode(f"default:{os.environ['PASSWORD']}".encode()).decode()
NON_SETTING_PARAMETERS = {
    "query",
    "query_id",
    "session_id",
    "session_check",
    "database",
    "default_format",
    "wait_end_of_query",
}
KILL = re.compile(r"KILL QUERY WHERE query_id = '([^']*)'")
INSERT = re.compile(r"(INSERT .*) FROM input\(('.*?')\)( WHERE .*|) FORMAT (\w+)", re.DOTALL)

# The engine stops with its last connection.
engine = chdb.connect("data")
sessions: dict[str, Any] = {}
running: dict[str, Any] = {}


def build_error(code: int, text: str) -> Exception:
    return chdb.ChdbError(f"Code: {code}. DB::Exception: {text}")


def kill(query_id: str) -> None:
    killed = running.get(query_id)
    while (connection := running.get(query_id)) is not None and id(connection) == id(killed):
        connection.interrupt()
        time.sleep(0.02)


def execute(connection: Any, parameters: dict[str, str], body: bytes) -> tuple[bytes, int]:
    """Returns the output and the number of rows written."""
    if "database" in parameters:
        connection.query(f"USE `{parameters['database']}`")
    for name in parameters.keys() - NON_SETTING_PARAMETERS:
        connection.query(f"SET {name} = '{parameters[name]}'")
    if insert := INSERT.fullmatch(parameters.get("query", "")):
        # chDB has no input(), so a temporary table replaces it.
        structure = connection.query(f"SELECT {insert[2]}", "RawBLOB").data()
        connection.query(f"CREATE TEMPORARY TABLE sent ({structure})")
        with connection.send_insert("INSERT INTO sent", insert[4]) as inserter:
            inserter.append(body)
            inserter.finish()
        body = f"{insert[1]} FROM sent{insert[3]}".encode()
    result = connection.query(body.decode(), parameters.get("default_format", "TabSeparated"))
    return result.bytes(), result.rows_written()


def handle_request(parameters: dict[str, str], body: bytes) -> tuple[bytes, int]:
    if target := KILL.match(body[:200].decode(errors="replace")):
        kill(target[1])
        return b"", 0
    session_id = parameters.get("session_id", "")
    if parameters.get("session_check") and session_id not in sessions:
        raise build_error(372, "Session not found. (SESSION_NOT_FOUND)")
    connection = sessions.get(session_id) or chdb.connect("data")
    if session_id:
        sessions[session_id] = connection
    query_id = parameters.get("query_id") or str(id(connection))
    if running.setdefault(query_id, connection) is not connection:
        raise build_error(216, f"Query with id = {query_id} is already running.")
    try:
        return execute(connection, parameters, body)
    finally:
        del running[query_id]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            if self.headers["Authorization"] != LOGIN:
                raise build_error(516, "default: Authentication failed. (AUTHENTICATION_FAILED)")
            output, written = handle_request(dict(parse_qsl(urlsplit(self.path).query)), body)
            self.send_response(200)
            self.send_header("X-ClickHouse-Summary", json.dumps({"written_rows": str(written)}))
        except RuntimeError as error:
            output = f"{error}\n".encode()
            self.send_response(500)
        self.send_header("X-ClickHouse-Exception-Tag", "abcdefghijklmnop")
        self.send_header("Content-Length", str(len(output)))
        self.end_headers()
        self.wfile.write(output)

    def log_message(self, *_: Any) -> None:
        pass


port, tls_port, tls_directory = sys.argv[1:]
ThreadingHTTPServer.request_queue_size = 128
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{tls_directory}/server.pem", f"{tls_directory}/server.key")
secure = ThreadingHTTPServer(("127.0.0.1", int(tls_port)), Handler)
secure.socket = context.wrap_socket(secure.socket, server_side=True)
threading.Thread(target=secure.serve_forever, daemon=True).start()
ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
