"""Times table copies: sqlstamp beside dlt, and beside each database's own clients piped together."""

# servers: postgres,mariadb,redis

import argparse
import json
import os
import shlex
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
from systems import PEERS, ScratchDatabase, get_server_url

COLUMNS = "id bigint, a int, b int, amount numeric(18,4), s1 varchar(40), s2 varchar(40), ts timestamp, flag boolean"
KEYED = f"{COLUMNS}, PRIMARY KEY (id)"
VALUES = (
    "n, n % 1000, n % 99991, n * 1.2345, substr(md5(concat(n)), 1, 30), substr(md5(concat(-n)), 1, 30), {}, n % 2 = 0"
)
CHECKSUM = "SELECT count(*), sum(id), sum(b), max(amount), max(s1), min(s2), sum(CAST(flag AS int)) FROM {}"
PAYLOAD = ["a", "b", "amount", "s1", "s2", "ts", "flag"]


@dataclass
class Timing:
    seconds: float
    cpu_seconds: float
    megabytes: float


@dataclass
class Comparison:
    """One table copy, performed by each of `commands` in turn."""

    title: str
    reset: Callable[[], object]
    is_correct: Callable[[str], bool]
    commands: dict[str, str]
    timings: dict[str, list[Timing]] = field(default_factory=dict)

    def run(self, rounds: int) -> None:
        for _ in range(rounds):
            for name, command in self.commands.items():
                self.reset()
                self.timings.setdefault(name, []).append(measure(command))
                if not self.is_correct(name):
                    raise RuntimeError(f"{self.title}: {name} wrote incorrect rows")

    def print(self, rows: int) -> None:
        seconds = {
            name: statistics.median(timing.seconds for timing in timings) for name, timings in self.timings.items()
        }
        for name, timings in self.timings.items():
            cpu_ms, peak = (
                statistics.median(timing.cpu_seconds for timing in timings),
                max(timing.megabytes for timing in timings),
            )
            ratio = "" if name == "sqlstamp" else f"{seconds[name] / seconds['sqlstamp']:.2f}x"
            cells = [self.title, name, f"{rows / seconds[name]:,.0f}", ratio, f"{cpu_ms:.2f} s", f"{peak:.0f} MB"]
            print(f"| {' | '.join(cells)} |", flush=True)


def measure(command: str) -> Timing:
    peaks: dict[int, int] = {}
    ended = threading.Event()

    def sample_memory(shell: psutil.Process) -> None:
        while not ended.wait(0.1):
            with suppress(psutil.Error, OSError, IndexError):
                for process in (shell, *shell.children(recursive=True)):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[process.pid] = int(status.split("VmHWM:")[1].split()[0])

    before, started = os.times(), time.perf_counter()
    env = os.environ | {"RUNTIME__DLTHUB_TELEMETRY": "false"}
    shell = subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", command], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    sampler = threading.Thread(target=sample_memory, args=(psutil.Process(shell.pid),))
    sampler.start()
    stdout = shell.communicate()[0]
    seconds = time.perf_counter() - started
    ended.set()
    sampler.join()
    if shell.returncode:
        raise RuntimeError(f"{command}\n{stdout.decode()[-2000:]}")
    return Timing(seconds, sum(os.times()[2:4]) - sum(before[2:4]), sum(peaks.values()) / 1024)


