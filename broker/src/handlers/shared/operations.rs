//! What a client is told that it may do, as bits by Kafka's codes for ACL operations (KIP-430).
//! There is no access control, so that is all that applies to the resource.

const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const ALTER: i32 = 1 << 7;
const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
const CONFIGS: i32 = 1 << 10 | 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;

pub const ON_CLUSTER: i32 = CREATE | ALTER | DESCRIBE | CLUSTER_ACTION | CONFIGS | IDEMPOTENT_WRITE;
pub const ON_TOPIC: i32 = READ | WRITE | CREATE | DELETE | ALTER | DESCRIBE | CONFIGS;
pub const ON_GROUP: i32 = READ | DELETE | DESCRIBE | CONFIGS;

/// The field of a reply, which has a value of its own for a client that did not ask.
pub fn if_asked(is_asked: bool, operations: i32) -> i32 {
    if is_asked { operations } else { i32::MIN }
}
