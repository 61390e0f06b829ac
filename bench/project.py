"""A scratch project on any broker and store, with its commands and its HTTP API timed."""

import http.client
import json
import os
import re
import resource
import sqlite3
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from systems import ScratchDatabase, delete_queues, get_server_url, read_peak_megabytes, wait_until

# Tasks fire hourly, at a minute that has just passed: none fires during a benchmark.
LAST_FIRE_TIME = (datetime.now(UTC) - timedelta(minutes=2)).replace(second=0, microsecond=0)
HOURLY_CRON = f"{LAST_FIRE_TIME.minute} * * * *"


class Cost(NamedTuple):
    """Wall and CPU time in milliseconds, and peak resident megabytes. An HTTP request has only a wall time."""

    wall_ms: float
    cpu_ms: float | None = None
    memory: float | None = None


def format_task(key: str, **keys: object) -> str:
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in ({"datasource": "db"} | keys).items())
    return f"[tasks.{key}]\n{''.join(lines)}"


def format_run_id(key: str) -> str:
    return f"{key}@{LAST_FIRE_TIME:%Y-%m-%dT%H:%M:%SZ}"


def get_children_cpu_ms() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1000


class Project:
    """Its datasource `db` is a SQLite file with an empty table `hits`."""

    def __init__(self, stack: ExitStack, broker: str = "embedded", store: str = "embedded") -> None:
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.name, self.store_url, self.port, self.stdout = f"bench{uuid.uuid4().hex[:8]}", "", 0, ""
        self.settings = f"name = '{self.name}'\ndatasources.db.url = 'sqlite:data.db'\n"
        if broker == "RabbitMQ":
            self.settings += f"broker = '{get_server_url('rabbitmq3')}'\n"
            stack.callback(delete_queues, self.name)
        elif broker == "SQS":
            # Fails unless moto is running and AWS clients are configured to use it.
            assert os.environ["AWS_ENDPOINT_URL"] == get_server_url("moto")
            self.settings += "broker = 'sqs://'\n"
        if store == "postgres":
            database = ScratchDatabase(self.name, "postgres")
            stack.callback(database.drop)
            self.store_url = database.url
            self.settings += f"store = '{database.url}'\n"
        with closing(sqlite3.connect(self.directory / "data.db")) as data:
            data.execute("create table hits (at bigint)")
        self.write_settings("")

    def write(self, name: str, text: str) -> None:
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(text)

    def write_settings(self, tasks: str) -> None:
        self.write("sqlstamp.toml", self.settings + tasks)

    def run(self, *args: str, exit_code: int = 0, env: dict[str, str] | None = None) -> Cost:
        """Runs the binary, and keeps the last 10 kB of its standard output in `stdout`."""
        # Measured through `time`, because a direct child would inherit this process's peak memory.
        command = ["/usr/bin/time", "--format=%M", "--output=peak", os.environ["SQLSTAMP"], *args]
        with (self.directory / "out").open("w+b") as out, (self.directory / "errors").open("wb") as errors:
            cpu_ms, start = get_children_cpu_ms(), time.perf_counter()
            code = subprocess.call(command, cwd=self.directory, env=os.environ | (env or {}), stdout=out, stderr=errors)
            wall_ms, cpu_ms = (time.perf_counter() - start) * 1000, get_children_cpu_ms() - cpu_ms
            out.seek(max(0, out.tell() - 10_000))
            self.stdout = out.read().decode(errors="replace")
        assert code == exit_code, (args[:5], code, (self.directory / "errors").read_text()[-2000:])
        return Cost(wall_ms, cpu_ms, int((self.directory / "peak").read_text().split()[-1]) / 1024)

    @contextmanager
    def serve(self) -> Iterator[tuple[int, Cost]]:
        """Runs a scheduler, and yields its process id and the cost of its start-up."""
        log, start = self.directory / "log", time.perf_counter()
        with log.open("w") as stderr:
            command = [os.environ["SQLSTAMP"], "scheduler", "--listen", "127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=self.directory, stderr=stderr)
        try:
            wait_until(lambda: "scheduler has started" in log.read_text(), interval_seconds=0.005, timeout_seconds=120)
            self.port = int(re.findall(r"console is listening at http://127.0.0.1:(\d+)", log.read_text())[0])
            yield process.pid, Cost((time.perf_counter() - start) * 1000, None, read_peak_megabytes(process.pid))
        finally:
            process.terminate()
            process.wait()

    def send_request(self, path: str, body: Any = None) -> tuple[float, bytes]:
        """Returns the response time in milliseconds, and the response body."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.connect()
            start = time.perf_counter()
            if body is None:
                connection.request("GET", path)
            else:
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            response_body = response.read()
            assert response.status in (200, 201), (path, response_body)
            return (time.perf_counter() - start) * 1000, response_body

    def request_json(self, path: str, body: Any = None) -> Any:
        return json.loads(self.send_request(f"/api/v1{path}", body)[1])
