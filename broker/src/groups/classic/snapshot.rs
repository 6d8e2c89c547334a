//! What of a group outlives its coordinator.

use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, Member, Phase, Profile, Protocol};

/// One generation of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    pub members: Vec<MemberSnapshot>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberSnapshot {
    pub id: String,
    /// Without its protocols.
    pub profile: Profile,
    /// For the group's protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}

impl ClassicGroup {
    /// The members carry on in their generation, each with a whole session to find us.
    pub fn restore(now: Duration, snapshot: Snapshot) -> Self {
        let mut group = Self {
            generation: snapshot.generation,
            protocol_type: snapshot.protocol_type,
            protocol: snapshot.protocol,
            leader: snapshot.leader,
            ..Self::default()
        };
        for mut member in snapshot.members {
            member.profile.protocols = vec![Protocol {
                name: group.protocol.clone().unwrap_or_default(),
                metadata: member.metadata,
            }];
            let restored = Member::new(now, member.profile, member.assignment);
            group.insert(member.id, restored);
            group.phase = Phase::Stable;
        }
        group
    }

    /// What the log should be given now, if anything. Ask after every call but a heartbeat.
    pub fn take_snapshot(&mut self) -> Option<Snapshot> {
        std::mem::take(&mut self.wants_saving).then(|| self.snapshot())
    }

    pub fn snapshot(&self) -> Snapshot {
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let members = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            // Before a group's first generation, it has no protocol.
            let preferred = profile.protocols.first().map(|it| &it.metadata);
            MemberSnapshot {
                id: id.clone(),
                metadata: profile
                    .metadata(protocol)
                    .or(preferred)
                    .cloned()
                    .unwrap_or_default(),
                assignment: member.assignment.clone(),
                profile: Profile {
                    protocols: Vec::new(),
                    ..profile.clone()
                },
            }
        });
        Snapshot {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.collect(),
        }
    }
}
