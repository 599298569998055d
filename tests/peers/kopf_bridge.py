"""The bridge's job in kopf, with its cheapest kind of handler: each change of a ConfigMap goes to JetStream."""

import json
import os
import uuid
from typing import Any

import kopf
import nats


@kopf.on.login()
def login(**context: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**context)


@kopf.on.startup()
async def connect(memo: kopf.Memo, settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False
    memo.jetstream = (await nats.connect(os.environ["NATS_URL"])).jetstream()


@kopf.on.event("v1", "configmaps")
async def publish(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    action = str(event["type"]).lower()
    attributes = {"specversion": "1.0", "id": str(uuid.uuid4()), "source": "kopf", "type": action}
    cloud_event = {**attributes, "data": event["object"]}
    await memo.jetstream.publish(f"kopf.{action}", json.dumps(cloud_event).encode())
