//! Taking a request to its group's coordinator.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use crate::groups::{Caller, Outcome};

/// The longest string in a record, and in a request of any version that is not flexible.
const TEXT_BYTES_MAX: usize = i16::MAX as usize;

/// Who a request claims to come from, in a form that a step can take along.
pub struct MemberIdentity {
    member_id: String,
    instance_id: Option<String>,
    generation: i32,
}

impl MemberIdentity {
    pub fn new(member_id: &str, instance_id: &Option<StrBytes>, generation: i32) -> Self {
        Self {
            member_id: member_id.to_owned(),
            instance_id: instance_id.as_deref().map(str::to_owned),
            generation,
        }
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller {
            member_id: &self.member_id,
            instance_id: self.instance_id.as_deref(),
            generation: self.generation,
        }
    }
}

/// A copy for a group to keep, so that it keeps no frame alive.
pub fn stored(text: &str) -> Outcome<String> {
    (text.len() <= TEXT_BYTES_MAX)
        .then(|| text.to_owned())
        .ok_or(ResponseError::InvalidRequest)
}

pub fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().map_or_else(|error| error.code(), |_| 0)
}

/// A request must not multiply something large into a huge reply.
pub fn distinct<T: Ord>(items: &[T]) -> Vec<&T> {
    let mut seen = BTreeSet::new();
    items.iter().filter(|&item| seen.insert(item)).collect()
}
