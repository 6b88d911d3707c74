"""Adds up each shop's orders by the minute, from one Millpond topic to another.

Nothing here is particular to Millpond: it is Spark's own Kafka connector, given the brokers' Kafka listeners.
"""

import argparse
from datetime import UTC, datetime

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.query import StreamingQuery

# How far an order may trail the newest one and still be sure to count.
LATENESS = "5 minutes"


def read_orders(spark: SparkSession, brokers: str, topic: str, since: datetime | None) -> DataFrame:
    """An order is a record: the key is the shop, the value the price in cents, and the event time when it was made."""
    source = (
        spark.readStream.format("kafka")
        .option("kafka.bootstrap.servers", brokers)
        .option("subscribe", topic)
        .option("kafka.isolation.level", "read_committed")  # By default Spark reads aborted transactions too.
        .option("failOnDataLoss", True)
    )
    # Where to start matters only until there is a checkpoint.
    if since is None:
        source = source.option("startingOffsets", "earliest")
    else:
        source = source.option("startingTimestamp", round(since.timestamp() * 1000))
        # A partition with nothing that recent would otherwise fail the query.
        source = source.option("startingOffsetsByTimestampStrategy", "latest")
    return source.load().select(
        F.col("key").cast("string").alias("shop"),
        F.col("value").cast("string").try_cast("long").alias("cents"),
        F.col("timestamp").alias("time"),
    )


def total_by_minute(orders: DataFrame) -> DataFrame:
    """A price that is no number is counted as unreadable: an error would stop the job at that record for good."""
    return (
        orders.withWatermark("time", LATENESS)
        .groupBy("shop", F.window("time", "1 minute"))
        .agg(
            F.count("cents").alias("orders"),
            F.coalesce(F.sum("cents"), F.lit(0)).alias("cents"),
            F.count_if(F.isnull("cents")).alias("unreadable"),
        )
        .select("shop", F.col("window.start").alias("minute"), "orders", "cents", "unreadable")
    )


def write_totals(totals: DataFrame, brokers: str, topic: str, checkpoint: str, stop_at_end: bool) -> StreamingQuery:
    """Writes a total when the watermark has passed its minute. A restart may write it again, under the same key."""
    in_utc = {"timeZone": "UTC"}
    records = totals.select(
        F.to_json(F.struct("shop", "minute"), in_utc).alias("key"),
        F.to_json(F.struct("*"), in_utc).alias("value"),
    )
    sink = (
        records.writeStream.format("kafka")
        .outputMode("append")
        .option("kafka.bootstrap.servers", brokers)
        .option("topic", topic)
        .option("checkpointLocation", checkpoint)
    )
    # With no trigger, an idle query would ask for the end offsets every 10 ms.
    return (sink.trigger(availableNow=True) if stop_at_end else sink.trigger(processingTime="1 second")).start()


def instant(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def main() -> None:
    parser = argparse.ArgumentParser(description="Add up each shop's orders by the minute.")
    parser.add_argument("--brokers", required=True, metavar="HOST:PORT,...", help="the Kafka listeners")
    parser.add_argument("--checkpoint", required=True, metavar="DIR", help="where Spark keeps offsets and open minutes")
    parser.add_argument("--input", default="orders", metavar="TOPIC", help="default: %(default)s")
    parser.add_argument("--output", default="revenue", metavar="TOPIC", help="default: %(default)s")
    parser.add_argument("--since", type=instant, metavar="TIME", help="start at this ISO 8601 time; UTC by default")
    parser.add_argument("--stop-at-end", action="store_true", help="process what is there now, and exit")
    args = parser.parse_args()

    spark = SparkSession.builder.appName("revenue").getOrCreate()
    orders = read_orders(spark, args.brokers, args.input, args.since)
    query = write_totals(total_by_minute(orders), args.brokers, args.output, args.checkpoint, args.stop_at_end)
    query.awaitTermination()


if __name__ == "__main__":
    main()
