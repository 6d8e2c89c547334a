//! Who may lead, and when to stand.
//!
//! A candidate elects itself, because only it knows whether its log can be trusted. The swap
//! picks one winner; liveness and the stagger only keep the candidates from crowding.

use std::collections::BTreeSet;
use std::time::Duration;

use super::fitness::Illness;
use super::ids::{LinkId, NodeId};
use super::partition_state::{LogEndInfo, PartitionState, Shortfall, Successor};
use super::step_context::StepContext;
use super::transition::Edit;
use super::views::{ClusterView, LogView};
use crate::store::Version;

/// How many staggers the others leave a replica that was asked to lead.
const SUCCESSOR_HEAD_START: u32 = 4;
/// The same for a new partition. No write is waiting yet, and creating thousands takes a while.
const FIRST_HEAD_START: u32 = 20;
/// How many staggers a leader that still answers is left to register again.
const CONNECTED_LEADER_GRACE: u32 = 2;

/// The grounds on which a replica may lead, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    InSync,
    Eligible,
    /// It reaches as far as min ISR torn logs. Fewer than that many replicas lose acknowledged
    /// records, so one of those holds all that is committed.
    Vouched,
    /// It may lack committed records, and the partition's settings or page-cache mode accept
    /// that. Unclean.
    Longest,
    /// An operator asked for it. Unclean.
    Forced,
}

impl Claim {
    pub(super) fn of(record: &PartitionState, node: NodeId) -> Option<Self> {
        let is_forced = record.successor == Some(Successor { node, forced: true });
        // Elected cleanly, it would only wait to be confirmed, as the last winner did.
        if is_forced && !record.is_confirmed() {
            return Some(Self::Forced);
        }
        if record.isr.contains(&node) {
            return Some(Self::InSync);
        }
        if record.elr.contains(&node) {
            return Some(Self::Eligible);
        }
        let own = record.listed.get(&node).filter(|own| !own.withheld);
        // A log that failed to open may have lost nothing, so it is waited for as if it were down.
        let has_best_page_cache = record.has_lost_page_caches()
            && record.lists_as_longest(node)
            && !record.listed.values().any(|other| other.unopened);
        if own.is_some_and(|own| is_vouched(own, record)) {
            Some(Self::Vouched)
        } else if is_forced {
            Some(Self::Forced)
        } else {
            let is_allowed = own.is_some() && record.unclean_elections;
            (is_allowed || has_best_page_cache).then_some(Self::Longest)
        }
    }
}

fn is_vouched(own: &LogEndInfo, record: &PartitionState) -> bool {
    let is_witness = |other: &&LogEndInfo| {
        other.shortfall == Shortfall::Torn && !other.reach.outranks(own.reach)
    };
    // One that commits went on without may hold what an unclean election gave up.
    let shares_history =
        own.shortfall != Shortfall::Behind || record.unclean_epoch <= own.reach.epoch;
    shares_history && record.listed.values().filter(is_witness).count() >= record.min_isr()
}

/// The leader that `record`, written at `version`, names, unless that run is known to be over.
pub fn living_leader(
    record: &PartitionState,
    version: Version,
    cluster: &dyn ClusterView,
) -> Option<NodeId> {
    let leader = record.leader?;
    // Registrations older than the record may predate the leader's own.
    let alive = cluster.version() < version
        || cluster.peer(leader.node).incarnation == Some(leader.incarnation);
    alive.then_some(leader.node)
}

/// How a replica that does not lead stands, at one step.
pub(super) struct Prospects {
    /// The [`living_leader`].
    pub leader: Option<NodeId>,
    /// It has a session with the leader that the state names, living or not.
    pub hears_leader: bool,
    /// As in [`Edit::Elect`].
    pub has_caught_up: bool,
    pub illness: Option<Illness>,
}

/// Decides when a replica stands for election.
#[derive(Default)]
pub(super) struct Candidate {
    standing_since: Option<Duration>,
    /// The connections that it had when it last led with too few replicas in sync.
    tried_links: BTreeSet<LinkId>,
}

impl Candidate {
    pub fn withdraw(&mut self) {
        self.standing_since = None;
    }

    /// Called at each step of a leader.
    pub fn note_leading(&mut self, record: &PartitionState, context: &StepContext) {
        self.withdraw();
        self.tried_links.clear();
        if record.isr.len() < record.min_isr() {
            self.tried_links.extend(links(record, context));
        }
    }

    pub fn step(
        &mut self,
        prospects: &Prospects,
        record: &PartitionState,
        log: &dyn LogView,
        context: &mut StepContext,
    ) -> Option<Edit> {
        if record.isr.len() >= record.min_isr() {
            // Those connections failed it in an outage that is over.
            self.tried_links.clear();
        }
        let delay = match prospects.leader.filter(|&leader| leader != context.me.node) {
            Some(leader) => (self.would_do_better(leader, record, context))
                .then(|| context.settings.retry_interval()),
            None => match due_report(record, log, context) {
                Some(report) => return Some(report),
                None => Some(Duration::ZERO),
            },
        };
        let Some(delay) =
            delay.and_then(|it| Some(it + election_delay(prospects, record, context)?))
        else {
            self.withdraw();
            return None;
        };
        let since = *self.standing_since.get_or_insert(context.now);
        (context.is_due(since + delay)).then(|| election(prospects.has_caught_up, record, context))
    }

