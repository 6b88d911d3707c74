"""Has one confluent-kafka producer take a transactional id from another, and prints what the loser is told.

usage: fence.py BOOTSTRAP TOPIC
"""

import sys

from confluent_kafka import KafkaException, Producer


def begin(bootstrap: str, topic: str, value: bytes) -> Producer:
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": "contested"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, value=value)
    producer.flush()
    return producer


def main(bootstrap: str, topic: str) -> None:
    zombie = begin(bootstrap, topic, b"zombie")
    successor = begin(bootstrap, topic, b"successor")
    try:
        zombie.commit_transaction()
    except KafkaException as exception:
        print(exception.args[0].name())
    successor.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
