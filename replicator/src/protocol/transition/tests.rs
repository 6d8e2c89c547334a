use proptest::prelude::*;
use strandline_engine::{DiskId, Offset};

use super::*;
use crate::protocol::Incarnation;

const A: NodeId = NodeId::new(1);
const B: NodeId = NodeId::new(2);
const C: NodeId = NodeId::new(3);
const D: NodeId = NodeId::new(4);

fn run(node: NodeId) -> Leadership {
    Leadership {
        node,
        incarnation: Incarnation::new(1),
    }
}

fn seat(token: u64) -> Seat {
    Seat {
        token: Token::new(token),
        disk: DiskId::new(0),
    }
}

fn create(replicas: &[NodeId], min_isr: Option<u32>) -> Edit {
    let (log_id, config) = (LogId::new(7), LogConfig::default());
    Edit::Create {
        log_id,
        config,
        replicas: replicas.to_vec(),
        min_isr,
        unclean_elections: false,
    }
}

fn shrink(by: NodeId, remove: &[NodeId]) -> Edit {
    Edit::SetIsr {
        by: run(by),
        add: Vec::new(),
        remove: remove.to_vec(),
    }
}

fn expand(by: NodeId, node: NodeId, token: u64) -> Edit {
    Edit::SetIsr {
        by: run(by),
        add: vec![(node, Token::new(token))],
        remove: Vec::new(),
    }
}

fn elect(node: NodeId) -> Edit {
    Edit::Elect {
        candidate: run(node),
        has_caught_up: true,
    }
}

fn log_end_info(end: u64, shortfall: Shortfall) -> LogEndInfo {
    let (epoch, end) = (Some(Epoch::new(0)), Offset::new(end));
    LogEndInfo {
        reach: Reach { epoch, end },
        shortfall,
        withheld: false,
        unopened: false,
        page_cache: false,
        former_disk: None,
    }
}

/// The node takes token 1.
fn mark_unclean(node: NodeId, log_end_info: LogEndInfo) -> Edit {
    let seat = seat(1);
    Edit::MarkUnclean {
        node,
        seat,
        log_end_info,
    }
}

fn lose(node: NodeId, end: u64, torn: bool) -> Edit {
    let shortfall = if torn {
        Shortfall::Torn
    } else {
        Shortfall::Lost
    };
    mark_unclean(node, log_end_info(end, shortfall))
}

fn lose_page_cache(node: NodeId, end: u64) -> Edit {
    let lost = log_end_info(end, Shortfall::Lost);
    mark_unclean(
        node,
        LogEndInfo {
            page_cache: true,
            ..lost
        },
    )
}

impl PartitionState {
    /// A leads epoch 0, everyone is in sync with token 0, and min ISR is a majority.
    fn healthy(replicas: &[NodeId]) -> Self {
        let created = transition(None, &create(replicas, None)).unwrap().unwrap();
        let seats = replicas.iter().map(|&node| Edit::TakeSeat {
            node,
            seat: seat(0),
        });
        created.after(seats).after([elect(A)])
    }

    fn after(&self, edits: impl IntoIterator<Item = Edit>) -> Self {
        let apply = |record, edit| transition(Some(&record), &edit).unwrap().unwrap();
        edits.into_iter().fold(self.clone(), apply)
    }

    fn refusal(&self, edit: Edit) -> Refusal {
        transition(Some(self), &edit).unwrap_err()
    }

    /// The ISR, the ELR and the list.
    fn sets(&self) -> [Vec<NodeId>; 3] {
        let listed = self.listed.keys().copied().collect();
        [
            self.isr.iter().copied().collect(),
            self.elr.iter().copied().collect(),
            listed,
        ]
    }
}

#[test]
fn creation_checks_its_input() {
    for edit in [
        create(&[], None),
        create(&[A, A], None),
        create(&[A], Some(0)),
    ] {
        assert!(
            matches!(transition(None, &edit), Err(Refusal::Invalid(_))),
            "{edit:?}"
        );
    }
    assert_eq!(
        PartitionState::healthy(&[A]).refusal(create(&[B], None)),
        Refusal::Exists
    );
    assert_eq!(transition(None, &Edit::Delete), Err(Refusal::Missing));
}

#[test]
fn min_isr_is_a_majority_and_never_more_than_the_replicas() {
    assert_eq!(PartitionState::healthy(&[A, B, C]).min_isr(), 2);
    assert_eq!(
        PartitionState::healthy(&[A])
            .after([Edit::SetMinIsr(2)])
            .min_isr(),
        1
    );
}

