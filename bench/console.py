"""Each page and list with a thousand runs and with a million, and triggers a second over HTTP. Prints Markdown."""
# servers: postgres

import argparse
import asyncio
import json
import re
import sqlite3
import statistics
import time
from contextlib import ExitStack, closing
from datetime import timedelta

import psycopg
from project import HOURLY_CRON, LAST_FIRE_TIME, Project, format_run_id, format_task

HOUR_MICROSECONDS = 3_600_000_000

# Copies one real run of each task at hourly intervals, with sequence numbers far above those in use.
COPY_RUNS = """
insert into sqlstamp_runs (seq, project, id, task, instant, line, state, due_at, ended_at, detail, result)
with recursive hours(back) as (select cast(1 as bigint) union all select back + 1 from hours where back < {copies})
select seq + back * {stride}, project, id || '-' || back, task, instant - back * {hour}, line, state, due_at, ended_at,
    detail, result
from hours cross join (select * from sqlstamp_runs where state = 'succeeded' and {which}) originals;
insert into sqlstamp_bodies
select seq, (select body from sqlstamp_bodies where seq = r.seq - (r.seq - p.first_seq) / {stride} * {stride})
from sqlstamp_runs r, sqlstamp_projects p where seq - p.first_seq >= {stride} and state = 'succeeded' and {which};
update sqlstamp_tallies set runs = runs * ({copies} + 1) where state = 'succeeded' and {which};
update sqlstamp_projects set next_seq = 1 + (select max(seq) from sqlstamp_runs);
"""


class HistoryProject(Project):
    """A scratch project with hourly tasks, and one more task whose runs all fail."""

    def __init__(self, stack: ExitStack, tasks: int, store: str, broker: str = "embedded") -> None:
        super().__init__(stack, broker, store)
        self.keys = [f"t{number:04}" for number in range(tasks)]
        scripts = dict.fromkeys(self.keys, "select count(*) as n from hits where at < {@date_timestamp}")
        scripts["failing"] = "select * from absent where at < {@date_timestamp}"
        # With the default `max_active`, triggers and redrives would be stored but not published.
        tasks_text = (format_task(key, cron=HOURLY_CRON, sql=sql, max_active=10**6) for key, sql in scripts.items())
        self.write_settings("".join(tasks_text))

    def populate(self, dead_count: int, task_groups: list[tuple[int, int]]) -> None:
        """Creates `dead_count` dead runs. Each of `task_groups` is a number of tasks and their succeeded runs each."""
        self.run("trigger", *self.keys[: sum(tasks for tasks, _ in task_groups)], "--at", LAST_FIRE_TIME.isoformat())
        start = (LAST_FIRE_TIME - timedelta(hours=dead_count - 1)).isoformat()
        self.run("backfill", "failing", "--from", start, "--to", LAST_FIRE_TIME.isoformat(), "--parallel", "5000")
        self.run("up", "--until-idle")
        script, first = "", 0
        for tasks, runs in task_groups:
            which = f"task between '{self.keys[first]}' and '{self.keys[first + tasks - 1]}'"
            script += COPY_RUNS.format(copies=runs - 1, stride=1_000_000, hour=HOUR_MICROSECONDS, which=which)
            first += tasks
        if self.store_url:
            with psycopg.connect(self.store_url) as postgres:
                postgres.execute(script.encode())
        else:
            with closing(sqlite3.connect(self.directory / ".sqlstamp/store.db")) as store:
                store.executescript(f"pragma synchronous = off; pragma cache_size = -1000000; begin; {script} commit;")

    def count_runs(self) -> int:
        pages = [self.request_json("/tasks?limit=1000")]
        while pages[-1]["next"]:
            pages.append(self.request_json(f"/tasks?limit=1000&after={pages[-1]['next']}"))
        return sum(sum(listed["runs"].values()) for page in pages for listed in page["tasks"])


def compare_pages(projects: list[HistoryProject], repeats: int) -> None:
    run = f"/runs/{format_run_id('t0000')}"
    cause = projects[0].request_json("/dead-letters/causes")["causes"][0]["id"]
    paths = {
        "Overview": "/",
        "A task": "/tasks/t0000",
        "A run": run,
        "Runs": "/runs",
        "Runs of a task": "/runs?task=t0000",
        "Dead runs": "/runs?state=dead",
        "Dead letters": "/dead-letters",
        "Dead letters of a cause": f"/dead-letters?cause={cause}",
        "Backfills": "/backfills",
        "A backfill": "/backfills/1",
        "Dependencies": "/dependencies",
        "Lineage": "/lineage",
        "Changes": "/changes",
        "API: tasks": "/api/v1/tasks",
        "API: runs": "/api/v1/runs",
        "API: runs of a task, by state": "/api/v1/runs?task=t0000&state=succeeded",
        "API: a run": f"/api/v1{run}",
        "API: dead letters": "/api/v1/dead-letters",
        "API: causes": "/api/v1/dead-letters/causes",
    }
    print(
        "| Median | "
        + " | ".join(f"{project.count_runs():,} runs" for project in projects)
        + " | Ratio |\n|---|--:|--:|--:|"
    )
    for name, path in paths.items():
        rounds = [[project.send_request(path) for project in projects] for _ in range(repeats)]
        times = [statistics.median(elapsed for elapsed, _ in responses) for responses in zip(*rounds, strict=True)]
        cells = [
            f"{elapsed:.1f} ms, {len(page) / 1000:.0f} kB" for elapsed, (_, page) in zip(times, rounds[0], strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} | {times[1] / times[0]:.1f} |", flush=True)


async def send_triggers(port: int, key: str, seconds: float) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    request = f"POST /api/v1/tasks/{key}/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n".encode()
    created_count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        assert head.startswith(b"HTTP/1.1 201") and b'"unpublished":null' in body, body
        created_count += 1
    writer.close()
    return created_count


async def measure_trigger_rate(project: HistoryProject, clients: int, seconds: float) -> float:
    before, start = project.count_runs(), time.monotonic()
    keys = [project.keys[client % len(project.keys)] for client in range(clients)]
    created_count = sum(await asyncio.gather(*(send_triggers(project.port, key, seconds) for key in keys)))
    elapsed = time.monotonic() - start
    assert project.count_runs() == before + created_count, "runs are missing or duplicated"
    return created_count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000, help="in the large project; a tenth are dead letters")
    parser.add_argument("--tasks", type=int, default=1000, help="in both projects; at least 26")
    parser.add_argument("--store", choices=["embedded", "postgres"], default="embedded")
    parser.add_argument("--repeats", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=5, help="of triggers, for each number of clients")
    args = parser.parse_args()
    dead_count = args.runs // 10
    with ExitStack() as stack:
        small, large = (HistoryProject(stack, args.tasks, args.store) for _ in range(2))
        # The thousand runs belong to few tasks, so that pages are nearly as full as in the large project.
        small.populate(100, [(1, 300), (25, 24)])
        large.populate(dead_count, [(args.tasks, (args.runs - dead_count) // args.tasks)])
        with small.serve(), large.serve():
            compare_pages([small, large], args.repeats)
            print()
            for clients in [1, 64]:
                rate = asyncio.run(measure_trigger_rate(large, clients, args.seconds))
                print(
                    f"- Triggers over HTTP, stored and published, {clients} at a time: {rate:,.0f} a second", flush=True
                )
            elapsed, response_body = large.send_request("/api/v1/dead-letters/redrive", {"all": True})
            assert json.loads(response_body)["done"] == dead_count, response_body
            print(f"- Redriving all {dead_count:,} dead letters: {elapsed / 1000:.1f} s")


if __name__ == "__main__":
    main()
