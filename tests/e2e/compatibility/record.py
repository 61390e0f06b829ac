"""Records what a released binary stores and prints, as fixtures for the compatibility tests.

Usage: infra/test.sh --serve postgres python3 tests/e2e/compatibility/record.py BINARY DIRECTORY

DIRECTORY holds the project's sqlstamp.toml. The script writes sqlite/ and postgres/ there, one for each store, and the
OpenAPI document and the command-line options.
"""

import contextlib
import http.server
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import urllib.parse
import urllib.request
from pathlib import Path

BINARY, DIRECTORY = (Path(argument).resolve() for argument in sys.argv[1:])
TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
# One request for each shape of parameter that the idempotency fingerprint encodes.
KEYED_REQUESTS = [
    "{}",
    '{"at": "2025-02-01 08:30"}',
    '{"params": {"text": "it\'s \\"茶\\"\\n\\t\\\\ \\u007f\\u00a0e\\u0301"}}',
    '{"params": {"amount": -1.50, "enabled": false}}',
    '{"params": {"amount": 12345678901234567890123456789012.345678}}',
    '{"params": {"ids": [3, 4], "text": "", "day": "20250101"}}',
    '{"params": {"ids": ["a", "b"]}}',
]
COMMANDS = [["runs"], ["tasks"], ["alerts"], ["dlq", "list"], ["check"], ["lineage"]]
API_PATHS = ["/runs", "/tasks", "/tasks/increment", "/backfills", "/dead-letters/causes", "/lineage", "/changes"]


class FailingWebhook(http.server.BaseHTTPRequestHandler):
    """Rejects every alert, so that alerts stay in the store."""

    def do_POST(self):
        self.send_response(503)
        self.end_headers()

    def log_message(self, *_):
        pass


