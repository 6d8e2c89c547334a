"""confluent-kafka as a command. Settings are NAME=VALUE, by Kafka's names.

ADDRESS produce TOPIC [SETTING]...        Sends each line, VALUE or KEY<tab>VALUE, and prints
                                          its offset. Fails if any is refused.
ADDRESS consume TOPIC COUNT [SETTING]...  Prints COUNT values, or "all", and commits.
"""

import itertools
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def produce(topic: str, config: dict[str, Any]) -> None:
    outcomes: list[tuple[KafkaError | None, Message]] = []
    producer = Producer(config)
    if "transactional.id" in config:
        producer.init_transactions()
    for line in sys.stdin:
        key, _, value = line.rstrip("\n").rpartition("\t")
        producer.produce(topic, value, key or None, on_delivery=lambda *it: outcomes.append(it))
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
    case _:
        sys.exit(__doc__)
