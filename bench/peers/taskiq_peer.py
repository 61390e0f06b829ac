"""taskiq on a quorum queue. Run it to publish the SQL on standard input, confirmed; it prints the seconds taken."""

import asyncio
import os
import sys
import time

import uvloop
from taskiq_aio_pika import AioPikaBroker, Queue, QueueType

IN_FLIGHT = 500

broker = AioPikaBroker(os.environ["AMQP_URL"], task_queues=[Queue(name=os.environ["QUEUE"], type=QueueType.QUORUM)])


@broker.task(task_name="run_sql")
async def run_sql(sql: str) -> None:
    """Only publishing is measured."""


async def enqueue() -> None:
    await broker.startup()
    scripts = iter(sys.stdin.read().splitlines())

    async def publish() -> None:
        for sql in scripts:
            await run_sql.kiq(sql)

    started = time.perf_counter()
    await asyncio.gather(*(publish() for _ in range(IN_FLIGHT)))
    print(time.perf_counter() - started)
    await broker.shutdown()


if __name__ == "__main__":
    uvloop.run(enqueue())
