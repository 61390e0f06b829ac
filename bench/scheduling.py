"""The scheduler: a burst of tasks, a backfill beside graphile-worker, and a long history. Prints a Markdown table."""
# servers: postgres,rabbitmq3

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pika
from systems import Embedded, Graphile, Sqlstamp, get_server_url, wait_until

ONE_ROW = "INSERT INTO hits(run, at) VALUES ({}, 1598868000)"
TEMPLATE = ONE_ROW.format("{@date_timestamp}")
START = datetime(2020, 1, 1, tzinfo=UTC)


def configure(project: Sqlstamp, store: str, tasks: dict[str, str]) -> None:
    settings = Path(project.env["SQLSTAMP_CONFIG"])
    store_setting = f'store = "{project.target.url}"\n' if store == "PostgreSQL" else ""
    lines = (f'{key} = {{ cron = "{cron}", datasource = "db", sql = "{TEMPLATE}" }}\n' for key, cron in tasks.items())
    settings.write_text(f"{store_setting}{settings.read_text()}[tasks]\n{''.join(lines)}")


def run_command(project: Sqlstamp, *arguments: str) -> tuple[float, str]:
    """Returns the command's elapsed seconds and its standard output."""
    started = time.perf_counter()
    line = [os.environ["SQLSTAMP"], *arguments]
    result = subprocess.run(line, env=os.environ | project.env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return time.perf_counter() - started, result.stdout


def start_scheduler(project: Sqlstamp) -> None:
    log = Path(project.directory.name, "scheduler.log")
    with log.open("w") as stream:
        project.workers.append(project.spawn([os.environ["SQLSTAMP"], "scheduler"], stderr=stream))
    wait_until(lambda: "has started" in log.read_text())


def measure_burst(store: str, tasks: int) -> float:
    """Returns the seconds from the time at which all tasks are due until RabbitMQ has every run."""
    due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=5)
    with Sqlstamp() as project, pika.BlockingConnection(pika.URLParameters(get_server_url("rabbitmq3"))) as connection:
        configure(project, store, {f"t{number}": f"{due:%S %M %H} * * ?" for number in range(tasks)})
        start_scheduler(project)
        run_command(project, "trigger", "t0")  # Declares the queue.
        assert datetime.now(UTC) < due, "the scheduler started too late"
        channel, queue = connection.channel(), f"{project.name}-work"
        wait_until(
            lambda: (channel.queue_declare(queue, passive=True).method.message_count or 0) > tasks,
            interval_seconds=0.02,
        )
        return (datetime.now(UTC) - due).total_seconds()


def format_range_flags(runs: int) -> list[str]:
    return ["--from", START.isoformat(), "--to", (START + timedelta(seconds=runs - 1)).isoformat()]


def measure_backfill(system_class: type[Sqlstamp], store: str, runs: int) -> float:
    """Returns the runs per second, from the start of the command until every success is recorded."""
    with system_class() as project:
        configure(project, store, {"t": "* * * * * ? 2020"})
        start_scheduler(project)
        project.start()
        time.sleep(1)
        seconds, _ = run_command(project, "backfill", "t", *format_range_flags(runs), "--parallel", str(runs), "--wait")
        written = project.target.query_rows("SELECT count(*), count(DISTINCT run) FROM hits")[0]
        assert written == (runs, runs), "rows are missing or duplicated"
        return runs / seconds


def measure_graphile(runs: int) -> float:
    """Returns graphile-worker's jobs per second over enqueue and drain, without its worker's start-up time."""
    with Graphile() as peer:
        seconds = peer.publish(ONE_ROW.format(number) for number in range(runs))
        peer.start()
        wait_until(lambda: peer.target.count_rows() >= runs, interval_seconds=0.5)
        first, last = peer.target.query_rows("SELECT min(done), max(done) FROM hits")[0]
        return runs / (seconds + (last - first).total_seconds())


def measure_history_reads(store: str, runs: int) -> float:
    """Returns the milliseconds of the slowest command that reads a history of `runs` runs, including start-up."""
    with Embedded() as project:
        configure(project, store, {"t": "* * * * * ? 2020"})
        run_command(project, "backfill", "t", *format_range_flags(runs))
        assert json.loads(run_command(project, "tasks", "--json")[1])["runs"]["ready"] == runs - 1
        filters = [
            [],
            ["--task", "t"],
            ["--state", "queued"],
            ["--task", "t", "--state", "queued"],
            ["--state", "dead"],
        ]
        lines = [["runs", *words] for words in filters] + [["tasks"], ["show", "t@2020-01-01T00:00:00Z"]]
        return max(statistics.median(run_command(project, *line)[0] for _ in range(5)) for line in lines) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["burst", "backfill", "history"])
    parser.add_argument("--repeat", type=int, default=3, help="report the median of this many")
    arguments = parser.parse_args()

    def measure_median(measure: Callable[..., float], *values: object) -> float:
        return statistics.median(measure(*values) for _ in range(arguments.repeat))

    stores = ["SQLite", "PostgreSQL"]
    print("| measure | store | result |\n|---|---|---|")
    if arguments.only in (None, "burst"):
        for store in stores:
            seconds = measure_median(measure_burst, store, 10_000)
            print(f"| 10,000 tasks due together, published | {store} | {seconds:.2f} s |")
    if arguments.only in (None, "backfill"):
        peer = measure_median(measure_graphile, 50_000)
        print(f"| 50,000 jobs, enqueue and drain | graphile-worker | {peer:,.0f} a second |")
        for system_class, queue, store in [
            (Embedded, "embedded queue", "SQLite"),
            *((Sqlstamp, "RabbitMQ", s) for s in stores),
        ]:
            rate = measure_median(measure_backfill, system_class, store, 50_000)
            print(f"| backfill of 50,000 runs, {queue} | {store} | {rate:,.0f} a second, {rate / peer:.1f}× |")
    if arguments.only in (None, "history"):
        for store in stores:
            small_ms, large_ms = measure_history_reads(store, 1000), measure_history_reads(store, 1_000_000)
            title = "`runs`, `tasks`, `show` with 1,000 and 1,000,000 runs"
            print(f"| {title} | {store} | {small_ms:.0f} and {large_ms:.0f} ms |")


if __name__ == "__main__":
    main()