    /// Whether `leader` can commit nothing and is out of reach, while this replica reaches enough
    /// others to commit. It tries once on the same connections, so leadership does not circle.
    fn would_do_better(
        &self,
        leader: NodeId,
        record: &PartitionState,
        context: &StepContext,
    ) -> bool {
        record.isr.len() < record.min_isr()
            && record.is_complete(context.me.node)
            && context.cluster.peer(leader).link.is_none()
            && links(record, context).count() + 1 >= record.min_isr()
            && links(record, context).any(|link| !self.tried_links.contains(&link))
    }
}

fn election(has_caught_up: bool, record: &PartitionState, context: &StepContext) -> Edit {
    let candidate = context.me.leadership();
    let is_handed_over = record.leader.is_none()
        && record.successor.is_some_and(|it| it.node == candidate.node)
        && record.isr.contains(&candidate.node)
        && record.is_confirmed();
    let members = record.isr.iter().copied();
    let remove = Vec::from_iter(members.filter(|&node| context.cluster.peer(node).stopping));
    let leaves_enough = record.isr.len() >= record.min_isr() + remove.len();
    match has_caught_up && is_handed_over && leaves_enough && !remove.is_empty() {
        true => Edit::ElectAndShrink { candidate, remove },
        false => Edit::Elect {
            candidate,
            has_caught_up,
        },
    }
}

/// The connections to the other live replicas.
fn links(record: &PartitionState, context: &StepContext) -> impl Iterator<Item = LinkId> {
    let peers = record
        .replicas
        .iter()
        .map(|&node| context.cluster.peer(node));
    peers
        .filter(|peer| peer.is_live())
        .filter_map(|peer| peer.link)
}

/// What this replica holds, if the election is among the listed and the list does not say so yet.
fn due_report(record: &PartitionState, log: &dyn LogView, context: &StepContext) -> Option<Edit> {
    let node = context.me.node;
    let mut electable = record.isr.iter().chain(&record.elr);
    let is_needed = !record.is_complete(node)
        && !electable.any(|&other| context.cluster.peer(other).is_live())
        && (record.unclean_elections || !record.listed.is_empty());
    let reach = is_needed.then(|| record.reach_of(log))?;
    let log_end_info = context.me.log_end_info(reach, Shortfall::Behind);
    let listed = record.listed.get(&node).map(|listed| listed.reach);
    (listed != Some(reach)).then_some(Edit::Report { node, log_end_info })
}

/// How long after it could first stand this node does, if it does at all.
fn election_delay(
    prospects: &Prospects,
    record: &PartitionState,
    context: &StepContext,
) -> Option<Duration> {
    let me = context.me.node;
    let is_live = |node| context.cluster.peer(node).is_live();
    // Unregistered, it would be deposed at once.
    if !is_live(me) || context.cluster.peer(me).incarnation != Some(context.me.incarnation) {
        return None;
    }
    let claim = Claim::of(record, me)?;
    let successor = record.successor.map(|successor| successor.node);
    if successor == Some(me) {
        return Some(Duration::ZERO);
    }
    if !context.settings.automatic_elections {
        return None;
    }
    let rivals = || {
        let live = record.replicas.iter().filter(|&&node| is_live(node));
        let running = live.filter(|&&node| node == me || Some(node) != prospects.leader);
        running.filter_map(|&node| Some((node, Claim::of(record, node)?)))
    };
    let grace = match rivals().any(|(_, rival)| rival < claim) {
        false => grace(claim, record, context),
        // It loses nothing by leading, should that rival turn out to be stuck.
        true if claim == Claim::Eligible => context.settings.silence_limit(),
        true => return None,
    };
    let equals = rivals().filter(|&(_, rival)| rival == claim);
    let mut staggers = equals.take_while(|&(node, _)| node != me).count() as u32;
    if successor.is_some_and(is_live) {
        staggers += record
            .epoch
            .map_or(FIRST_HEAD_START, |_| SUCCESSOR_HEAD_START);
    }
    if prospects.hears_leader {
        staggers += CONNECTED_LEADER_GRACE;
    }
    if prospects.illness.is_some() {
        staggers += record.replicas.len() as u32;
    }
    Some(grace + context.settings.election_stagger * staggers)
}

/// How long a listed replica leaves to those that may hold more.
fn grace(claim: Claim, record: &PartitionState, context: &StepContext) -> Duration {
    let (Some(own), Claim::Vouched | Claim::Longest) = (record.listed.get(&context.me.node), claim)
    else {
        return Duration::ZERO;
    };
    let span = match claim {
        Claim::Vouched => context.settings.report_grace(),
        _ => context.settings.silence_limit(),
    };
    let spans = record
        .seats
        .keys()
        .map(|&node| match record.listed.get(&node) {
            None => span,
            Some(other) if other.unopened && claim == Claim::Longest => span,
            Some(other) if other.withheld || !other.reach.outranks(own.reach) => Duration::ZERO,
            // That one may be sitting out a grace of its own.
            Some(_) if context.cluster.peer(node).is_live() => 2 * span,
            Some(_) => span,
        });
    spans.max().unwrap_or_default()
}
