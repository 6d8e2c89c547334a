//! Kafka record batches, version 2: validate, build, iterate.
