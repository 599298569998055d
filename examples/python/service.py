"""A function as a service: gives each Deployment the team that a ConfigMap names. Run it with `flask -A service run`."""

from typing import Any

from flask import Flask, request

app = Flask(__name__)


@app.post("/")
def reconcile() -> dict[str, Any]:
    data = request.get_json()["data"]
    if "owners" not in data["reads"]:
        return {"reads": {"owners": {"read": "get", "resource": "configmaps", "name": "owners"}}}
    team = (data["reads"]["owners"] or {}).get("data", {}).get(data["object"]["metadata"]["name"])
    patch = {"metadata": {"labels": {"team": team}}}
    return {"steps": [{"verb": "patch", "object": data["object"], "patch": patch, "reason": "Follows `owners`."}]}
