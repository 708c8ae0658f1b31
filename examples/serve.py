"""Recommendations over HTTP, from a run that can be replaced while requests go on. It needs fastapi and uvicorn.

python examples/serve.py RUNS NAME [--port 8000] serves the run in the folder RUNS/NAME.
"""

import argparse
import threading
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Query, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from recbole_cdsr import CDSRError, Recommender


def create_app(runs: Path, first: str, model: str | None = None) -> FastAPI:
    app, one_load_at_a_time = FastAPI(docs_url=None, redoc_url=None), threading.Lock()
    # Otherwise a web page could reach this server through a name of its own.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.exception_handler(CDSRError)
    def refuse(_: Request, error: CDSRError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, status_code=400)

    @app.put("/run/{name}")
    def move_to(name: str) -> dict:
        if name not in {folder.name for folder in runs.iterdir()}:  # a client gives a name, never a path
            raise CDSRError(f"There is no run called '{name}'.")
        with one_load_at_a_time:
            recommender = Recommender.load(runs / name, model)
            recommender.recommend(users=["anyone"])  # the first request builds what later ones share
            app.state.serving = name, recommender
        return {"run": name}

    @app.get("/recommend")
    def recommend(user: str, domain: str | None = None, top_k: Annotated[int, Query(le=1000)] = 10) -> dict:
        name, recommender = app.state.serving  # a request keeps the run that it began with
        return {"run": name, "items": recommender.recommend(domain, top_k, users=[user]).to_dict("records")}

    move_to(first)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the folder that holds the run folders")
    parser.add_argument("name", help="the run to begin with")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--model", help="for runs of your own model: its .py file")
    given = parser.parse_args()
    try:
        app = create_app(given.runs, given.name, given.model)
    except (CDSRError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    uvicorn.run(app, host="127.0.0.1", port=given.port)
