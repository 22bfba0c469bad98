"""A Celery application. Run as a program, it queues as many tasks as its argument says."""

import sys
import time

from celery import Celery
from redis import Redis

app = Celery("tasks", broker="redis://redis")
app.conf.worker_concurrency = 2


@app.task(name="work")
def work():
    """Counts itself as started, and as done once the key "go" exists."""
    redis = Redis("redis")
    redis.incr("started")
    while not redis.exists("go"):
        time.sleep(0.1)
    redis.incr("done")


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        work.delay()
