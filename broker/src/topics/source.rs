//! The topics as consumer groups see them.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::catalog::Catalog;
use crate::access::{ANONYMOUS, Authorizer, Operation, Principal, ResourceType};
use crate::groups::{TopicShape, TopicSource};

pub struct AuthorizedTopics {
    catalog: Arc<Catalog>,
    authorizer: Arc<Authorizer>,
}

impl AuthorizedTopics {
    pub fn new(catalog: Arc<Catalog>, authorizer: Arc<Authorizer>) -> Self {
        Self {
            catalog,
            authorizer,
        }
    }
}

impl TopicSource for AuthorizedTopics {
    fn version(&self) -> u64 {
        self.catalog.topic_changes() + self.catalog.access().acl_changes()
    }

    fn shape(&self, name: &str) -> Option<TopicShape> {
        let topic = self.catalog.get(name)?;
        Some(TopicShape {
            id: topic.id(),
            partitions: topic.partition_count() as i32,
        })
    }

    fn names(&self, user: Option<&str>, client_host: &str) -> Vec<String> {
        let host = client_host.trim_start_matches('/').parse();
        let who = Principal::new(
            user.unwrap_or(ANONYMOUS).to_owned(),
            host.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
        );
        let mut names = self.catalog.topic_names();
        names.retain(|name| {
            self.authorizer
                .allows(&who, Operation::Describe, ResourceType::Topic, name)
        });
        names
    }
}
