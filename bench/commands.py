"""Every command, and the endpoints that console.py leaves out, on a small input and a large one. Prints Markdown."""
# servers: postgres,rabbitmq3,moto

import argparse
import json
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from typing import Any, NamedTuple

import psutil
from project import HOURLY_CRON, LAST_FIRE_TIME, Cost, Project, format_run_id, format_task
from systems import wait_until

from console import HistoryProject

Rows = Iterator[tuple[str, Cost]]

BROKERS = ["embedded", "RabbitMQ", "SQS"]
# The SQS emulator slows down beyond this queue depth, which says nothing about SQS itself.
MAX_SQS_DEPTH = 60
AT = ["--at", LAST_FIRE_TIME.isoformat()]
INSERT = "insert into hits select at from hits where at < {@date_timestamp}"


def build_hourly_range(count: int, hours_ago: int = 1) -> dict[str, str]:
    """Returns a range of `count` hourly fire times that ends `hours_ago` hours before the last one."""
    start, end = (LAST_FIRE_TIME - timedelta(hours=ago) for ago in (hours_ago + count - 1, hours_ago))
    return {"from": start.isoformat(), "to": end.isoformat()}


def format_flags(values: dict[str, str]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def time_command(
    project: Project, line: str, *extra_args: str, expected: str = "", exit_code: int = 0
) -> tuple[str, Cost]:
    """Times the command `line`, which also names the row. Its upper-case placeholders are replaced by `extra_args`."""
    cost = project.run(*(word for word in line.split() if not word.isupper()), *extra_args, exit_code=exit_code)
    assert expected in project.stdout, (line, expected, project.stdout[-500:])
    return f"`{line}`", cost


def time_request(project: Project, route: str, *parts: object, body: Any = None, repeats: int = 3) -> tuple[str, Cost]:
    """Times `route` with `parts` in its placeholders. A request with a `body` is a POST, and is sent only once."""
    path = re.sub(r"\{\w+\}", "{}", route).format(*parts)
    times = [project.send_request(path, body)[0] for _ in range(repeats if body is None else 1)]
    return f"`{'GET' if body is None else 'POST'} {route}`", Cost(statistics.median(times))


def format_message(number: int, key: str, sql: str) -> str:
    return json.dumps({"id": f"run-{number}", "task": key, "datasource": "db", "sql": sql})


def time_invocation(project: Project) -> tuple[str, Cost]:
    """Times a cold start and one event, against a mock of Lambda's runtime API that then shuts down."""
    record = {"messageId": "1", "receiptHandle": "1", "body": format_message(0, "hit", "select 1")}
    event = {"Records": [record | {"eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{project.name}-work"}]}
    responses = []

    class Runtime(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "1")
            self.send_header("Lambda-Runtime-Deadline-Ms", str(int(time.time() + 15) * 1000))
            self.end_headers()
            self.wfile.write(json.dumps(event).encode())

        def do_POST(self) -> None:
            responses.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(202)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    def serve() -> None:
        with runtime:
            runtime.handle_request()
            runtime.handle_request()

    runtime = HTTPServer(("127.0.0.1", 0), Runtime)
    threading.Thread(target=serve, daemon=True).start()
    env = {f"AWS_LAMBDA_FUNCTION_{name}": "1" for name in ["NAME", "MEMORY_SIZE", "VERSION"]}
    cost = project.run("lambda", exit_code=1, env=env | {"AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{runtime.server_port}"})
    assert responses == [{"batchItemFailures": []}], responses
    return "`lambda`", cost


def time_task_count(stack: ExitStack, broker: str, tasks: int) -> Rows:
    project, run = Project(stack, broker), format_run_id("t0")
    script = "insert into sum{0} (n) select count(at) from raw{0} where at < {{@date_timestamp}}"
    others = (format_task(f"t{number}", cron=HOURLY_CRON, sql=script.format(number)) for number in range(1, tasks))
    project.write_settings(format_task("t0", cron=HOURLY_CRON, sql=INSERT) + "".join(others))
    project.write("messages", format_message(0, "hit", INSERT.replace("{@date_timestamp}", "0")))
    project.run("up", "--until-idle")
    if broker == "embedded":
        yield time_command(project, "init DIR", "new")
        yield time_command(project, "cron EXPR", HOURLY_CRON)
        yield time_command(project, "completions bash")
        yield time_command(project, "manual DIR", "man")
        yield time_command(project, "render TASK", "t0", expected="insert into hits")
        yield time_command(project, "run TASK", "t0")
        yield time_command(project, "lineage", expected="sum9")
        yield time_command(project, "lineage --task KEY", "t1", expected="sum1")
        yield time_command(project, "alerts")
        yield time_command(project, "tasks", expected="enabled")
    yield time_command(project, "check --connect", expected="once")
    yield time_command(project, "trigger TASK", "t0", *AT, expected=run)
    yield time_command(project, "backfill TASK", "t0", *format_flags(build_hourly_range(24)), "--parallel=24")
    yield time_command(project, "enqueue FILE", "messages", expected="1 published")
    yield time_command(project, "worker --until-idle")
    yield time_command(project, "up --until-idle")
    yield time_command(project, "runs", expected=run)
    yield time_command(project, "show ID", run, expected="succeeded")
    yield time_command(project, "rerun ID", run, expected="t0@")
    rerun = project.stdout.strip()
    yield time_command(project, "cancel ID", rerun)
    yield time_command(project, "mark ID --succeeded --note=benchmark", rerun)
    yield time_command(project, "reconcile DATASOURCE", "db")
    yield time_command(project, "runs --stale")
    yield time_command(project, "rerun --stale")
    yield time_command(project, "pause TASK", "t0")
    yield time_command(project, "resume TASK", "t0")
    yield time_command(project, "rewind TASK", "t0")
    if broker == "SQS":
        yield time_invocation(project)
    with project.serve() as (pid, start):
        yield "`scheduler`, until it fires", start
        yield time_request(project, "/")
        yield time_request(project, "/api/v1/tasks")
        yield from time_task_endpoints(project, "t0")
        yield "`scheduler`, idle: CPU time in a second", measure_idle_cpu(pid)


def time_task_endpoints(project: Project, key: str) -> Rows:
    """Times the endpoints of one task, whose run at the last fire time has succeeded."""
    yield time_request(project, "/api/v1/tasks/{key}", key)
    for action in ["render", "pause", "resume", "rewind", "runs"]:
        yield time_request(project, f"/api/v1/tasks/{{key}}/{action}", key, body={})
    yield time_request(project, "/api/v1/runs/{id}/downstream", format_run_id(key))
    yield time_request(project, "/api/v1/runs/{id}/rerun", format_run_id(key), body={})
    run = project.request_json(f"/tasks/{key}/runs", {})["id"]
    yield time_request(project, "/api/v1/runs/{id}/cancel", run, body={})
    yield time_request(project, "/api/v1/runs/{id}/mark", run, body={"note": "benchmark"})
    yield time_request(project, "/api/v1/stale-runs/rerun", body={})
    for action in ["backfills/preview", "backfills"]:
        yield time_request(
            project, f"/api/v1/tasks/{{key}}/{action}", key, body=build_hourly_range(24, hours_ago=50_000)
        )
    yield time_request(project, "/api/v1/backfills")
    number = project.request_json("/backfills")["backfills"][0]["number"]
    yield time_request(project, "/api/v1/backfills/{number}", number)
    yield time_request(project, "/api/v1/backfills/{number}/cancel", number, body={})
    for path in ["/api/v1/lineage", "/api/v1/changes", "/api/v1/openapi.json", "/readyz", "/metrics"]:
        yield time_request(project, path)


def measure_idle_cpu(pid: int) -> Cost:
    """Returns the lower CPU time of two consecutive seconds, since the first may include start-up work."""
    used = [sum(psutil.Process(pid).cpu_times()[:2])]
    for _ in range(2):
        time.sleep(1)
        used.append(sum(psutil.Process(pid).cpu_times()[:2]))
    return Cost(min(used[1] - used[0], used[2] - used[1]) * 1000)


def time_graph_shape(stack: ExitStack, shape: str, tasks: int) -> Rows:
    """Times commands on a task graph of this `shape`, from `t0` to `last`. All tasks read and write one table."""
    project, keys = Project(stack), [*(f"t{number}" for number in range(tasks - 1)), "last"]

    def write_settings(typo: str) -> None:
        schedules: dict[str, dict[str, Any]] = {key: {"cron": HOURLY_CRON} for key in keys}
        if shape == "chain":
            schedules |= {key: {"after": parent + typo} for parent, key in pairwise(keys)}
        elif shape == "fan-in":
            schedules["last"] = {"after": [key + typo for key in keys[:-1]]}
        if shape != "included files":
            return project.write_settings(
                "".join(format_task(key, sql=INSERT, **start) for key, start in schedules.items())
            )
        project.write_settings("include = ['tasks/*.toml']\n")
        for key, start in schedules.items():
            project.write(f"tasks/{key}.toml", format_task(key, sql_file=f"{key}{typo}.sql", **start))
            project.write(f"tasks/{key}.sql", INSERT)

    write_settings(typo="x")
    yield "`check`, with a typo in each name", project.run("check", exit_code=2)
    write_settings(typo="")
    yield time_command(project, "check", expected="once")
    yield time_command(project, "render TASK", "last", expected="insert into hits")
    yield time_command(project, "lineage --downstream TABLE", "hits")
    yield "`trigger` of all that have a cron", project.run("trigger", *keys[: 1 if shape == "chain" else -1], *AT)
    yield time_command(project, "up --until-idle")
    yield time_command(project, "show ID", format_run_id("t0"), expected="succeeded")
    yield time_command(project, "tasks", expected="enabled")
    with project.serve() as (pid, start):
        yield "`scheduler`, until it fires", start
        for route, part in [("/", ""), ("/tasks/{key}", "last"), ("/runs/{id}", format_run_id("t0"))]:
            yield time_request(project, route, part)
        for route in ["/dependencies", "/dependencies?task={key}", "/lineage", "/lineage?task={key}"]:
            yield time_request(project, route, "last")
        yield "`scheduler`, idle: CPU time in a second", measure_idle_cpu(pid)


def time_long_sql(stack: ExitStack, shape: str, size: int) -> Rows:
    start, fragment, end = {
        "many statements": ("", "insert into hits select at from hits where at = 1234567;\n", ""),
        "one VALUES list": ("insert into hits values ", "(1234567), ", "({@date_timestamp})"),
        "many macros": ("insert into hits values ", "({@date_timestamp-1}), (unixepoch('now')), ", "(0)"),
    }[shape]
    project, run = Project(stack), format_run_id("t")
    project.write("long.sql", start + fragment * (size // len(fragment)) + end)
    project.write_settings(format_task("t", cron=HOURLY_CRON, sql_file="long.sql", clock="pinned"))
    yield time_command(project, "check", expected="once")
    yield time_command(project, "render TASK", "t")
    yield time_command(project, "lineage FILE", "long.sql", "--dialect=sqlite")
    yield time_command(project, "trigger TASK", "t", *AT, expected=run)
    yield time_command(project, "up --until-idle")
    yield time_command(project, "run TASK", "t")
    yield time_command(project, "show ID", run, expected="succeeded")
    with project.serve():
        for route, part in [("/tasks/{key}", "t"), ("/runs/{id}", run), ("/runs/{id}/message", run), ("/lineage", "")]:
            yield time_request(project, route, part)
        yield time_request(project, "/api/v1/runs/{id}", run)
        yield time_request(project, "/api/v1/tasks/{key}/render", "t", body={})


def time_dead_letters(stack: ExitStack, broker: str, count: int) -> Rows:
    """Times `dlq` on `count` dead letters of ten tasks. The ids that it selects are at the end of the queue."""
    project, ids = Project(stack, broker), (f"run-{number}" for number in range(count - 1, 0, -10))
    project.write_settings(format_task("t9", sql=INSERT))
    project.write("messages", "\n".join(format_message(n, f"t{n % 10}", "select * from absent") for n in range(count)))
    yield time_command(project, "enqueue FILE", "messages", expected=f"{count} published")
    yield "`up --until-idle`, in which all fail", project.run("up", "--until-idle")
    yield time_command(project, "dlq list", expected="absent")
    yield time_command(project, "dlq list --json", expected="absent")
    yield time_command(project, "dlq list --limit 10", expected="absent")
    yield time_command(project, "dlq show ID", next(ids), expected="absent")
    yield time_command(project, "dlq redrive ID", next(ids), expected="1 redriven")
    yield time_command(project, "dlq purge ID", next(ids), expected="1 purged")
    with project.serve():
        yield time_request(project, "/api/v1/dead-letters/unrecorded", repeats=1)
        for action in ["redrive", "rerun", "purge"]:
            yield time_request(project, f"/api/v1/dead-letters/{action}", body={"ids": [next(ids)]})
        wait_until(lambda: project.request_json("/dead-letters/causes")["total"] == count - 5)
    yield time_command(project, "dlq redrive --task KEY", "t0", expected=f"{count // 10} redriven")
    yield time_command(project, "dlq purge --task KEY", "t1", expected=f"{count // 10} purged")
    yield time_command(project, "dlq redrive --all", expected=f"{count * 8 // 10 - 5} redriven")
    project.run("worker", "--until-idle")
    yield time_command(project, "dlq purge --all", expected=f"{count * 9 // 10 - 3} purged")


def time_long_history(stack: ExitStack, setup: str, runs: int) -> Rows:
    """Times commands on a history of `runs` runs of 100 tasks."""
    broker, _, store = setup.partition(", store in ")
    project, run = HistoryProject(stack, 100, "postgres" if store else "embedded", broker), format_run_id("t0000")
    project.populate(10, [(100, runs // 100)])
    yield time_command(project, "runs", expected="succeeded")
    yield time_command(project, "reconcile DATASOURCE", "db")
    yield time_command(project, "runs --state dead", expected="failing")
    yield "`runs`, all of them", project.run("runs", f"--limit={runs}")
    yield time_command(project, "show ID", run, expected="succeeded")
    yield time_command(project, "tasks", expected="enabled")
    yield time_command(project, "trigger TASK", "t0001", expected="t0001@")
    yield time_command(project, "rerun ID", run, expected="t0000@")
    yield time_command(project, "backfill --dry-run TASK", "t0000", *format_flags(build_hourly_range(24)))
    yield time_command(project, "up --until-idle")
    with project.serve() as (_, start):
        yield "`scheduler`, until it fires", start
        yield from time_task_endpoints(project, "t0000")


class Group(NamedTuple):
    measure: Callable[[ExitStack, str, int], Rows]
    unit: str
    sizes: tuple[int, int]
    columns: list[str]


GROUPS = {
    "tasks": Group(time_task_count, "tasks in one file", (10, 10_000), BROKERS),
    "shapes": Group(time_graph_shape, "tasks", (10, 10_000), ["included files", "chain", "fan-in"]),
    "sql": Group(
        time_long_sql, "bytes of SQL", (1000, 1_000_000), ["many statements", "one VALUES list", "many macros"]
    ),
    "dead": Group(time_dead_letters, "dead letters", (100, 100_000), BROKERS),
    "runs": Group(time_long_history, "runs", (1000, 1_000_000), ["embedded", "RabbitMQ, store in PostgreSQL"]),
}


def format_cell(costs: list[Cost], is_cpu: bool) -> str:
    times = [cost.cpu_ms if is_cpu and cost.cpu_ms is not None else cost.wall_ms for cost in costs]
    text = " → ".join(f"{ms:,.0f}" if ms >= 10 else f"{ms:.1f}" for ms in times) + " ms"
    peaks = [f"{cost.memory:.0f}" for cost in costs if cost.memory]
    return f"{text}, {' → '.join(peaks)} MB" if peaks else text


def print_group(group: Group, only: str | None, is_cpu: bool) -> set[str]:
    """Prints the group's table, and returns the names of its rows."""
    rows: dict[str, dict[str, list[Cost]]] = {}
    headings = []
    columns = [column for column in group.columns if only in (None, column)]
    for column in columns:
        is_capped = column == "SQS" and group.measure is time_dead_letters
        sizes = [MAX_SQS_DEPTH] if is_capped else group.sizes
        headings.append(f"**{column}**" + (f", only {MAX_SQS_DEPTH}: the emulator is slow" if is_capped else ""))
        for size in sizes:
            with ExitStack() as stack:
                for name, cost in group.measure(stack, column, size):
                    rows.setdefault(name, {}).setdefault(column, []).append(cost)
                    print(f"{size:,} {group.unit}, {column}, {name}: {format_cell([cost], is_cpu)}", file=sys.stderr)
    print(f"| **{group.sizes[0]:,} → {group.sizes[1]:,} {group.unit}** | {' | '.join(headings)} |")
    for name, costs in rows.items():
        cells = (format_cell(costs[column], is_cpu) if column in costs else "" for column in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return set(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of: {' '.join(GROUPS)}; by default all")
    parser.add_argument("--column", help="only the column with this heading")
    parser.add_argument("--cpu", action="store_true", help="commands' CPU time in place of their wall time")
    arguments = parser.parse_args()
    print("| time and peak memory, small → large | | | |\n|---|--:|--:|--:|")
    timed = set()
    for name in arguments.groups or GROUPS:
        timed |= print_group(GROUPS[name], arguments.column, arguments.cpu)
    if not arguments.groups and not arguments.column:
        with ExitStack() as stack:
            project = Project(stack)
            project.run("--help")
        untimed = set(re.findall(r"^  ([a-z]+)  ", project.stdout, re.MULTILINE)) - {"help"}
        untimed -= set(re.findall(r"`([a-z]+)", " ".join(timed)))
        assert not untimed, f"these commands are not timed: {untimed}"


if __name__ == "__main__":
    main()
