"""Jobs that go on until a test has seen enough of their dashboard."""

import asyncio
import contextlib
import json
import sys
import threading
import urllib.request
from concurrent.futures import Future
from pathlib import Path

from tests.support import wait_until

MARKUP = '</script><img src=x onerror="window.ran=1">$status'
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


async def paced(worker, args):
    """Lane `slow` takes five times as long over each clock."""
    table = await worker.table("weights", width=2)
    keys = worker.index(range(1000))
    if worker.rank == 0:
        worker.report("note", text=MARKUP)
    async for step in worker.steps(100_000):
        await table.pull(keys)
        await asyncio.sleep(args["pace_s"] * (5 if worker.rank == args["slow"] else 1))
        await table.push(keys, [[1, 1]] * 1000, clock=True)
        if worker.rank == 0:
            loss = 1 / (step + 1)
            record = {"epoch": step + 1, "loss": loss, "valid_loss": loss + 0.1, MARKUP: step}
            worker.report("round", record=record)
            worker.progress("training", step + 1, 100_000)
            if step == 1 and args.get("prints"):
                print("a line from the program", file=sys.stderr)
        if Path(args["stop"]).exists():
            break


class Watched:
    def __init__(self, url):
        self.url = url
        self.root, self.token = url.split("/?token=")

    def get(self, path, token=None, **request):
        headers = {"Authorization": f"Bearer {self.token if token is None else token}"}
        with _DIRECT.open(
            urllib.request.Request(self.root + path, None, headers, **request)
        ) as got:
            return got.read().decode()

    def status_when(self, condition):
        return wait_until(lambda: condition(status := json.loads(self.get("/status"))) and status)


@contextlib.contextmanager
def watched(cluster, folder, slow, pace_s=0.01, prints=False, **options):
    url, ended, stop = Future(), Future(), folder / "stop"
    args = {"slow": slow, "pace_s": pace_s, "stop": str(stop), "prints": prints}

    def hear(event):
        if event["kind"] == "dashboard":
            url.set_result(event["url"])

    def run():
        try:
            settings = {"dashboard": True, "on_event": hear, **options}
            ended.set_result(asyncio.run(cluster.run(paced, args, **settings)))
        except Exception as error:
            (ended if url.done() else url).set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    page = Watched(url.result(60))
    try:
        yield page
    finally:
        stop.touch()
        ended.result(60)


def lanes_of(status):
    return [lane for worker in status["workers"] for lane in worker["lanes"]]


def saved_status(report):
    text = Path(report).read_text().partition('type="application/json">')[2]
    return json.loads(text.partition("</script>")[0])
