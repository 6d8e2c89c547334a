//! Decides what a client may do, and logs what it may not.

use std::sync::Arc;

use super::Principal;
use super::acl::{Operation, ResourceType};
use super::image::AccessImage;
use crate::log_limit::LogLimit;
use crate::settings::Settings;

pub struct Authorizer {
    settings: Arc<Settings>,
    image: Arc<AccessImage>,
    refusals: LogLimit,
}

impl Authorizer {
    pub fn new(settings: Arc<Settings>, image: Arc<AccessImage>) -> Self {
        let refusals = LogLimit::default();
        Self {
            settings,
            image,
            refusals,
        }
    }

    pub fn allows(
        &self,
        who: &Principal,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        let by_default = self.settings.allows_without_acl;
        self.is_unbound(who)
            || self.image.check_acls(|acls| {
                acls.allows(who, operation, kind, name)
                    .unwrap_or(by_default)
            })
    }

    /// Whether there could be a resource of this `kind` on which it may.
    pub fn allows_on_any(&self, who: &Principal, operation: Operation, kind: ResourceType) -> bool {
        let by_default = self.settings.allows_without_acl;
        self.is_unbound(who)
            || self.image.check_acls(|acls| {
                (acls.sample_names(kind)).any(|name| {
                    acls.allows(who, operation, kind, &name)
                        .unwrap_or(by_default)
                })
            })
    }

    /// What a client has sent is quoted, so that it cannot forge a line.
    pub fn log_refusal(
        &self,
        who: &Principal,
        api: &str,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) {
        if let Some(unlogged) = self.refusals.admit() {
            let (user, name) = (who.user(), &name[..name.floor_char_boundary(256)]);
            tracing::warn!(user, host = %who.host(), api, ?operation, resource = ?kind, name, unlogged, "access denied");
        }
    }

    fn is_unbound(&self, who: &Principal) -> bool {
        !self.settings.has_authorizer || self.settings.super_users.contains(who.user())
    }
}