#[test]
fn only_the_first_election_can_share_a_write_with_a_seat() {
    let lead = |node| Edit::TakeSeatAndLead {
        candidate: run(node),
        seat: seat(0),
    };
    let created = transition(None, &create(&[A, B], None)).unwrap().unwrap();
    let seated = created.after([Edit::TakeSeat {
        node: A,
        seat: seat(0),
    }]);
    assert_eq!(created.after([lead(A)]), seated.after([elect(A)]));
    assert_eq!(seated.refusal(lead(A)), Refusal::Outdated);
    assert_eq!(created.after([lead(A)]).refusal(lead(B)), Refusal::Outdated);
}

#[test]
fn a_replica_needs_a_seat_to_lead_and_takes_only_one() {
    let created = transition(None, &create(&[A, B], None)).unwrap().unwrap();
    assert_eq!(created.refusal(elect(A)), Refusal::NotEligible(A));
    let seated = created.after([Edit::TakeSeat {
        node: A,
        seat: seat(0),
    }]);
    assert_eq!(
        seated.refusal(Edit::TakeSeat {
            node: A,
            seat: seat(1)
        }),
        Refusal::Outdated
    );
}

#[test]
fn only_those_removed_below_min_isr_stay_eligible() {
    let record = PartitionState::healthy(&[A, B, C]).after([shrink(A, &[C]), shrink(A, &[B])]);
    assert_eq!(record.sets(), [vec![A], vec![B], vec![]]);
    assert!(!record.can_commit());
    assert_eq!(record.refusal(elect(C)), Refusal::NotEligible(C));
    assert_eq!(record.after([elect(B)]).sets(), [vec![B], vec![A], vec![]]);
    assert_eq!(
        record.after([expand(A, C, 0)]).sets(),
        [vec![A, C], vec![], vec![]]
    );
}

#[test]
fn lowering_min_isr_leaves_the_elr_for_the_leader_to_empty() {
    let record = PartitionState::healthy(&[A, B]).after([shrink(A, &[B]), Edit::SetMinIsr(1)]);
    assert!(record.elr.contains(&B) && !record.can_commit());
    assert!(record.after([shrink(A, &[])]).can_commit());
}

#[test]
fn only_the_leading_run_changes_the_isr_and_never_drops_itself() {
    let record = PartitionState::healthy(&[A, B, C]);
    assert_eq!(record.refusal(shrink(B, &[C])), Refusal::Outdated);
    assert!(matches!(
        record.refusal(shrink(A, &[A])),
        Refusal::Invalid(_)
    ));
    let restarted = Leadership {
        node: A,
        incarnation: Incarnation::new(2),
    };
    let record = record.after([Edit::Elect {
        candidate: restarted,
        has_caught_up: false,
    }]);
    assert_eq!((record.epoch, record.isr.len()), (Some(Epoch::new(1)), 3));
    assert_eq!(record.refusal(shrink(A, &[C])), Refusal::Outdated);
}

#[test]
fn an_addition_fails_once_the_token_has_changed() {
    let record = PartitionState::healthy(&[A, B, C]).after([shrink(A, &[B]), lose(B, 0, false)]);
    assert_eq!(record.sets(), [vec![A, C], vec![], vec![]]);
    assert_eq!(record.refusal(expand(A, B, 0)), Refusal::Outdated);
    assert!(record.after([expand(A, B, 1)]).isr.contains(&B));
}

#[test]
fn an_election_drops_a_dead_leader_but_not_one_that_resigned() {
    let record = PartitionState::healthy(&[A, B, C]);
    assert_eq!(record.after([elect(B)]).sets()[0], [B, C]);
    let resigned = record.after([Edit::Resign {
        by: run(A),
        successor: Some(B),
        leaves_isr: false,
    }]);
    assert_eq!(resigned.after([elect(B)]).sets()[0], [A, B, C]);
}

#[test]
fn enough_torn_logs_vouch_for_the_longest_of_them() {
    let one = PartitionState::healthy(&[A, B, C]).after([lose(A, 7, true)]);
    assert_eq!(
        (one.leader, one.refusal(elect(A))),
        (None, Refusal::NotEligible(A))
    );
    let two = one.after([lose(B, 5, true)]);
    assert_eq!(two.refusal(elect(B)), Refusal::NotEligible(B));
    let elected = two.after([elect(A)]);
    assert_eq!(
        (elected.sets(), elected.unclean_epoch),
        ([vec![A], vec![C], vec![B]], None)
    );
}

