//! Making a request's changes to topics, and waiting for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::error::ApiError;
use crate::handlers::context::GrantedTopic;
use crate::topics::{Edit, Topic};

/// The longest that a reply is held back for its edits to be carried out. Clients give up
/// on one after 30 s.
pub const SETTLING_MAX: Duration = Duration::from_secs(20);

/// Makes each edit, and gives the topic that results. With no `timeout`, recording it is enough.
pub async fn edit_all(
    edits: Vec<Result<(GrantedTopic<'_>, Edit), ApiError>>,
    is_trial: bool,
    timeout: Duration,
) -> Vec<Result<Option<Arc<Topic>>, ApiError>> {
    let mut mentions = BTreeMap::<_, usize>::new();
    for (topic, _) in edits.iter().flatten() {
        *mentions.entry(topic.name().to_owned()).or_default() += 1;
    }
    let mut made = Vec::new();
    for edit in edits {
        made.push(match edit {
            Ok((topic, _)) if mentions[topic.name()] > 1 => Err(ApiError::invalid_request(
                "the request names the topic twice",
            )),
            Ok((topic, edit)) => topic
                .edit(edit, is_trial)
                .await
                .map(|edited| (topic, edited)),
            Err(error) => Err(error),
        });
    }
    let (mut outcomes, deadline) = (Vec::new(), Instant::now() + timeout);
    for edited in made {
        let settled = async {
            let (topic, edited) = edited?;
            let result = edited.topic();
            if !timeout.is_zero() {
                topic.settle(edited, deadline).await?;
            }
            Ok(result)
        };
        outcomes.push(settled.await);
    }
    outcomes
}

/// -1 asks for the default. Below that is as wrong as 0.
pub fn count(stated: i32) -> Option<usize> {
    (stated != -1).then(|| stated.try_into().unwrap_or(0))
}
