"""Prints each value of a topic's first partition, until it is killed.

usage: tail.py BOOTSTRAP TOPIC RACK
"""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition


def main(bootstrap: str, topic: str, rack: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": "tail",
            "client.rack": rack,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
        }
    )
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while True:
        message = consumer.poll(0.1)
        if message is not None:
            value = (message.value() or b"").decode()
            print(f"error: {message.error()}" if message.error() else value)


if __name__ == "__main__":
    main(*sys.argv[1:])
