"""A Spark job that reads a topic from its start to its end, and prints what java/src/Tally.java does.

The arguments are the bootstrap servers, the topic, the records in a micro-batch, and a directory for the checkpoint.
"""

import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F


def tally(batch: DataFrame, _: int) -> None:
    checksum = F.crc32("value").bitwiseXOR(F.col("offset"))
    for row in batch.groupBy("partition").agg(F.count("*"), F.sum(checksum)).collect():
        print("tally", *row, flush=True)


def main() -> None:
    brokers, topic, batch_records, checkpoint = sys.argv[1:]
    records = (
        SparkSession.builder.appName("tally")
        .getOrCreate()
        .readStream.format("kafka")
        .option("kafka.bootstrap.servers", brokers)
        .option("subscribe", topic)
        .option("startingOffsets", "earliest")
        .option("maxOffsetsPerTrigger", batch_records)
        .load()
    )
    sink = records.writeStream.foreachBatch(tally).option("checkpointLocation", checkpoint)
    sink.trigger(availableNow=True).start().awaitTermination()


if __name__ == "__main__":
    main()
