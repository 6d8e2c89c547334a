//! Making a request's changes to topics, and waiting for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::broker::Broker;
use crate::error::ApiError;
use crate::topics::{Edit, Topic};

/// The longest that a reply is held back for its edits to be carried out. Clients give up
/// on one after 30 s.
pub const SETTLING_MAX: Duration = Duration::from_secs(20);

/// Makes each edit, and gives the topic that results. With no `timeout`, recording it is enough.
pub async fn edit_all(
    broker: &Broker,
    edits: Vec<(&str, Result<Edit, ApiError>)>,
    is_trial: bool,
    timeout: Duration,
) -> Vec<Result<Option<Arc<Topic>>, ApiError>> {
    let mut mentions = BTreeMap::<_, usize>::new();
    for (name, _) in edits.iter().filter(|(_, edit)| edit.is_ok()) {
        *mentions.entry(*name).or_default() += 1;
    }
    let mut made = Vec::new();
    for (name, edit) in edits {
        made.push(match edit {
            Ok(_) if mentions[name] > 1 => Err(ApiError::invalid_request(
                "the request names the topic twice",
            )),
            Ok(edit) => broker.topics().edit(name, edit, is_trial).await,
            Err(error) => Err(error),
        });
    }
    let (mut outcomes, deadline) = (Vec::new(), Instant::now() + timeout);
    for edited in made {
        let settled = async {
            let edited = edited?;
            let topic = edited.topic();
            if !timeout.is_zero() {
                broker.topics().settle(edited, deadline).await?;
            }
            Ok(topic)
        };
        outcomes.push(settled.await);
    }
    outcomes
}

/// -1 asks for the default. Below that is as wrong as 0.
pub fn count(stated: i32) -> Option<usize> {
    (stated != -1).then(|| stated.try_into().unwrap_or(0))
}
