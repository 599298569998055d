"""Prints each deletion in every cluster, and misses none while it is away: python subscriber.py [NATS_URL]"""

import asyncio
import sys

import nats
from cloudevents.exceptions import GenericException
from cloudevents.http import from_json


async def main(url: str) -> None:
    connection = await nats.connect(url)
    # The server keeps a durable consumer's place.
    deletions = await connection.jetstream().subscribe("wakeline.k8s.*.*.*.*.*.deleted", durable="python-example")
    async for message in deletions.messages:
        try:
            event = from_json(message.data)
            if message.subject.endswith(f".{event['subject']}.deleted"):
                print(f"{event['kind']} {event['name']} was deleted in {event['cluster']}", flush=True)
        except (GenericException, KeyError):
            print(f"set aside a message on {message.subject}", file=sys.stderr)
        await message.ack()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "nats://127.0.0.1:4222"))
