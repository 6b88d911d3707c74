"""Copies the topic "input" to "output" in capitals, exactly once, with confluent-kafka.

Every third transaction is aborted on purpose and done again. The script prints how many
partitions it has after each rebalance, and leaves its group on SIGTERM.

usage: transform.py BOOTSTRAP TRANSACTIONAL_ID [GROUP_PROTOCOL]
"""

import signal
import sys
import threading
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition


def announce(_: Consumer, partitions: list[TopicPartition]) -> None:
    print("assigned", len(partitions))


def retrying(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
            return
        except KafkaException as exception:
            if not exception.args[0].retriable():
                raise


def position(message: Message, advance: int) -> TopicPartition:
    partition, offset = message.partition(), message.offset()
    assert partition is not None and offset is not None
    return TopicPartition("input", partition, offset + advance)


def transact(consumer: Consumer, producer: Producer, message: Message, commit: bool) -> bool:
    """Returns whether the transaction was committed."""
    producer.begin_transaction()
    try:
        producer.produce("output", key=message.key(), value=(message.value() or b"").upper())
        positions = [position(message, advance=1)]
        retrying(lambda: producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata()))
        if commit:
            retrying(producer.commit_transaction)
            return True
        producer.flush()  # Or the abort would drop the record before it reaches the log.
    except KafkaException as exception:
        if not exception.args[0].txn_requires_abort():
            raise
    retrying(producer.abort_transaction)
    return False


def main(bootstrap: str, transactional_id: str, protocol: str = "classic") -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": transactional_id})
    retrying(producer.init_transactions)
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": "transform",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "group.protocol": protocol,
            "fetch.wait.max.ms": 20,  # A seek waits for the fetch in progress.
        }
        | ({"heartbeat.interval.ms": 200} if protocol == "classic" else {})
    )
    consumer.subscribe(["input"], on_assign=announce)
    transactions = 0
    while not stop.is_set():
        message = consumer.poll(0.1)
        if message is None:
            continue
        if error := message.error():
            raise KafkaException(error)
        transactions += 1
        if not transact(consumer, producer, message, commit=transactions % 3 != 0):
            consumer.seek(position(message, advance=0))
    consumer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
