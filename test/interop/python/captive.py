"""Does with confluent-kafka what Captive.java does.

usage: captive.py BOOTSTRAP NAME TOPIC...
"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer


def main(bootstrap: str, name: str, topic: str, *others: str) -> None:
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    transactional = Producer({"bootstrap.servers": bootstrap, "transactional.id": name})
    transactional.init_transactions()
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": name, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    for line in sys.stdin:
        value = line.strip().encode()
        for to in (*others, topic):
            producer.produce(to, value=value)
            producer.flush()
        transactional.begin_transaction()
        transactional.produce(topic, value=value)
        transactional.commit_transaction()
        copies = 0
        while copies < 2:
            message = consumer.poll(0.1)
            copies += message is not None and message.value() == value
        while not commit(consumer):
            pass
        print(line.strip())
    consumer.close()


def commit(consumer: Consumer) -> bool:
    """librdkafka leaves it to its caller to commit again after a change of coordinator."""
    try:
        consumer.commit(offsets=consumer.position(consumer.assignment()), asynchronous=False)
    except KafkaException as exception:
        if exception.args[0].name() not in ("NOT_COORDINATOR", "COORDINATOR_NOT_AVAILABLE", "_WAIT_COORD"):
            raise
        return False
    return True


if __name__ == "__main__":
    main(*sys.argv[1:])