class Databases:
    """Two sources with the same table `wide`, and a scratch target of each type."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.name = f"bench{uuid.uuid4().hex[:8]}"
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.sqlite = self.directory / "target.db"
        kinds = {"pg_source": "postgres", "my_source": "mariadb", "pg": "postgres", "my": "mariadb"}
        self.db = {key: ScratchDatabase(f"{self.name}_{key}", kind) for key, kind in kinds.items()}
        for database in self.db.values():
            cleanup.callback(database.drop)
        cleanup.callback(self.run_redis, "DEL", self.name)
        self.urls = {key: database.url for key, database in self.db.items()}
        self.urls |= {"sqlite": f"sqlite:{self.sqlite}", "redis": get_server_url("redis")}
        parts = urlsplit(get_server_url("redis"))
        self.redis_cli = ["redis-cli", "--no-auth-warning", "-h", f"{parts.hostname}", "-p", f"{parts.port}"]
        self.redis_cli += ["-a", f"{parts.password}"]

    def create_table(self, key: str, columns: str) -> None:
        database = self.db[key]
        database.cursor.execute("DROP TABLE IF EXISTS wide")
        if database.server_name == "postgres":
            database.cursor.execute(f"DROP SCHEMA IF EXISTS by_dlt CASCADE; CREATE TABLE wide ({columns})")
            database.cursor.execute("CHECKPOINT")
        else:
            database.cursor.execute(f"CREATE TABLE wide ({columns.replace('timestamp', 'datetime')})")

    def populate(self, key: str, rows: int, columns: str = COLUMNS, values: str = VALUES) -> None:
        self.create_table(key, columns)
        database = self.db[key]
        if database.server_name == "postgres":
            values = values.format("timestamp '2020-09-01' + n * interval '1 second'")
            database.cursor.execute(f"INSERT INTO wide SELECT {values} FROM generate_series(1, {rows}) n")
            database.cursor.execute("VACUUM ANALYZE wide")
        else:
            values = values.format("timestamp '2020-09-01 00:00:00' + interval n second")
            numbers = f"(SELECT cast(seq AS signed) n FROM seq_1_to_{rows}) s"
            database.cursor.execute(f"INSERT INTO wide SELECT {values} FROM {numbers}")

    def compute_checksum(self, key: str, table: str = "wide") -> list[str]:
        return [str(value) for value in self.db[key].query_rows(CHECKSUM.format(table))[0]]

    def query_sqlite(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(self.sqlite)) as connection:
            return connection.execute(sql).fetchall()

    def run_redis(self, *command: str) -> str:
        return subprocess.run([*self.redis_cli, *command], check=True, capture_output=True, text=True).stdout.strip()

    def build_sqlstamp_command(self, source: str, target: str, **into: object) -> str:
        into = {"datasource": target, "table": self.name if target == "redis" else "wide"} | into
        lines = [f'name = "{self.name}"', *(f'datasources.{key}.url = "{url}"' for key, url in self.urls.items())]
        lines += ["[tasks.copy]", 'kind = "sync"', f'datasource = "{source}"', 'sql = "select * from wide"']
        lines += [f"into.{key} = {json.dumps(value)}" for key, value in into.items()]
        settings = self.directory / f"{uuid.uuid4().hex}.toml"
        settings.write_text("\n".join(lines))
        return shlex.join([os.environ["SQLSTAMP"], "-c", str(settings), "run", "copy"])

    def build_dlt_command(self, source: str) -> str:
        urls = [self.urls[key].replace("postgres://", "postgresql://") for key in (source, "pg")]
        urls = [url.partition("?")[0] if url.startswith("mysql") else url for url in urls]
        return shlex.join([sys.executable, str(PEERS / "dlt_peer.py"), *urls])

    def build_psql_command(self, key: str, *statements: str) -> str:
        return shlex.join(["psql", "-Xq1", self.urls[key], *(word for sql in statements for word in ("-c", sql))])

    def build_mariadb_command(self, key: str, sql: str) -> str:
        parts = urlsplit(self.urls[key])
        login = [f"-h{parts.hostname}", f"-P{parts.port}", f"-u{parts.username}", f"-p{parts.password}", parts.path[1:]]
        options = ["--no-defaults", "--skip-ssl", "--local-infile", "--quick", "-BN"]
        return shlex.join(["mariadb", *options, *login, "-e", sql])


def compare_postgres_targets(databases: Databases) -> list[Comparison]:
    expected = databases.compute_checksum("pg_source")
    binary = " | ".join(
        [
            databases.build_psql_command("pg_source", "COPY wide TO STDOUT BINARY"),
            databases.build_psql_command("pg", "COPY wide FROM STDIN BINARY"),
        ]
    )
    text = " | ".join(
        [
            databases.build_mariadb_command("my_source", "SELECT * FROM wide"),
            databases.build_psql_command("pg", "COPY wide FROM STDIN"),
        ]
    )
    return [
        Comparison(
            f"{title} to PostgreSQL",
            lambda: databases.create_table("pg", COLUMNS),
            lambda name: databases.compute_checksum("pg", "by_dlt.wide" if name == "dlt" else "wide") == expected,
            {
                "sqlstamp": databases.build_sqlstamp_command(source, "pg"),
                "dlt": databases.build_dlt_command(source),
                "clients, piped": pipe,
            },
        )
        for title, source, pipe in (("MariaDB", "my_source", text), ("PostgreSQL", "pg_source", binary))
    ]


def compare_other_targets(databases: Databases, rows: int) -> list[Comparison]:
    """Copies from PostgreSQL into the other targets. Half of an upsert's keys already exist, with other values."""
    expected = databases.compute_checksum("pg_source")
    text = databases.build_psql_command(
        "pg_source", "COPY (SELECT id, a, b, amount, s1, s2, ts, flag::int FROM wide) TO STDOUT"
    )
    assign = ", ".join(f"{name} = excluded.{name}" for name in PAYLOAD)
    merge = f"INSERT INTO wide SELECT * FROM stage ON CONFLICT (id) DO UPDATE SET {assign}"
    staged = databases.build_psql_command(
        "pg", "CREATE TEMP TABLE stage (LIKE wide)", "COPY stage FROM STDIN BINARY", merge
    )
    load = "LOAD DATA LOCAL INFILE '/dev/stdin' {} INTO TABLE wide"
    sqlite = shlex.join(["sqlite3", str(databases.sqlite), ".mode tabs", ".import /dev/stdin wide"])
    hset = (
        f"SELECT concat_ws(E'\\r\\n', '*4', '$4', 'HSET', '${len(databases.name)}', '{databases.name}', "
        "'$' || length(id::text), id, '$' || octet_length(j), j || E'\\r') "
        "FROM (SELECT id, row_to_json(wide)::text j FROM wide OFFSET 0) q"
    )
    as_commands = shlex.join(["psql", "-XAt", "-v", "FETCH_COUNT=10000", databases.urls["pg_source"], "-c", hset])

    def reset_sqlite() -> None:
        databases.sqlite.unlink(missing_ok=True)
        databases.query_sqlite(f"CREATE TABLE wide ({COLUMNS})")

    def insert_stale_half(key: str) -> None:
        databases.populate(key, rows // 2, KEYED, VALUES.replace("n % 99991", "-1"))

    def build_comparison(
        title: str, target: str, reset: Callable[[], object], clients: str, **into: object
    ) -> Comparison:
        def is_correct(_: str) -> bool:
            if target == "redis":
                return databases.run_redis("HLEN", databases.name) == str(rows)
            if target == "sqlite":
                return [str(value) for value in databases.query_sqlite(CHECKSUM.format("wide"))[0][:3]] == expected[:3]
            return databases.compute_checksum(target) == expected

        commands = {
            "sqlstamp": databases.build_sqlstamp_command("pg_source", target, **into),
            "clients, piped": clients,
        }
        return Comparison(f"PostgreSQL to {title}", reset, is_correct, commands)

    binary = databases.build_psql_command("pg_source", "COPY wide TO STDOUT BINARY")
    replacing = f"{text} | {databases.build_mariadb_command('my', load.format('REPLACE'))}"
    piping = f"{as_commands} | {shlex.join(databases.redis_cli)} --pipe"
    return [
        build_comparison(
            "PostgreSQL, upsert", "pg", lambda: insert_stale_half("pg"), f"{binary} | {staged}", key=["id"]
        ),
        build_comparison(
            "MariaDB",
            "my",
            lambda: databases.create_table("my", COLUMNS),
            f"{text} | {databases.build_mariadb_command('my', load.format(''))}",
        ),
        build_comparison("MariaDB, upsert", "my", lambda: insert_stale_half("my"), replacing, key=["id"]),
        build_comparison("SQLite", "sqlite", reset_sqlite, f"{text} | {sqlite}"),
        build_comparison("Redis", "redis", lambda: databases.run_redis("DEL", databases.name), piping, key=["id"]),
    ]


def compare_large_copies(databases: Databases, rows: int) -> list[Comparison]:
    for source in ("my_source", "pg_source"):
        databases.populate(source, rows)
    return [
        Comparison(
            f"{title} to PostgreSQL, {rows:,} rows",
            lambda: databases.create_table("pg", COLUMNS),
            lambda _: databases.db["pg"].query_rows("SELECT count(*) FROM wide")[0][0] == rows,
            {"sqlstamp": databases.build_sqlstamp_command(source, "pg")},
        )
        for title, source in (("MariaDB", "my_source"), ("PostgreSQL", "pg_source"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--parts", nargs="+", choices=["postgres", "others", "large"], help="default: all")
    arguments = parser.parse_args()
    rows, parts = arguments.rows, arguments.parts or ["postgres", "others", "large"]
    with ExitStack() as cleanup:
        databases = Databases(cleanup)
        for source in ("my_source", "pg_source"):
            databases.populate(source, rows)
        print("| copy | by | rows/s | sqlstamp's speed beside it | own CPU | peak memory |\n|---|---|--:|--:|--:|--:|")
        comparisons = compare_postgres_targets(databases) if "postgres" in parts else []
        for comparison in comparisons + (compare_other_targets(databases, rows) if "others" in parts else []):
            comparison.run(arguments.rounds)
            comparison.print(rows)
        for comparison in compare_large_copies(databases, 10 * rows) if "large" in parts else []:
            comparison.run(1)
            comparison.print(10 * rows)


if __name__ == "__main__":
    main()
