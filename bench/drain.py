"""Workers and publishers side by side with Dramatiq, graphile-worker and taskiq. Prints a Markdown table."""
# servers: postgres,mariadb,rabbitmq3

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from systems import Dramatiq, Embedded, Graphile, Sqlstamp, System, Taskiq, wait_until

ONE_ROW = "INSERT INTO hits(run, at) VALUES ({0}, 1598868000)"
TWO_STATEMENTS = f"{ONE_ROW}; {ONE_ROW}"


def measure_drain(
    system_class: type[System], run_count: int, script: str = ONE_ROW, database: str = "postgres"
) -> tuple[float, float]:
    """Returns the runs per second from the first row to the last, and the workers' peak memory in MB."""
    with system_class(database) as system:
        system.publish(script.format(number) for number in range(run_count))
        time.sleep(1)  # Lets the broker finish writing to disk.
        rows, target = run_count * script.count("INSERT"), system.target
        system.start()
        wait_until(lambda: target.count_rows() >= rows, interval_seconds=0.5)
        first, last, written, distinct = target.query_rows(
            "SELECT min(done), max(done), count(*), count(DISTINCT run) FROM hits"
        )[0]
        assert (written, distinct) == (rows, run_count), "rows are missing or duplicated"
        return (run_count - 1) / (last - first).total_seconds(), system.read_peak_megabytes()


def measure_drain_rate(system_class: type[System], run_count: int, **workload: str) -> float:
    return measure_drain(system_class, run_count, **workload)[0]


def measure_memory(system_class: type[System], run_count: int) -> float:
    return measure_drain(system_class, run_count)[1]


def measure_publish_rate(system_class: type[System], run_count: int) -> float:
    with system_class() as system:
        return run_count / system.publish(ONE_ROW.format(number) for number in range(run_count))


def measure_sleeping_runs(system_class: type[System], stagger: float) -> float:
    """Returns the seconds from the last worker's start until 64 one-second runs have finished."""
    with system_class() as system:
        system.publish(f"INSERT INTO hits(run) SELECT {number} FROM pg_sleep(1)" for number in range(64))
        for _ in range(4):
            time.sleep(stagger)
            started = time.time()
            system.start("--concurrency", "4")
        wait_until(lambda: system.target.count_rows() == 64)
        return system.target.query_rows("SELECT max(done) FROM hits")[0][0].timestamp() - started


def measure_latency(system_class: type[System], run_count: int = 600, warm_up: int = 100) -> float:
    """Returns the 99th percentile, in milliseconds, from passing a run to the publisher until its SQL executes."""
    with system_class() as system:
        system.publish([ONE_ROW.format(-1)])
        system.start()
        publisher = system.spawn(
            system.get_publisher_command(True),
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            bufsize=0,
        )
        assert publisher.stdin
        time.sleep(3)
        for number in range(1, run_count + 1):
            sql = f"INSERT INTO hits(run, at) VALUES ({number}, {time.time_ns() // 1000})"
            publisher.stdin.write(f"{system.format_line(number, sql)}\n".encode())
            time.sleep(0.02)
        publisher.communicate()
        wait_until(lambda: system.target.count_rows() > run_count)
        delays = system.target.query_rows(f"SELECT extract(epoch FROM done) * 1e6 - at FROM hits WHERE run > {warm_up}")
        return statistics.quantiles((float(micros) / 1000 for (micros,) in delays), n=100)[98]


def count_kill_errors(system_class: type[System], run_count: int) -> str:
    """Counts the rows lost and duplicated when the workers are killed ten times during a drain."""
    with system_class() as system:
        system.publish(ONE_ROW.format(number) for number in range(run_count))
        target = system.target
        for step in range(1, 11):
            row_threshold = min(max(run_count * step // 20, target.count_rows() + 1), run_count)
            system.start()
            wait_until(
                partial(lambda row_threshold: target.count_rows() >= row_threshold, row_threshold),
                interval_seconds=0.005,
            )
            system.kill()
        system.start()
        before = -1
        while before != (before := target.count_rows()):
            time.sleep(5)
        written, distinct = target.query_rows("SELECT count(*), count(DISTINCT run) FROM hits")[0]
        return f"{run_count - distinct:,} missing, {written - distinct:,} doubled"


def list_benchmarks(run_count: int) -> dict[str, tuple[str, Callable[[Any], Any], list[Any]]]:
    """Maps each benchmark's name to its title, its function, and the systems to measure, with the best peer last."""
    return {
        "drain": (
            f"{run_count:,} one-row INSERTs into PostgreSQL, runs/s",
            partial(measure_drain_rate, run_count=run_count),
            [Sqlstamp, Embedded, Dramatiq, Graphile],
        ),
        "scripts": (
            "two-statement scripts, runs/s",
            partial(measure_drain_rate, run_count=run_count, script=TWO_STATEMENTS),
            [Sqlstamp, Dramatiq],
        ),
        "mariadb": (
            "into MariaDB, runs/s",
            partial(measure_drain_rate, run_count=run_count, database="mariadb"),
            [Sqlstamp, Dramatiq],
        ),
        "enqueue": (
            "confirmed publishing, runs/s",
            partial(measure_publish_rate, run_count=run_count),
            [Sqlstamp, Taskiq],
        ),
        "memory": (
            "peak memory in the drain, MB",
            partial(measure_memory, run_count=run_count),
            [Sqlstamp, Embedded, Graphile, Dramatiq],
        ),
        "backlog": (
            "peak memory with ten times the backlog, MB",
            partial(measure_memory, run_count=10 * run_count),
            [Sqlstamp],
        ),
        "sleep": (
            "64 one-second runs on 4 × 4 slots, s",
            partial(measure_sleeping_runs, stagger=0),
            [Sqlstamp, Embedded],
        ),
        "stagger": (
            "the same, workers starting 0.3 s apart, s",
            partial(measure_sleeping_runs, stagger=0.3),
            [Sqlstamp, Embedded],
        ),
        "latency": ("idle, publish to SQL, p99 ms", measure_latency, [Sqlstamp, Embedded, Graphile, Dramatiq]),
        "kills": (
            f"ten `kill -9`s in {run_count:,} runs",
            partial(count_kill_errors, run_count=run_count),
            [Sqlstamp, Embedded, Dramatiq, Graphile],
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {' '.join(list_benchmarks(0))}; by default all")
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=3, help="systems alternate; the median is reported")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    arguments = parser.parse_args()
    print("| measure | system | result | against the last |\n|---|---|---|---|")
    for name in arguments.names or list_benchmarks(0):
        title, measure, system_classes = list_benchmarks(arguments.runs)[name]
        results: dict[Any, list[Any]] = {
            system_class: []
            for system_class in system_classes
            if issubclass(system_class, Sqlstamp) or not arguments.alone
        }
        for _ in range(1 if name in ("memory", "backlog", "kills") else arguments.rounds):
            for system_class, values in results.items():
                values.append(measure(system_class))
                print(f"{name}, {system_class.label}: {values[-1]}", file=sys.stderr)
        medians = {system_class: statistics.median_low(values) for system_class, values in results.items()}
        peer = None if issubclass(system_classes[-1], Sqlstamp) else medians.get(system_classes[-1])
        for system_class, value in medians.items():
            figure = value if isinstance(value, str) else f"{value:,.0f}" if value > 100 else f"{value:.2f}"
            ratio = f"{value / peer:.2f}×" if isinstance(peer, float) else ""
            print(f"| {title} | {system_class.label} | {figure} | {ratio} |", flush=True)
            title = ""


if __name__ == "__main__":
    main()
