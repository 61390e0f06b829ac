"""seerdb's Mirror, which speaks Oracle's protocol and translates its SQL for PostgreSQL.

Usage: oracle_emulator.py PORT TLS_PORT TLS_DIRECTORY POSTGRES_PORT
"""

import functools
import os
import ssl
import sys
import threading

from seerdb.server import auth, lockout, session
from seerdb.server.backends import postgres
from seerdb.server.service import serve

port, tls_port, tls_directory, postgres_port = sys.argv[1:]
password = os.environ["PASSWORD"]
accounts = {"SYSTEM": password}


def create_backend() -> postgres.PostgresBackend:
    address = f"host=127.0.0.1 port={postgres_port} user=postgres password={password} sslmode=disable"
    return postgres.PostgresBackend(address, credentials=accounts, presents="23ai")


# The Rust driver knows only this password verifier.
session.make_challenge = functools.partial(session.make_challenge, verifier_type=auth.VFR_12C_SHA2)
# Debian's PostgreSQL has no IS JSON, and its orafce lacks the first of these settings.
postgres._HELPER_FUNCTIONS_DDL = postgres._HELPER_FUNCTIONS_DDL.replace("$1 IS JSON", "true")
postgres._ORAFCE_SESSION_SETTINGS = postgres._ORAFCE_SESSION_SETTINGS.split("; ", 1)[1]
lockout.configure(0)
# The first session installs the data dictionary, and others must not race it.
create_backend().close()

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{tls_directory}/server.pem", f"{tls_directory}/server.key")
listen = functools.partial(serve, "127.0.0.1", backend_factory=create_backend)
threading.Thread(target=listen, args=[int(tls_port)], kwargs={"ssl_context": context}, daemon=True).start()
listen(int(port))
