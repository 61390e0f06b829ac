"""sqlstamp and its peers behind one interface, each with its own scratch database and queue."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import MySQLdb
import pika
import psutil
import psycopg

PEERS = Path(__file__).parent / "peers"


def get_server_url(name: str) -> str:
    return os.environ[f"SQLSTAMP_TEST_{name.upper()}_URL"]


def wait_until(condition: Callable[[], bool], interval_seconds: float = 0.1, timeout_seconds: float = 300) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout_seconds} s")
        time.sleep(interval_seconds)


def delete_queues(name: str) -> None:
    with pika.BlockingConnection(pika.URLParameters(get_server_url("rabbitmq3"))) as connection:
        channel = connection.channel()
        for suffix in ("", ".DQ", ".XQ", "-work", "-work-suspects", "-dead", "-reports", "-cancels"):
            channel.queue_delete(name + suffix)


def read_peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


class ScratchDatabase:
    """A scratch database with a table `hits` that has no key and records each row's insertion time."""

    def __init__(self, name: str, server_name: str) -> None:
        self.name, self.server_name = name, server_name
        self.admin = self.connect(get_server_url(server_name))
        self.admin.execute(f"CREATE DATABASE {name}")
        self.url = f"{get_server_url(server_name).rpartition('/')[0]}/{name}?sslmode=disable"
        self.cursor = self.connect(self.url)
        timestamp_type = (
            "timestamptz DEFAULT clock_timestamp()" if server_name == "postgres" else "datetime(6) DEFAULT now(6)"
        )
        self.cursor.execute(f"CREATE TABLE hits (run bigint, at bigint, done {timestamp_type})")

    @staticmethod
    def connect(url: str) -> Any:
        if url.startswith("postgres"):
            return psycopg.connect(url, autocommit=True).cursor()
        parts = urlsplit(url)
        login = (parts.hostname, parts.username, parts.password)
        return MySQLdb.connect(*login, parts.path[1:], parts.port, autocommit=True).cursor()

    def query_rows(self, sql: str) -> list[Any]:
        self.cursor.execute(sql)
        return list(self.cursor.fetchall())

    def count_rows(self) -> int:
        return self.query_rows("SELECT count(*) FROM hits")[0][0]

    def drop(self) -> None:
        self.cursor.connection.close()
        self.admin.execute(f"DROP DATABASE {self.name}" + (" WITH (FORCE)" if self.server_name == "postgres" else ""))
        self.admin.connection.close()


class System:
    def __init__(self, database: str = "postgres") -> None:
        self.name = f"bench{uuid.uuid4().hex[:8]}"
        self.target = ScratchDatabase(self.name, database)
        self.directory = tempfile.TemporaryDirectory()
        self.workers: list[subprocess.Popen[bytes]] = []
        self.env = {"AMQP_URL": get_server_url("rabbitmq3"), "DATABASE_URL": self.target.url, "QUEUE": self.name}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        delete_queues(self.name)
        self.target.drop()
        self.directory.cleanup()

    def get_publisher_command(self, is_streaming: bool) -> list[str]:
        """Returns the command that publishes the lines of its standard input."""
        raise NotImplementedError

    def get_worker_command(self) -> list[str]:
        raise NotImplementedError

    def format_line(self, number: int, sql: str) -> str:
        return sql

    def spawn(self, command: list[str], **streams: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(command, cwd=PEERS, env=os.environ | self.env, start_new_session=True, **streams)

    def publish(self, scripts: Iterable[str]) -> float:
        """Publishes every script, and returns the elapsed seconds."""
        lines = Path(self.directory.name, "input")
        lines.write_text("".join(self.format_line(number, sql) + "\n" for number, sql in enumerate(scripts)))
        started = time.perf_counter()
        with lines.open() as source:
            process = self.spawn(
                self.get_publisher_command(False), stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        stdout, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(errors.decode())
        return self.get_publish_seconds(stdout.decode(), time.perf_counter() - started)

    def get_publish_seconds(self, stdout: str, process_seconds: float) -> float:
        return process_seconds

    def start(self, *flags: str) -> None:
        with Path(self.directory.name, "log").open("a") as log:
            self.workers.append(self.spawn([*self.get_worker_command(), *flags], stdout=log, stderr=log))

    def read_peak_megabytes(self) -> float:
        roots = [psutil.Process(worker.pid) for worker in self.workers]
        processes = [process for root in roots for process in (root, *root.children(recursive=True))]
        return sum(read_peak_megabytes(process.pid) for process in processes)

    def kill(self) -> None:
        for worker in self.workers:
            os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()
        self.workers = []


class Sqlstamp(System):
    label = "sqlstamp"
    broker = 'broker = "${env:AMQP_URL}"'

    def __init__(self, database: str = "postgres") -> None:
        super().__init__(database)
        settings = Path(self.directory.name, "sqlstamp.toml")
        settings.write_text(f'name = "{self.name}"\n{self.broker}\n[datasources.db]\nurl = "{self.target.url}"\n')
        self.env["SQLSTAMP_CONFIG"] = str(settings)

    def get_publisher_command(self, is_streaming: bool) -> list[str]:
        return [os.environ["SQLSTAMP"], "enqueue"]

    def get_worker_command(self) -> list[str]:
        return [os.environ["SQLSTAMP"], "worker"]

    def format_line(self, number: int, sql: str) -> str:
        return json.dumps({"id": f"run-{number}", "task": "hit", "datasource": "db", "sql": sql})


class Embedded(Sqlstamp):
    label = "sqlstamp, embedded queue"
    broker = ""


class Dramatiq(System):
    label = "Dramatiq"

    def get_publisher_command(self, is_streaming: bool) -> list[str]:
        return [sys.executable, "dramatiq_peer.py"]

    def get_worker_command(self) -> list[str]:
        self.env["dramatiq_queue_prefetch"] = "256"
        return [sys.executable, "-m", "dramatiq", "dramatiq_peer", "--processes", "2", "--threads", "8"]


class Graphile(System):
    label = "graphile-worker"

    def get_publisher_command(self, is_streaming: bool) -> list[str]:
        return ["node", "graphile_peer.mjs", "trickle" if is_streaming else "enqueue"]

    def get_worker_command(self) -> list[str]:
        return ["node", "graphile_peer.mjs", "work"]


class Taskiq(System):
    label = "taskiq"

    def get_publisher_command(self, is_streaming: bool) -> list[str]:
        return [sys.executable, "taskiq_peer.py"]

    def get_publish_seconds(self, stdout: str, process_seconds: float) -> float:
        """Excludes Python's start-up time."""
        return float(stdout)
