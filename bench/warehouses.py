"""Times copies into the test servers for ClickHouse, Hive and Oracle, beside the bulk load that each of them has."""

# servers: postgres,mariadb,redis,clickhouse,hive,oracle

import argparse
import json
import os
import shlex
import subprocess
from contextlib import ExitStack
from functools import partial
from urllib.parse import quote

from sync import Comparison, Databases
from systems import get_server_url

EXPORT = "COPY (SELECT id, a, b, amount, s1, s2, ts, flag::text FROM wide) TO STDOUT"
CLICKHOUSE_COLUMNS = "id Int64, a Int32, b Int32, amount Decimal(18,4), s1 String, s2 String, ts DateTime, flag Bool"
SPARK_COLUMNS = "id bigint, a int, b int, amount decimal(18,4), s1 string, s2 string, ts timestamp, flag boolean"


def run_query(databases: Databases, target: str, sql: str) -> list[list[str]]:
    settings = databases.directory / "query.toml"
    settings.write_text(
        f'datasources.db.url = "{databases.urls[target]}"\ntasks.query = {{ datasource = "db", sql = "{sql}" }}'
    )
    stdout = subprocess.check_output([os.environ["SQLSTAMP"], "-c", settings, "run", "query", "--json"])
    return json.loads(stdout)["rows"]


def compare_copy(databases: Databases, target: str, rows: int, native_commands: dict[str, str]) -> None:
    databases.urls[target] = get_server_url(target)
    copy = databases.build_sqlstamp_command("pg_source", target)
    # This creates the table, and warms the server up.
    databases.populate("pg_source", 1)
    subprocess.run(copy, shell=True, check=True, capture_output=True)
    databases.populate("pg_source", rows)
    comparison = Comparison(
        f"PostgreSQL to {target}, {rows:,} rows",
        partial(run_query, databases, target, "TRUNCATE TABLE wide"),
        lambda _: run_query(databases, target, "SELECT count(*) AS n FROM wide") == [[str(rows)]],
        {"sqlstamp": copy, **native_commands},
    )
    comparison.run(1)
    comparison.print(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="Hive gets a tenth, and Oracle a hundredth")
    rows = parser.parse_args().rows
    with ExitStack() as cleanup:
        databases = Databases(cleanup)
        export, file = databases.build_psql_command("pg_source", EXPORT), databases.directory / "wide.tsv"
        post = "curl --silent --show-error --fail-with-body --data-binary"
        over_http = get_server_url("clickhouse").replace("clickhouse:", "http:").removesuffix("default")
        insert = quote(f"INSERT INTO wide SELECT * FROM input('{CLICKHOUSE_COLUMNS}') FORMAT TabSeparated")
        to_clickhouse = f"{export} | {post} @- '{over_http}?query={insert}'"
        view = f"CREATE TEMPORARY VIEW f ({SPARK_COLUMNS}) USING csv OPTIONS (path '{file}', sep '\\t')"
        load = shlex.quote(f"{view};\nINSERT INTO wide SELECT * FROM f")
        to_spark = f"{export} > {file} && {post} {load} {os.environ['SQLSTAMP_TEST_HIVE_DIRECT_URL']}/default"
        print("| copy | by | rows/s | sqlstamp's speed beside it | own CPU | peak memory |\n|---|---|--:|--:|--:|--:|")
        compare_copy(databases, "clickhouse", rows, {"psql piped into an HTTP insert": to_clickhouse})
        compare_copy(databases, "hive", rows // 10, {"a file on the server": to_spark})
        compare_copy(databases, "oracle", rows // 100, {})


if __name__ == "__main__":
    main()
