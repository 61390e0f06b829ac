"""An SMTP server that accepts any user with $PASSWORD, and appends each message to a file as a line of JSON."""

import asyncio
import email
import email.policy
import json
import os
import ssl
import sys
from functools import partial
from typing import Any

from aiosmtpd.smtp import SMTP, AuthResult


class Inbox:
    def __init__(self, path: str) -> None:
        self.path = path

    async def handle_DATA(self, _server: Any, _session: Any, envelope: Any) -> str:
        self.append(envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def append(self, to: list[str], message: Any) -> None:
        mail = {"to": to, "from": message["from"], "subject": message["subject"], "text": message.get_content()}
        with open(self.path, "a") as inbox:
            print(json.dumps(mail), file=inbox)


def authenticate(_server: Any, _session: Any, _envelope: Any, _mechanism: str, account: Any) -> Any:
    return AuthResult(success=account.password.decode() == os.environ["PASSWORD"], handled=False)


async def main(certificates: str, inbox: str, plain_port: str, tls_port: str, starttls_port: str) -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(f"{certificates}/server.pem", f"{certificates}/server.key")
    session = partial(
        SMTP, Inbox(inbox), hostname="localhost", authenticator=authenticate, auth_required=True, auth_require_tls=False
    )
    listen = partial(asyncio.get_running_loop().create_server, host="127.0.0.1")
    await listen(session, port=int(plain_port))
    await listen(session, port=int(tls_port), ssl=tls)
    server = await listen(partial(session, tls_context=tls, require_starttls=True), port=int(starttls_port))
    await server.serve_forever()


asyncio.run(main(*sys.argv[1:]))
