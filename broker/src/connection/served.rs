//! The connections that a node is serving.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use tokio::task::{AbortHandle, Id};

use super::socket::Closer;
use crate::handlers::Session;

#[derive(Default)]
pub struct Served {
    all: HashMap<Id, (AbortHandle, Closer)>,
    /// Those that may have yet to say who they are, the oldest first.
    strangers: VecDeque<(Id, Weak<Session>)>,
}

impl Served {
    pub fn insert(&mut self, task: AbortHandle, closer: Closer, session: &Arc<Session>) {
        self.pass_known();
        self.strangers
            .push_back((task.id(), Arc::downgrade(session)));
        self.all.insert(task.id(), (task, closer));
    }

    pub fn remove(&mut self, id: Id) {
        self.all.remove(&id);
    }

    /// Ends the oldest that has not said who it is, and says whether there was one.
    pub fn end_a_stranger(&mut self) -> bool {
        self.pass_known();
        let oldest = self
            .strangers
            .pop_front()
            .and_then(|(id, _)| self.all.get(&id));
        oldest.map(|(task, _)| task.abort()).is_some()
    }

    /// One whose socket is in use just now is left for the next call.
    pub fn close_all(&mut self) {
        self.all.retain(|_, (task, closer)| {
            task.abort();
            !closer.try_close()
        });
    }

    fn pass_known(&mut self) {
        let is_settled = |(_, session): &mut (_, Weak<Session>)| {
            session.upgrade().is_none_or(|it| it.is_known())
        };
        while self.strangers.pop_front_if(is_settled).is_some() {}
    }
}
