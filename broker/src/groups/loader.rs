//! Gathers the groups' records while a shard's log is read.
//!
//! The groups are made last, so that a long load takes nothing from their members' sessions.

use std::collections::BTreeMap;

use super::classic::{ClassicGroup, Snapshot};
use super::consumer::{ConsumerGroup, GroupContext, GroupState, MemberState};
use super::group::Group;
use super::record::Change;

#[derive(Default)]
pub struct Loader {
    classic: BTreeMap<String, (Snapshot, i64)>,
    consumer: BTreeMap<String, GroupState>,
    members: BTreeMap<String, BTreeMap<String, MemberState>>,
}

impl Loader {
    pub fn take_in(&mut self, group_id: String, change: Change) {
        match change {
            Change::Classic(saved) => set(&mut self.classic, group_id, saved),
            Change::Consumer(state) => set(&mut self.consumer, group_id, state),
            Change::Member(id, state) => {
                let members = self.members.entry(group_id.clone()).or_default();
                set(members, id, state.map(|state| *state));
                if members.is_empty() {
                    self.members.remove(&group_id);
                }
            }
            Change::Offset(..) => {}
        }
    }

    /// Each group with its id, and the time at which it was saved.
    pub fn into_groups(
        mut self,
        around: GroupContext,
    ) -> impl Iterator<Item = (String, Group, i64)> {
        let classic = self
            .classic
            .into_iter()
            .map(move |(id, (snapshot, saved_at))| {
                (
                    id,
                    Group::Classic(ClassicGroup::restore(around.now, snapshot)),
                    saved_at,
                )
            });
        let consumer = self.consumer.into_iter().map(move |(id, state)| {
            let members = self.members.remove(&id).unwrap_or_default();
            let group = ConsumerGroup::restore(state, members, around);
            (id, Group::Consumer(group), state.saved_at())
        });
        classic.chain(consumer)
    }
}

fn set<T>(map: &mut BTreeMap<String, T>, key: String, value: Option<T>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
