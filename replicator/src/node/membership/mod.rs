//! A node's place in the cluster: the right to its id, the feature level, and its proof that the
//! store has not gone back. Nothing here waits for the store or the disk, or reads a clock.
//!
//! Whenever a partition that the node holds changes in the store, the node writes its
//! [member key](member_key) and then saves that key's count in its data directory. From then on
//! the change is *proven*: after any crash, the node can tell a store that lacks it.

mod admission;
mod copies;
mod exclusion;
mod feature_level;
mod member_key;
mod shared;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use strandline_engine::{Claim, Ticket};

pub use self::admission::{Admission, Holder, Verdict, founding, judge};
pub use self::exclusion::Exclusion;
use self::feature_level::FeatureLevel;
use self::member_key::MemberKey;
pub use self::shared::SharedMembership;
use crate::error::Result;
use crate::protocol::NodeId;
use crate::store::{Listing, StoreError, Swap, SwapOutcome, Version};
use crate::wire::{Key, MemberEntry, Memo, WentBack, seal, unseal};

/// How long a write to the store or the directory rests after it has failed.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Makes one swap and waits for it. Only a node that is starting does so.
pub type Swapper<'a> = &'a mut dyn FnMut(Swap) -> Result<SwapOutcome, StoreError>;

pub struct Membership {
    node: NodeId,
    key: MemberKey,
    level: FeatureLevel,
    is_raising_level: bool,
    /// Every node that has ever started; `None` if its key cannot be read.
    members: BTreeMap<NodeId, Option<MemberEntry>>,
    proven: Version,
    saving: Option<(Version, Ticket<()>)>,
    /// Who is to be woken once which version is proven.
    waiting: Vec<(Version, Waker)>,
    rest_until: Duration,
}

impl Membership {
    /// Takes the id. Register next, and then [confirm](Self::confirm) it.
    pub fn enrol(
        node: NodeId,
        entry: MemberEntry,
        memo: &[u8],
        admission: Admission,
        swap: Swapper,
    ) -> Result<Self> {
        let saved = match memo {
            [] => Memo::default(),
            _ => unseal(memo).map_err(|it| Exclusion::unreadable("the directory's memo", it))?,
        };
        let key = MemberKey::new(node, entry, saved.count, admission.member).inspect_err(|_| {
            if let Err(error) = swap(went_back(node)) {
                tracing::warn!(%node, %error, "cannot tell the other nodes that the store has gone back");
            }
        })?;
        let mut membership = Self {
            node,
            key,
            level: admission.level?,
            is_raising_level: false,
            members: BTreeMap::new(),
            proven: Version::default(),
            saving: None,
            waiting: Vec::new(),
            rest_until: Duration::ZERO,
        };
        membership.write_key(swap)?;
        Ok(membership)
    }

    /// Fails if a process that found the id unregistered has taken it meanwhile. Any that looks
    /// later finds the registration.
    pub fn confirm(&mut self, swap: Swapper) -> Result<()> {
        self.write_key(swap)?;
        while let SwapOutcome::Conflict(found) = swap(self.level.swap_to(self.level.get()))? {
            let found = found.ok_or(Exclusion::OtherStore)?;
            self.level.observe(found.version, Some(&found.value))?;
        }
        Ok(())
    }

    fn write_key(&mut self, swap: Swapper) -> Result<()> {
        loop {
            let outcome = swap(self.key.write())?;
            if self.key.handle_swapped(Some(outcome))? {
                return Ok(());
            }
        }
    }

    pub fn level(&self) -> u32 {
        self.level.get()
    }

    /// The greatest count that the store has shown in this node's member key.
    pub fn count(&self) -> u64 {
        self.key.count()
    }

    pub fn member(&self, node: NodeId) -> Option<&MemberEntry> {
        self.members.get(&node)?.as_ref()
    }

    /// Every node that has ever started in this cluster.
    pub fn members(&self) -> Vec<NodeId> {
        self.members.keys().copied().collect()
    }

    /// Whether any other node has ever started in the cluster.
    pub fn has_others(&self) -> bool {
        self.members.keys().any(|&node| node != self.node)
    }

    /// Everything that the store held at this version is proven.
    pub fn proven(&self) -> Version {
        self.proven
    }

    /// Has `version` proven, and then calls `waker`.
    pub fn prove(&mut self, version: Version, waker: Waker) {
        if version > self.proven {
            self.key.want(version);
            self.waiting.push((version, waker));
        }
    }

