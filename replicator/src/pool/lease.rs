//! Keeps a node's registration in the store.

use std::sync::atomic::Ordering;

use super::tasks::{BackgroundTasks, RETRY_PAUSE};
use crate::node::Driver;
use crate::store::{Registration, StoreError};
use crate::wire::{Key, MemberEntry, unseal};

const RENEWALS_PER_LEASE: u32 = 4;

impl BackgroundTasks {
    pub fn register(&self) -> Result<Box<dyn Registration>, StoreError> {
        let ((key, value), sent_at) = (self.node.registration(), self.dispatch.now());
        let registration = self.store.register(&key, value, self.node.config().lease)?;
        self.node.handle_lease(sent_at);
        Ok(registration)
    }

    /// Only the process that the member key names does so, so two never take turns.
    fn register_again(&self) -> Result<Box<dyn Registration>, StoreError> {
        let me = self.node.context().me();
        let member = self.store.get(&Key::Member(me.node).to_string())?;
        let member = member.and_then(|entry| unseal::<MemberEntry>(&entry.value).ok());
        if member.is_none_or(|member| member.incarnation != me.incarnation) {
            // The watch brings the reason, and stops the node.
            return Err(StoreError::Refused(
                "it no longer gives this process the id".into(),
            ));
        }
        self.node.handle_lapse();
        let registration = self.register()?;
        tracing::warn!(node = %me.node, "this node's registration was lost, and it has registered again");
        Ok(registration)
    }

    /// Keeps the node registered while it is fit to lead, and gives the registration back on stopping.
    pub fn renew(&self, mut registration: Box<dyn Registration>) -> Box<dyn Registration> {
        let (node, interval) = (
            self.node.id(),
            self.node.config().lease / RENEWALS_PER_LEASE,
        );
        let (mut is_failing, mut rounds_unseen) = (false, 0);
        // Once the node has given a registration up, only a new one counts as a lease.
        let mut is_given_up = false;
        let mut was_hung = false;
        while self.pause(if is_failing {
            RETRY_PAUSE.min(interval)
        } else {
            interval
        }) {
            if self.dispatch.has_failed.load(Ordering::Acquire) || self.node.exclusion().is_some() {
                break;
            }
            let is_hung = self.node.is_hung();
            if is_hung && !was_hung {
                tracing::error!(%node, "a thread is hung, so this node's registration is left to lapse");
            }
            was_hung = is_hung;
            if is_hung {
                continue;
            }

            // A late write by another run can take the key while this lease lives on.
            rounds_unseen = match self.node.context().cluster().is_registered() {
                true => 0,
                false if self.node.is_superseded() => RENEWALS_PER_LEASE + 1,
                false => rounds_unseen + 1,
            };

            let sent_at = self.dispatch.now();
            let renewed = match registration.renew() {
                Ok(()) if rounds_unseen <= RENEWALS_PER_LEASE && !is_given_up => {
                    self.node.handle_lease(sent_at);
                    Ok(())
                }
                Ok(()) | Err(StoreError::Lapsed) => {
                    let fresh = self.register_again();
                    is_given_up = fresh.is_err();
                    fresh.map(|fresh| (registration, rounds_unseen) = (fresh, 0))
                }
                Err(error) => Err(error),
            };
            if let (Err(error), false) = (&renewed, is_failing) {
                tracing::warn!(%node, %error, "cannot renew this node's registration");
            }
            is_failing = renewed.is_err();
        }
        registration
    }
}
