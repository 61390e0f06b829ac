"""Marking runs stale and planning repairs, on a year of a chain of 50 daily tasks. Prints a Markdown table."""
# servers: postgres

import argparse
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta

from project import Project, format_task

# No task fires during a benchmark, since the range is in the past and the next fire time is 12 hours away.
DAILY_CRON = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
FIRST_DAY = date(2020, 1, 1)


def format_range(first_index: int, last_index: int) -> list[str]:
    return [f"--from={FIRST_DAY + timedelta(first_index)}", f"--to={FIRST_DAY + timedelta(last_index)}"]


def write_chain(project: Project, task_count: int) -> None:
    """Every other task has a cron of its own, so that half of the dependencies are windows."""
    tasks = []
    for index in range(task_count):
        keys: dict[str, object] = {"after": [f"t{index - 1}"]} if index else {}
        keys |= {} if index % 2 else {"cron": DAILY_CRON}
        tasks.append(format_task(f"t{index}", sql="select {@date}", max_active=32, **keys))
    project.write_settings("".join(tasks))


def count_stale_runs(project: Project) -> int:
    project.run("runs", "--stale", "--json", "--limit=1000000")
    with (project.directory / "out").open() as lines:
        return sum(1 for _ in lines)


def measure_store(store: str, task_count: int, day_count: int) -> Iterator[tuple[str, float]]:
    """Yields each step with its milliseconds."""
    last_day, middle_day = day_count - 1, day_count // 2
    with ExitStack() as stack:
        project = Project(stack, store=store)
        write_chain(project, task_count)

        def time_command(*arguments: str) -> float:
            return project.run(*arguments).wall_ms

        history = format_range(0, last_day)
        yield "first load: `backfill --downstream`", time_command("backfill", "t0", *history, "--downstream")
        yield "first load: run it", time_command("up", "--until-idle")
        yield "`up --until-idle` with nothing to run", time_command("up", "--until-idle")
        one_day = format_range(middle_day, middle_day)
        for label, days, run_count in [("one day", one_day, 1), ("all", history, day_count)]:
            repeat = ["backfill", "t0", *days, "--rerun"]
            yield f"{label}: plan `--rerun --downstream`", time_command(*repeat, "--downstream", "--dry-run")
            project.run(*repeat)
            yield f"{label}: run the first task again, and mark", time_command("up", "--until-idle")
            assert count_stale_runs(project) == run_count * (task_count - 1)
            yield f"{label}: `rerun --stale`", time_command("rerun", "--stale")
            yield f"{label}: run the repair", time_command("up", "--until-idle")
            assert count_stale_runs(project) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--stores", nargs="+", choices=["embedded", "postgres"], default=["embedded", "postgres"])
    arguments = parser.parse_args()
    columns = [dict(measure_store(store, arguments.tasks, arguments.days)) for store in arguments.stores]
    headings = " | ".join(f"{store}, ms" for store in arguments.stores)
    print(f"| {arguments.tasks} tasks, {arguments.days} days | {headings} |")
    print(f"|---|{'--:|' * len(columns)}")
    for step in columns[0]:
        print(f"| {step} | {' | '.join(f'{column[step]:,.0f}' for column in columns)} |")


if __name__ == "__main__":
    main()