#[test]
fn with_fsync_worse_losses_elect_nobody_unasked() {
    let two = PartitionState::healthy(&[A, B, C]).after([lose(A, 7, false), lose(B, 5, false)]);
    let softened = two.after([lose(A, 7, true), lose(B, 5, true)]);
    assert_eq!(softened.refusal(elect(A)), Refusal::NotEligible(A));
    let all = two.after([lose(C, 6, false)]);
    assert_eq!(all.refusal(elect(A)), Refusal::NotEligible(A));
    let allowed = all.after([Edit::SetUncleanElections(true), elect(A)]);
    assert_eq!(allowed.unclean_epoch, Some(Epoch::new(1)));
}

#[test]
fn lost_page_caches_wait_for_every_replica_on_its_own_disk() {
    let shrunk = PartitionState::healthy(&[A, B, C]).after([shrink(A, &[C])]);
    let two = shrunk.after([lose_page_cache(A, 7), lose_page_cache(B, 5)]);
    assert_eq!(two.refusal(elect(A)), Refusal::NotEligible(A));

    let log_end_info = LogEndInfo {
        page_cache: true,
        ..log_end_info(6, Shortfall::Behind)
    };
    let all = two.after([Edit::Report {
        node: C,
        log_end_info,
    }]);
    assert_eq!(all.refusal(elect(C)), Refusal::NotEligible(C));
    assert_eq!(all.after([elect(A)]).unclean_epoch, Some(Epoch::new(1)));

    let seat = Seat {
        disk: DiskId::new(9),
        ..seat(1)
    };
    let replaced = two.after([Edit::MarkUnclean {
        node: C,
        seat,
        log_end_info,
    }]);
    assert_eq!(replaced.refusal(elect(A)), Refusal::NotEligible(A));
}

#[test]
fn an_empty_log_does_not_displace_a_withheld_one() {
    let empty = |node, withheld| {
        let lost = log_end_info(0, Shortfall::Lost);
        mark_unclean(
            node,
            LogEndInfo {
                withheld,
                page_cache: true,
                ..lost
            },
        )
    };
    let record = PartitionState::healthy(&[A, B]).after([empty(A, true), empty(B, false)]);
    for node in [A, B] {
        assert_eq!(record.refusal(elect(node)), Refusal::NotEligible(node));
    }
}

#[test]
fn a_disk_is_electable_again_only_if_nothing_was_committed_without_it() {
    let swapped = PartitionState::healthy(&[A, B, C]).after([Edit::MarkUnclean {
        node: B,
        seat: Seat {
            disk: DiskId::new(9),
            ..seat(1)
        },
        log_end_info: log_end_info(0, Shortfall::Lost),
    }]);
    let back = Edit::Reinstate {
        node: B,
        seat: seat(2),
    };
    assert_eq!(
        swapped.after([back.clone()]).sets(),
        [vec![A, C], vec![B], vec![]]
    );
    assert!(!swapped.can_commit());
    assert_eq!(
        swapped.after([shrink(A, &[])]).refusal(back),
        Refusal::Outdated
    );
}

#[test]
fn a_restarted_leader_commits_nothing_and_forgets_nobody_until_it_is_confirmed() {
    let elected = PartitionState::healthy(&[A, B, C]).after([Edit::Elect {
        candidate: run(B),
        has_caught_up: false,
    }]);
    let tidied = elected.after([shrink(B, &[])]);
    assert_eq!(tidied.sets(), [vec![B, C], vec![A], vec![]]);
    assert!(!tidied.can_commit());
    let history = elected.epoch.into_iter().collect();
    assert!(
        elected
            .after([Edit::Confirm {
                by: run(B),
                history
            }])
            .can_commit()
    );
}

#[test]
fn a_forced_election_is_recorded_and_leaves_no_other_candidate() {
    let record = PartitionState::healthy(&[A, B, C]).after([shrink(A, &[C]), shrink(A, &[B])]);
    assert_eq!(record.refusal(Edit::Nominate(C)), Refusal::NotEligible(C));
    assert_eq!(
        record.refusal(Edit::Force {
            node: C,
            epoch: None
        }),
        Refusal::Outdated
    );
    let forced = record.after([
        Edit::Force {
            node: C,
            epoch: record.epoch,
        },
        elect(C),
    ]);
    assert_eq!(forced.sets(), [vec![C], vec![], vec![]]);
    assert_eq!(
        (forced.unclean_epoch, forced.successor),
        (Some(Epoch::new(1)), None)
    );

    let needless = record.after([
        Edit::Force {
            node: B,
            epoch: record.epoch,
        },
        elect(B),
    ]);
    assert_eq!(needless.unclean_epoch, None);
}

