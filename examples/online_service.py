"""A web service that scores with a live table, and learns into it from feedback while it serves.

python examples/online_service.py 8080
curl localhost:8080/learn --json '{"features": {"7": 1, "912": 0.5}, "label": 1}'
curl localhost:8080/score --json '{"features": {"7": 1}}'
"""

import socket
import sys

import numpy as np
from aiohttp import web
from scipy.special import expit

import aangel
from aangel.program import FTRL, SparseTable

WEIGHTS = web.AppKey("weights", SparseTable)
routes = web.RouteTableDef()


async def predict(request: web.Request):
    try:
        body = await request.json()
        keys = [int(key) for key in body["features"]]
        values = np.array([float(value) for value in body["features"].values()])
        if not (np.abs(values) < 1e9).all():
            raise ValueError("values must be within ±1e9")
        weights = await request.app[WEIGHTS].pull(keys)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise web.HTTPBadRequest(text=f"expected features as {{id: value}}: {error}") from None
    return body, keys, values, float(expit(values @ weights[:, 0]))


@routes.post("/score")
async def score(request: web.Request) -> web.Response:
    *_, probability = await predict(request)
    return web.json_response({"probability": probability})


@routes.post("/learn")
async def learn(request: web.Request) -> web.Response:
    body, keys, values, probability = await predict(request)
    if body.get("label") not in (0, 1):
        raise web.HTTPBadRequest(text="expected a label of 0 or 1")
    await request.app[WEIGHTS].push(keys, (probability - body["label"]) * values)
    return web.json_response({"probability": probability})


async def parameter_server(app: web.Application):
    async with aangel.LocalCluster(workers=1, servers=2) as cluster:
        app[WEIGHTS] = await cluster.table("weights", rule=FTRL(0.5, l1=1e-4))
        yield


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(routes)
    app.cleanup_ctx.append(parameter_server)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None)
