"""The labeller's simplest job in kopf, with its cheapest kind of handler: a Karpenter spot Node gets its label."""

from typing import Any

import kopf

LABEL = "cluster.x-k8s.io/interruptible"


@kopf.on.login()
def login(**context: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**context)


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False
    settings.scanning.disabled = True


@kopf.on.event("v1", "nodes", labels={"karpenter.sh/capacity-type": "spot", LABEL: kopf.ABSENT})
async def label(event: kopf.RawEvent, patch: kopf.Patch, **_: Any) -> None:
    if event["type"] != "DELETED":
        patch.metadata.labels[LABEL] = ""
