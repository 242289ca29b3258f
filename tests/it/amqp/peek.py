"""Prints what Microsoft's client sees: peek.py CONNECTION QUEUE SESSION_QUEUE."""

import json
import sys
import time

from azure.servicebus import ServiceBusClient, ServiceBusMessageState


def main(connection: str, queue: str, session_queue: str) -> None:
    with ServiceBusClient.from_connection_string(connection, retry_total=0) as client:
        with client.get_queue_receiver(queue) as receiver:
            pages = iter(lambda: receiver.peek_messages(250), [])
            messages = [message for page in pages for message in page]
        active = [it for it in messages if it.state == ServiceBusMessageState.ACTIVE]
        seen = {
            "active": len(active),
            "age": time.time() - active[0].enqueued_time_utc.timestamp(),
            "sessions": len(set(client.list_queue_sessions(session_queue))),
        }
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
