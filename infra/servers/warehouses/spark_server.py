"""Spark with three HiveServer2 listeners, and an HTTP port through which tests query tables without Thrift.

Usage: spark_server.py SASL_PORT NOSASL_PORT TLS_PORT DIRECT_PORT
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

SETTINGS = {
    # The default pool of 10 metastore connections runs out over many sessions, and then blocks for ever.
    "spark.hadoop.datanucleus.connectionPool.maxPoolSize": "500",
    "spark.hadoop.datanucleus.connectionPool.maxActive": "500",
    "spark.master": "local[8]",
    "spark.default.parallelism": "1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    # The optimising compiler costs more than it saves in a test run.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.driver.memory": "2g",
    "spark.local.dir": os.path.abspath("scratch"),
    "spark.log.level": "FATAL",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.warehouse.dir": os.path.abspath("warehouse"),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.hadoop.hive.exec.scratchdir": os.path.abspath("scratch/hive"),
    "spark.hadoop.hive.server2.enable.doAs": "false",
    "spark.hadoop.hive.server2.thrift.bind.host": "127.0.0.1",
    "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
}

spark = SparkSession.builder.config(map=dict(SETTINGS)).enableHiveSupport().getOrCreate()


def listen(port: str, **options: str) -> None:
    session: Any = spark.newSession()
    for name, value in {"thrift_port": port, **options}.items():
        session.conf.set("hive.server2." + name.replace("_", "."), value)
    # A listener would otherwise take the settings that this thread used last.
    session._jvm.org.apache.hadoop.hive.ql.session.SessionState.detachSession()
    server = session._jvm.org.apache.spark.sql.hive.thriftserver.HiveThriftServer2
    server.startWithSparkSession(session._jsparkSession, True)


class QueryHandler(BaseHTTPRequestHandler):
    """POST /DATABASE returns the last statement's rows as JSON, values as text. A `;` must end its line."""

    def do_POST(self) -> None:
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        try:
            session = spark.newSession()
            session.conf.set("spark.sql.variable.substitute", "false")
            session.catalog.setCurrentDatabase(self.path.strip("/"))
            for statement in sql.split(";\n"):
                result = session.sql(statement)
            result = result.toDF(*(f"c{index}" for index in range(len(result.columns))))
            rows = result.select([result[name].cast("string") for name in result.columns]).collect()
            status, body = 200, json.dumps({"data": rows})
        except PySparkException as error:
            status, body = 500, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())


sasl_port, nosasl_port, tls_port, direct_port = sys.argv[1:]
spark.sql("show databases").collect()
listen(sasl_port)
listen(nosasl_port, authentication="NOSASL")
listen(tls_port, use_SSL="true", keystore_path="keystore.p12", keystore_password=os.environ["PASSWORD"])
ThreadingHTTPServer(("127.0.0.1", int(direct_port)), QueryHandler).serve_forever()
