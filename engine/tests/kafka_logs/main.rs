//! We open what Kafka wrote, and Kafka's readers read what we wrote.

#![allow(clippy::unwrap_used)]

mod adoption;
mod directories;
mod handover;
mod independent_reader;
mod live_kafka;
mod real_brokers;
mod summary;
