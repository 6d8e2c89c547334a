"""confluent-kafka as a command. Settings are NAME=VALUE, by Kafka's names.

ADDRESS produce TOPIC [SETTING]...        Sends each line, VALUE or KEY<tab>VALUE, and prints
                                          its offset. Fails if any is refused. With a
                                          transactional.id, all are one transaction.
ADDRESS consume TOPIC COUNT [SETTING]...  Prints COUNT values, or "all", and commits.
ADDRESS transact TOPIC [SETTING]...       Writes to three partitions in transactions while it reads
                                          them, for good, and prints what history.rs reads.
"""

import itertools
import sys
import uuid
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition


def produce(topic: str, config: dict[str, Any]) -> None:
    outcomes: list[tuple[KafkaError | None, Message]] = []
    producer = Producer(config)
    if "transactional.id" in config:
        producer.init_transactions()
        producer.begin_transaction()
    for line in sys.stdin:
        key, _, value = line.rstrip("\n").rpartition("\t")
        producer.produce(topic, value, key or None, on_delivery=lambda *it: outcomes.append(it))
    if "transactional.id" in config:
        producer.commit_transaction()
    producer.flush()
    for error, message in outcomes:
        if error is not None:
            raise KafkaException(error)
        print(message.offset())


def consume(topic: str, count: int | None, config: dict[str, Any]) -> None:
    consumer = Consumer({"auto.offset.reset": "earliest", "stats_cb": log, **config})
    consumer.subscribe([topic])
    for message in itertools.islice(iter(consumer.poll, None), count):
        if message.error() is not None:
            raise KafkaException(message.error())
        print((message.value() or b"").decode())
    # This commits what has been returned.
    consumer.close()


def transact(topic: str, config: dict[str, Any]) -> None:
    servers = {"bootstrap.servers": config["bootstrap.servers"]}
    consumer = Consumer({**servers, "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, index, 0) for index in range(3)])
    producer = Producer(config)
    producer.init_transactions()
    for serial in itertools.count():
        name = uuid.uuid4().hex
        producer.begin_transaction()
        for index in range(3):
            emit(f"write {name} {name}-{index}")
            producer.produce(topic, f"{name}-{index}", partition=index)
        producer.flush()
        for message in consumer.consume(100, 0.02):
            if message.error() is None:
                value = (message.value() or b"").decode()
                emit(f"read {message.partition()} {message.offset()} {value}")
        if serial % 3 == 0:
            emit(f"abort {name}")
            producer.abort_transaction()
        else:
            emit(f"commit {name}")
            producer.commit_transaction()
            emit(f"committed {name}")


def emit(line: str) -> None:
    """In one write, so that a kill cuts no line short."""
    sys.stdout.write(line + "\n")


def log(line: str) -> None:
    sys.stderr.write(line + "\n")


def configure(address: str, settings: list[str]) -> dict[str, Any]:
    pairs = (setting.partition("=") for setting in settings)
    return {"bootstrap.servers": address} | {name: value for name, _, value in pairs}


match sys.argv[1:]:
    case [address, "produce", topic, *settings]:
        produce(topic, configure(address, settings))
    case [address, "consume", topic, count, *settings]:
        consume(topic, None if count == "all" else int(count), configure(address, settings))
    case [address, "transact", topic, *settings]:
        transact(topic, configure(address, settings))
    case _:
        sys.exit(__doc__)
