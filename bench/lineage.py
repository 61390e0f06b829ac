#!/usr/bin/env python3
"""Column lineage, side by side with sqlglot: bench/run.sh lineage

Both trace the same statements and must find the same edges. sqlstamp's time is that of the whole process, output
included; sqlglot's leaves out Python's start and imports. Exits 1 below the target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import version

import sqlglot
from sqlglot import exp
from sqlglot.lineage import lineage

TARGET_RATIO = 20
Edges = set[tuple[str, str]]

# `#` becomes the statement's number, so that no two statements share a table.
QUERIES = [
    "select id, qty * price as amount from cart#",
    """with tmp as (select id, name, age from person#),
    tmp1 as (select a.id, a.name, a.age, b.classno from tmp a join class# b on a.id = b.id)
    select id, name, age, classno from tmp1""",
    "select name, mobile from customers# union all select company, tel from suppliers#",
    "select acct, sum(amount) over (partition by acct order by posted_at) as running from entries#",
    """select y.k, y.m from (select x.k, x.p - x.c as m from
    (select sku as k, price as p, cost as c, brand from goods#) x where x.brand <> '') y""",
    """with paid as (select order_id, sum(amount) as amt from payments# group by order_id),
    returned as (select r.order_id, sum(r.refund) as back from refunds# r group by r.order_id)
    select p.order_id, case when b.back is null then p.amt else p.amt - b.back end as balance
    from paid p left join returned b on b.order_id = p.order_id where p.amt > 0""",
]


def build_script(statements: int) -> str:
    template = "create table out# as {};\n"
    return "".join(template.format(QUERIES[n % len(QUERIES)]).replace("#", str(n)) for n in range(statements))


def build_cte_chain(length: int, step: str) -> str:
    ctes = "".join(f", c{n} as ({step.replace('#', str(n - 1))})" for n in range(1, length))
    return f"create table t as with c0 as (select x from s){ctes} select x from c{length - 1}"


def run_sqlstamp(binary: str, sql: str) -> str:
    command = [binary, "lineage", "-", "--dialect", "postgres", "--json"]
    return subprocess.run(command, input=sql, text=True, capture_output=True, check=True).stdout


def run_sqlglot(sql: str) -> Edges:
    edges: Edges = set()
    for statement in sqlglot.parse(sql, dialect="postgres"):
        assert isinstance(statement, exp.Create)
        # Without a column name, sqlglot traces all columns in one pass, which is its fastest mode.
        for column, root in lineage(None, statement.expression, {}, dialect="postgres", copy=False).items():
            for node in root.walk():
                if isinstance(node.source, exp.Table):
                    edges.add((f"{statement.this.name}.{column}", f"{node.source.name}.{node.name.split('.')[-1]}"))
    return edges


def measure_medians(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """Returns each job's median seconds. The jobs are interleaved, so that other load affects them equally."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, durations in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            durations.append(time.perf_counter() - start)
    return [statistics.median(durations) for durations in times]


def print_chain(binary: str, rounds: int, name: str, step: str) -> None:
    short, long = build_cte_chain(1000, step), build_cte_chain(4000, step)
    first, second = measure_medians(rounds, lambda: run_sqlstamp(binary, short), lambda: run_sqlstamp(binary, long))
    print(f"CTEs that read the one before {name}: 1,000 in {first * 1000:.0f} ms, 4,000 in {second * 1000:.0f} ms")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=os.environ.get("SQLSTAMP", "target/release/sqlstamp"))
    parser.add_argument("--statements", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    sql = build_script(args.statements)
    edges = {(row["target"], row["source"]) for row in map(json.loads, run_sqlstamp(args.binary, sql).splitlines())}
    if differing := edges ^ run_sqlglot(sql):
        sys.exit(f"the two disagree on {len(differing)} edges, such as {min(differing)}")
    sqlstamp_seconds, sqlglot_seconds = measure_medians(
        args.rounds, lambda: run_sqlstamp(args.binary, sql), lambda: run_sqlglot(sql)
    )
    print(f"{args.statements:,} statements, {len(edges):,} edges, median of {args.rounds}")
    print(f"sqlstamp: {args.statements / sqlstamp_seconds:,.0f} statements/s")
    print(f"sqlglot {version('sqlglot')}: {args.statements / sqlglot_seconds:,.0f} statements/s")
    print(f"ratio: {sqlglot_seconds / sqlstamp_seconds:.1f} (target {TARGET_RATIO})")
    print_chain(args.binary, args.rounds, "once", "select x + 1 as x from c#")
    print_chain(args.binary, args.rounds, "twice", "select a.x + b.x as x from c# a join c# b on a.x = b.x")
    return 0 if sqlglot_seconds / sqlstamp_seconds >= TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
