"""kafka-python as a command, with the arguments of with_confluent_kafka.py."""

import itertools
import logging
import sys

from kafka import KafkaConsumer, KafkaProducer  # type: ignore[import-untyped]

Config = dict[str, str | int]


def produce(topic: str, config: Config) -> None:
    producer = KafkaProducer(**config)
    if "transactional_id" in config:
        producer.init_transactions()
        producer.begin_transaction()
    lines = (line.rstrip(b"\n").rpartition(b"\t") for line in sys.stdin.buffer)
    futures = [producer.send(topic, value, key or None) for key, _, value in lines]
    for future in futures:
        print(future.get().offset)
    if "transactional_id" in config:
        producer.commit_transaction()
    producer.close()


def consume(topic: str, count: int | None, config: Config) -> None:
    consumer = KafkaConsumer(topic, auto_offset_reset="earliest", **config)
    for message in itertools.islice(consumer, count):
        print(message.value.decode())
    consumer.commit()
    consumer.close()


def configure(address: str, settings: list[str]) -> Config:
    config: Config = {"bootstrap_servers": address}
    for name, _, value in (setting.partition("=") for setting in settings):
        config[name.replace(".", "_")] = int(value) if value.isdigit() else value
    return config


logging.basicConfig(level=logging.WARNING)
match sys.argv[1:]:
    case [address, "produce", topic, *settings]:
        produce(topic, configure(address, settings))
    case [address, "consume", topic, count, *settings]:
        consume(topic, None if count == "all" else int(count), configure(address, settings))
    case _:
        sys.exit(__doc__)