#[test]
fn a_move_removes_the_old_replica_only_after_the_new_one_has_joined() {
    let moving = PartitionState::healthy(&[A, B, C]).after([Edit::Reassign(vec![A, B, D])]);
    assert_eq!(
        (moving.sets()[0].clone(), moving.min_isr()),
        (vec![A, B, C], 2)
    );
    assert_eq!(
        moving.refusal(Edit::FinishMove { by: run(A) }),
        Refusal::Outdated
    );
    let moved = moving.after([
        Edit::TakeSeat {
            node: D,
            seat: seat(0),
        },
        expand(A, D, 0),
        Edit::FinishMove { by: run(A) },
    ]);
    assert_eq!((&moved.replicas, moved.token(C)), (&vec![A, B, D], None));
    assert_eq!(moved.retiring, BTreeMap::from([(C, moved.log_id)]));
}

#[test]
fn a_tombstone_lasts_until_every_log_is_removed_even_under_a_new_partition() {
    let tombstone = PartitionState::healthy(&[A, B]).after([Edit::Delete, Edit::Retire(A)]);
    assert_eq!(tombstone.refusal(elect(B)), Refusal::Missing);
    assert_eq!(transition(Some(&tombstone), &Edit::Retire(B)), Ok(None));
    assert_eq!(
        tombstone.after([create(&[A, B], None)]).retiring,
        BTreeMap::from([(B, tombstone.log_id)])
    );
}

#[test]
fn a_stranded_log_is_remembered_until_its_node_has_all_its_disks() {
    let gone = [Edit::Delete, Edit::Retire(A), Edit::Strand(B)];
    let tombstone = PartitionState::healthy(&[A, B]).after(gone);
    assert!(tombstone.retiring.is_empty() && tombstone.is_stranded(B, tombstone.log_id));
    assert!(!tombstone.is_stranded(A, tombstone.log_id));
    assert_eq!(
        transition(Some(&tombstone), &Edit::ClearStranded(B)),
        Ok(None)
    );

    // As after a reassignment away from the node and back.
    let mut given_again = PartitionState::healthy(&[A, B]);
    given_again.stranded.insert((B, given_again.log_id));
    assert!(!given_again.is_stranded(B, given_again.log_id));
}

#[test]
fn an_election_that_shrinks_the_isr_is_the_two_edits_in_one() {
    let before = || {
        PartitionState::healthy(&[A, B, C]).after([Edit::Resign {
            by: run(A),
            successor: Some(B),
            leaves_isr: false,
        }])
    };
    let both = |remove| Edit::ElectAndShrink {
        candidate: run(B),
        remove,
    };
    assert_eq!(
        before().after([both(vec![A])]),
        before().after([elect(B), shrink(B, &[A])])
    );
    assert!(matches!(
        before().refusal(both(vec![B])),
        Refusal::Invalid(_)
    ));
}

fn any_edit() -> impl Strategy<Value = Edit> {
    let node = || (1..=4u32).prop_map(NodeId::new);
    prop_oneof![
        node().prop_map(elect),
        node().prop_map(Edit::Nominate),
        node().prop_map(Edit::Retire),
        node().prop_map(Edit::Strand),
        node().prop_map(Edit::ClearStranded),
        node().prop_map(|node| Edit::TakeSeat {
            node,
            seat: seat(0)
        }),
        node().prop_map(|node| Edit::TakeSeatAndLead {
            candidate: run(node),
            seat: seat(0)
        }),
        node().prop_map(|by| Edit::FinishMove { by: run(by) }),
        (1..4u32).prop_map(Edit::SetMinIsr),
        prop::collection::vec(node(), 0..4).prop_map(Edit::Reassign),
        (node(), node()).prop_map(|(by, node)| shrink(by, &[node])),
        (node(), node(), 0..2u64).prop_map(|(by, node, token)| expand(by, node, token)),
        (node(), 0..3u64, any::<bool>()).prop_map(|(node, end, torn)| lose(node, end, torn)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_edit_makes_an_outsider_electable_except_the_leaders(
        edits in prop::collection::vec(any_edit(), 0..200),
    ) {
        let mut record = PartitionState::healthy(&[A, B, C]);
        for edit in edits {
            let Ok(Some(next)) = transition(Some(&record), &edit) else { continue };
            prop_assert_eq!(next.epoch > record.epoch, matches!(edit, Edit::Elect { .. }));
            for node in [A, B, C, D].into_iter().filter(|&node| next.is_complete(node)) {
                let admitted = match &edit {
                    Edit::SetIsr { add, .. } => add.iter().any(|&(added, _)| added == node),
                    Edit::Elect { candidate, .. } => candidate.node == node && record.listed.contains_key(&node),
                    _ => false,
                };
                prop_assert!(record.is_complete(node) || admitted, "{node} after {edit:?}");
            }
            record = next;
        }
    }
}
