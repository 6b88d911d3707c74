"""Uses Millpond through nothing but the code that grpcio-tools generates from proto/, and prints what it sees.

usage: generated_client.py HOST:PORT
"""

import sys
from typing import cast

import grpc
from grpc_status import rpc_status
from millpond.v1 import admin_pb2, error_pb2, group_pb2, log_pb2, transaction_pb2
from millpond.v1.broker_pb2_grpc import BrokerServiceStub

TOPIC = "generated"


def produce_twice(broker: BrokerServiceStub) -> None:
    record = log_pb2.Record(
        key=b"k", value=b"plain", event_time_ms=1000, headers=[log_pb2.Header(key="from", value=b"python")]
    )
    request = log_pb2.ProduceRequest(topic=TOPIC, records=[record], sequence=log_pb2.Sequence(producer_id=77))
    for _ in range(2):
        response = broker.Produce(request)
        print(f"produced at {response.offset}, duplicate {response.duplicate}")


def abort_then_commit(broker: BrokerServiceStub) -> None:
    transaction = broker.InitTransactions(transaction_pb2.InitTransactionsRequest(transactional_id="py", holder=1)).next
    for value, commit in (b"aborted", False), (b"committed", True):
        broker.Produce(
            log_pb2.ProduceRequest(
                topic=TOPIC,
                records=[log_pb2.Record(key=b"k", value=value, event_time_ms=2000)],
                sequence=log_pb2.Sequence(producer_id=transaction.producer_id, epoch=transaction.epoch),
                transactional_id=transaction.transactional_id,
            )
        )
        ended = broker.EndTransaction(transaction_pb2.EndTransactionRequest(transaction=transaction, commit=commit))
        transaction = ended.next


def read_and_commit(broker: BrokerServiceStub) -> None:
    end = broker.ListOffsets(log_pb2.ListOffsetsRequest(topic=TOPIC)).partitions[0].end_offset
    offset = 0
    while offset < end:
        response = broker.Fetch(log_pb2.FetchRequest(topic=TOPIC, offset=offset, max_wait_ms=1000))
        for record in response.records:
            print(f"fetched {record.value.decode()} at {record.offset}")
        offset = response.next_offset
    progress = group_pb2.GroupOffset(topic=TOPIC, offset=offset)
    broker.CommitOffsets(group_pb2.CommitOffsetsRequest(group="python", offsets=[progress]))


def fetch_past_the_end(broker: BrokerServiceStub) -> None:
    try:
        broker.Fetch(log_pb2.FetchRequest(topic=TOPIC, offset=99))
    except grpc.RpcError as failure:
        status = rpc_status.from_call(cast(grpc.Call, failure))
        error = error_pb2.Error()
        status.details[0].Unpack(error)
        print(f"{error_pb2.ErrorCode.Name(error.code)}, the end is {error.range.end_offset}")


def main(address: str) -> None:
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        broker = BrokerServiceStub(channel)
        broker.CreateTopic(admin_pb2.CreateTopicRequest(name=TOPIC))
        produce_twice(broker)
        abort_then_commit(broker)
        read_and_commit(broker)
        fetch_past_the_end(broker)


if __name__ == "__main__":
    main(*sys.argv[1:])