    /// A listing was older than `seen`. It was only slow, unless the next write is older too.
    pub fn doubt(&mut self, seen: Version) {
        self.key.doubt(seen);
    }

    pub fn handle_listing(&mut self, listing: &Listing) -> Result<(), Exclusion> {
        let find = |key: Key| {
            let key = key.to_string();
            let entry = listing.entries.iter().find(|entry| entry.key == key)?;
            Some((entry.version, &entry.value[..]))
        };
        let (version, cluster) = find(Key::Cluster).ok_or(Exclusion::OtherStore)?;
        let level = self.level.observe(version, Some(cluster));
        // A store that has gone back may be at another level too, and must be marked all the same.
        if !matches!(level, Err(Exclusion::FeatureLevel { .. })) {
            level.clone()?;
        }
        if let Some((_, mark)) = find(Key::WentBack) {
            return Err(Exclusion::marked(mark));
        }
        self.key
            .observe(listing.version, find(Key::Member(self.node)))?;
        level?;
        let members = listing
            .entries
            .iter()
            .filter_map(|entry| match Key::parse(&entry.key)? {
                Key::Member(node) => Some((node, unseal(&entry.value).ok())),
                _ => None,
            });
        self.members = members.collect();
        Ok(())
    }

    pub fn handle_change(
        &mut self,
        key: &Key,
        version: Version,
        value: Option<&[u8]>,
    ) -> Result<(), Exclusion> {
        match *key {
            Key::Cluster => self.level.observe(version, value),
            Key::WentBack => value.map_or(Ok(()), |mark| Err(Exclusion::marked(mark))),
            Key::Member(node) => {
                self.members
                    .insert(node, value.and_then(|value| unseal(value).ok()));
                match node == self.node {
                    true => self
                        .key
                        .observe(version, value.map(|value| (version, value))),
                    false => Ok(()),
                }
            }
            Key::Node(_) | Key::Partition(_) => Ok(()),
        }
    }

    pub fn handle_swapped(
        &mut self,
        key: &Key,
        outcome: Option<SwapOutcome>,
        now: Duration,
    ) -> Result<(), Exclusion> {
        if outcome.is_none() {
            self.rest_until = now + RETRY_PAUSE;
        }
        match key {
            Key::Member(_) => drop(self.key.handle_swapped(outcome)?),
            // The watch brings the outcome, in order with the member keys.
            Key::Cluster => self.is_raising_level = false,
            _ => {}
        }
        Ok(())
    }

    /// Whether this node and all of `nodes` could follow the next feature level.
    pub fn can_raise_level(&self, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        let next = self.level.next().filter(|_| !self.is_raising_level);
        next.is_some_and(|next| {
            let follows = |node| {
                self.member(node)
                    .is_some_and(|it| it.versions.contains(next))
            };
            nodes.into_iter().all(follows)
        })
    }

    pub fn raise_level(&mut self) -> Swap {
        self.is_raising_level = true;
        self.level.swap_to(self.level.get() + 1)
    }

    /// When [`poll`](Self::poll) is due again even if nothing happens.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        (self.rest_until > now).then_some(self.rest_until)
    }

    /// Saves the latest count, and returns the write of the member key that is due, if one is.
    pub fn poll(&mut self, claim: &Claim, now: Duration, context: &mut Context) -> Option<Swap> {
        while now >= self.rest_until && self.key.written().0 > self.proven {
            let (version, count) = self.key.written();
            let save = || (version, claim.set_memo(seal(&Memo { count })));
            let (version, ticket) = self.saving.get_or_insert_with(save);
            match Pin::new(ticket).poll(context) {
                Poll::Pending => break,
                Poll::Ready(Ok(())) => self.proven = *version,
                Poll::Ready(Err(_)) => self.rest_until = now + RETRY_PAUSE,
            }
            self.saving = None;
        }
        (now >= self.rest_until && self.key.is_due()).then(|| self.key.write())
    }

    pub fn take_proven(&mut self) -> Vec<Waker> {
        let proven = self
            .waiting
            .extract_if(.., |(version, _)| *version <= self.proven);
        proven.map(|(_, waker)| waker).collect()
    }
}

/// Stops every other node, running or not, until the store is replaced.
pub fn went_back(witness: NodeId) -> Swap {
    Swap::put(Key::WentBack.to_string(), None, seal(&WentBack { witness }))
}