class Project:
    def __init__(self, directory, store_setting, data_url, alert_url):
        self.directory = directory
        self.environment = {"DATA_URL": data_url, "ALERT_URL": alert_url}
        (directory / "sqlstamp.toml").write_text(store_setting + (DIRECTORY / "sqlstamp.toml").read_text())

    def run(self, *args, stdin="", **environment):
        options = {"cwd": self.directory, "env": self.environment | environment, "text": True}
        return subprocess.run([BINARY, *args], input=stdin, stdout=subprocess.PIPE, check=True, **options).stdout

    def run_json(self, *args):
        return [json.loads(line) for line in self.run(*args, "--json").splitlines()]

    @contextlib.contextmanager
    def serve(self, command):
        """Yields a function that calls the API."""
        options = {"cwd": self.directory, "env": self.environment, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([BINARY, command, "--listen", "127.0.0.1:0"], **options)
        url = next(match[0] for line in process.stderr if (match := re.search(r"http://127\.0\.0\.1:\d+", line)))

        def call(path, body=None, key=""):
            headers = {"Content-Type": "application/json", "Idempotency-Key": key} if body else {}
            request = urllib.request.Request(f"{url}/api/v1{path}", body and body.encode(), headers)
            return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

        try:
            yield call
        finally:
            process.terminate()
            process.communicate()


def create_history(project):
    """Leaves runs in every stored state, and returns the keyed requests with their run ids."""
    project.run("run", "setup")
    with project.serve("scheduler") as call:
        requests = [
            {"key": f"key-{index}", "body": body, "id": call("/tasks/typed/runs", body, f"key-{index}")["id"]}
            for index, body in enumerate(KEYED_REQUESTS)
        ]
    for task in ["load", "summary", "report"]:
        project.run("backfill", task, "--from", "2025-01-01", "--to", "2025-01-02")
        project.run("up", "--until-idle")
    project.run("trigger", "stepwise", "increment", "snapshot", "append", "--at", "2025-01-01", TRACEPARENT=TRACEPARENT)
    project.run("trigger", "increment", "--at", "2025-01-02", "--param", "shop=south", "--param", "minimum=1.5")
    project.run("enqueue", stdin='{"id": "external", "task": "external", "datasource": "data", "sql": "select 1"}')
    project.run("trigger", "typed", "--at", "2025-03-01")
    project.run("cancel", "typed@2025-02-28T16:00:00Z")
    project.run("up", "--until-idle")

    for day in ["2025-01-01", "2025-01-02"]:
        project.run("trigger", "failing", "--at", day)
    project.run("trigger", "increment", "--at", "2025-01-03")
    project.run("up", "--until-idle")
    project.run("dlq", "purge", "failing@2024-12-31T16:00:00Z")
    project.run("dlq", "redrive", "failing@2025-01-01T16:00:00Z")
    project.run("up", "--until-idle")

    # No worker runs after this point, so these runs stay pending.
    project.run("rerun", "--downstream", "load@2024-12-31T18:00:00Z")
    project.run("backfill", "load", "--from", "2025-01-03", "--to", "2025-01-05")
    project.run("backfill", "report", "--from", "2025-01-03", "--to", "2025-01-03")
    project.run("pause", "append")
    return requests


def record_outputs(project):
    run_ids = [run["id"] for run in project.run_json("runs")]
    commands = COMMANDS + [["show", run_id] for run_id in run_ids]
    outputs = [{"command": command, "output": project.run_json(*command)} for command in commands]
    with project.serve("scheduler") as call:
        outputs += [{"path": path, "output": call(path)} for path in API_PATHS]
        write_json(DIRECTORY / "openapi.json", remove_descriptions(call("/openapi.json")))
    return outputs


def remove_descriptions(value):
    """Removes prose, which may be reworded, but not a property that is named `description`."""
    if isinstance(value, list):
        return [remove_descriptions(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: remove_descriptions(item)
        for key, item in value.items()
        if not (key in ("description", "summary", "version") and isinstance(item, str))
    }


def list_options(command):
    """Maps each subcommand to its long options."""
    text = subprocess.check_output([BINARY, *command, "--help"], text=True)
    options = {" ".join(command): sorted(set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", text, re.MULTILINE)))}
    subcommands = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (?!help\b)([\w-]+)", subcommands, re.MULTILINE):
        options |= list_options([*command, name])
    return options


def write_fixture(path, text):
    """Moves expiry times to the year 2999, and replaces the worker's host name."""
    text = re.sub(r'(expires_at\\?": ?\\?")\d{4}', r"\g<1>2999", text)
    text = re.sub(r"('[0-9a-f]{32}', ?)\d{10},", r"\g<1>32480000000,", text)
    path.write_text(re.sub(r'("worker": ?")[^"]+', r"\g<1>host:1", text))


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def write_json_lines(path, values):
    write_fixture(path, "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values))


def decode_blobs(dump, pattern, replacement):
    """Rewrites hexadecimal literals as text, so that message bodies are readable."""

    def decode(match):
        return replacement.format(bytes.fromhex(match[1]).decode().replace("'", "''"))

    return re.sub(pattern, decode, dump)


def dump_sqlite(source, target):
    connection = sqlite3.connect(source)
    version = connection.execute("pragma user_version").fetchone()[0]
    dump = "\n".join([*connection.iterdump(), f"PRAGMA user_version = {version};\n"])
    write_fixture(target, decode_blobs(dump, r"X'([0-9A-F]+)'", "CAST('{}' AS BLOB)"))


def dump_postgres(url, target):
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    dump = re.sub(r"^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n", "", dump, flags=re.MULTILINE)
    write_fixture(target, decode_blobs(dump, r"'\\x([0-9a-f]+)'", "convert_to('{}', 'UTF8')"))


def record(name, store_setting, data_url, alert_url):
    output_directory = DIRECTORY / name
    output_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory:
        project = Project(Path(directory), store_setting, data_url, alert_url)
        write_json_lines(output_directory / "requests.jsonl", create_history(project))
        write_json_lines(output_directory / "outputs.jsonl", record_outputs(project))
        dump_sqlite(f"{directory}/.sqlstamp/queue.db", output_directory / "queue.sql")
        if store_setting:
            dump_postgres(data_url, output_directory / "database.sql")
        else:
            dump_sqlite(f"{directory}/.sqlstamp/store.db", output_directory / "store.sql")
            dump_sqlite(f"{directory}/data.db", output_directory / "database.sql")


def main():
    webhook = http.server.HTTPServer(("127.0.0.1", 0), FailingWebhook)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    alert_url = f"http://127.0.0.1:{webhook.server_port}"
    write_json(DIRECTORY / "options.json", list_options([]))
    record("sqlite", "", "sqlite:data.db", alert_url)

    admin_url, database = os.environ["SQLSTAMP_TEST_POSTGRES_URL"], f"fixture_{os.getpid()}"
    subprocess.run(["psql", admin_url, "--command", f"create database {database}"], check=True)
    database_url = urllib.parse.urlsplit(admin_url)._replace(path=database).geturl()
    record("postgres", 'store = "${env:DATA_URL}"\n', database_url, alert_url)


main()
