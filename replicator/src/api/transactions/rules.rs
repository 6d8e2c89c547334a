//! How one transactional id goes from state to state. Nothing here does I/O.
//!
//! A transaction in epoch `e` ends with markers in `e + 1`, and the next begins in `e + 2`. So a log
//! refuses a write that comes after its marker, and a marker that comes after the next transaction's
//! first write. Neither can open or end the wrong transaction, however late it is.
//!
//! Kafka's older clients keep one epoch through many transactions. So each transaction also has a
//! number, by which a leader refuses the same two things: see [`Condition`](crate::api::condition).

use std::time::Duration;

use crate::protocol::{Incarnation, NodeId};
use crate::wire::TransactionReply::{
    Done, EndedOtherwise, Fenced, NotInTransaction, NotUnderstood, Open, TooManyPartitions,
    UnknownId, WritingMarkers,
};
use crate::wire::{
    Participants, ProducerEpoch, TransactionReply, TransactionState, TransactionStep,
};

const PARTICIPANTS_MAX: usize = 10_000;

/// The reply, and the id's new state if it has changed.
type Decision = (TransactionReply, Option<TransactionState>);

pub(super) fn decide(
    state: Option<&TransactionState>,
    step: TransactionStep,
    unix_millis: i64,
    random: u64,
) -> Decision {
    use TransactionStep::{Add, Complete, Describe, End, Init, List, Verify};
    match (state, step) {
        (_, Describe | List) => (NotUnderstood, None),
        (
            state,
            Init {
                timeout,
                owner,
                producer,
            },
        ) => init(state, timeout, owner, producer, random),
        (None, _) => (UnknownId, None),

        (Some(state), Add(producer, _) | Verify(producer, _)) if producer != state.producer => {
            (Fenced, None)
        }
        (Some(state), Add(_, named) | Verify(_, named))
            if is_open(state) && named.is_subset(&state.participants) =>
        {
            (Open(state.number), None)
        }
        (Some(_), Verify(..)) => (NotInTransaction, None),
        (Some(state), Add(..)) if state.is_writing_markers => (WritingMarkers, None),
        (Some(state), Add(_, added)) => add(state, &added, unix_millis),

        (
            Some(state),
            End {
                producer,
                commits,
                keeps_epoch,
            },
        ) => {
            let is_current = producer == state.producer;
            match state.ended {
                Some((ended, committed))
                    if ended == producer && !(is_current && is_open(state)) =>
                {
                    match committed == commits {
                        // Its successor ended it, and the next epoch is not for this one to learn.
                        _ if !is_current && state.former != Some(producer) => (Fenced, None),
                        true => (Done(state.producer), None),
                        // The coordinator ended it, and took the epoch that this client would keep.
                        false if keeps_epoch && !is_current => (Fenced, None),
                        false => (EndedOtherwise, None),
                    }
                }
                _ if !is_current => (Fenced, None),
                _ if state.is_writing_markers => (WritingMarkers, None),
                _ if keeps_epoch => changed(TransactionState {
                    producer,
                    former: state.former,
                    ..end(state, commits, random)
                }),
                _ => changed(end(state, commits, random)),
            }
        }

        (Some(state), Complete(producer, number)) => match state.ended {
            Some((ended, _))
                if (ended, state.number) == (producer, number) && state.is_writing_markers =>
            {
                changed(TransactionState {
                    participants: Participants::new(),
                    is_writing_markers: false,
                    ..state.clone()
                })
            }
            _ => (Done(state.producer), None),
        },
    }
}

fn changed(state: TransactionState) -> Decision {
    (Done(state.producer), Some(state))
}

fn init(
    state: Option<&TransactionState>,
    timeout: Duration,
    owner: Option<(NodeId, Incarnation)>,
    former: Option<ProducerEpoch>,
    random: u64,
) -> Decision {
    let fresh = TransactionState {
        producer: ProducerEpoch::fresh(random),
        timeout,
        owner,
        participants: Participants::new(),
        is_writing_markers: false,
        ended: None,
        former,
        number: 0,
        started_at: None,
    };
    let Some(state) = state else {
        return changed(fresh);
    };
    // A node begins each of its own ids once, so this is a repeat, which may be late.
    if owner.is_some() && owner == state.owner {
        return (Done(state.producer), None);
    }
    match former {
        Some(given) if given != state.producer && former != state.former => (Fenced, None),
        _ if state.is_writing_markers => (WritingMarkers, None),
        // A repeat, or the producer of a transaction that has timed out.
        Some(_) if former == state.former => (Done(state.producer), None),
        _ if is_open(state) => {
            let aborted = end(state, false, random);
            (WritingMarkers, Some(TransactionState { former, ..aborted }))
        }
        _ if state.number > i32::MAX / 2 => changed(fresh),
        _ => changed(TransactionState {
            producer: state.producer.raised(2, || random),
            number: state.number,
            ..fresh
        }),
    }
}

fn add(state: &TransactionState, added: &Participants, unix_millis: i64) -> Decision {
    let mut next = state.clone();
    next.participants.extend(added.iter().cloned());
    if next.participants.len() > PARTICIPANTS_MAX {
        return (TooManyPartitions, None);
    }
    if !is_open(state) {
        let has_new_id = (state.ended).is_some_and(|(ended, _)| ended.id != state.producer.id);
        let begun = if has_new_id { 0 } else { state.number };
        // The producer must start again, and then gets a new id.
        let Some(number) = begun.checked_add(1) else {
            return (Fenced, None);
        };
        (next.number, next.started_at) = (number, Some(unix_millis));
    }
    (Open(next.number), Some(next))
}

pub(super) fn is_open(state: &TransactionState) -> bool {
    !state.participants.is_empty() && !state.is_writing_markers
}

/// Once this state is committed, the transaction's outcome is certain.
pub(super) fn end(state: &TransactionState, commits: bool, random: u64) -> TransactionState {
    TransactionState {
        producer: state.producer.raised(2, || random),
        former: Some(state.producer),
        is_writing_markers: !state.participants.is_empty(),
        ended: Some((state.producer, commits)),
        ..state.clone()
    }
}

/// What the markers of a transaction carry that was run by `ended`, which goes on as `next`.
pub(super) fn marker_epoch(ended: ProducerEpoch, next: ProducerEpoch) -> ProducerEpoch {
    let epoch = ended.epoch.saturating_add((ended != next).into());
    ProducerEpoch { epoch, ..ended }
}

#[cfg(test)]
mod tests {
    use strandline_engine::{LogId, PartitionName};

    use super::*;

    #[derive(Default)]
    struct Id(Option<TransactionState>, u64);

    impl Id {
        fn take(&mut self, step: TransactionStep) -> TransactionReply {
            self.1 += 4;
            let (reply, state) = decide(self.0.as_ref(), step, 0, self.1);
            self.0 = state.or(self.0.take());
            reply
        }

        fn init(&mut self) -> TransactionReply {
            self.init_as(None)
        }

        fn init_as(&mut self, producer: Option<ProducerEpoch>) -> TransactionReply {
            let (timeout, owner) = (Duration::from_secs(1), None);
            self.take(TransactionStep::Init {
                timeout,
                owner,
                producer,
            })
        }

        fn add(&mut self, producer: ProducerEpoch, count: u32) -> TransactionReply {
            let partition = |index| (PartitionName::new("t", index).unwrap(), LogId::new(1));
            self.take(TransactionStep::Add(
                producer,
                (0..count).map(partition).collect(),
            ))
        }

        fn end(&mut self, producer: ProducerEpoch, commits: bool) -> TransactionReply {
            self.take(TransactionStep::End {
                producer,
                commits,
                keeps_epoch: false,
            })
        }

        fn end_in_epoch(&mut self, producer: ProducerEpoch, commits: bool) -> TransactionReply {
            self.take(TransactionStep::End {
                producer,
                commits,
                keeps_epoch: true,
            })
        }
    }

    fn done(reply: TransactionReply) -> ProducerEpoch {
        match reply {
            Done(producer) => producer,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_repeated_step_gets_the_same_reply_and_a_late_one_is_fenced() {
        let mut id = Id::default();
        let first = done(id.init());
        assert_eq!([id.add(first, 2), id.add(first, 2)], [Open(1), Open(1)]);
        let next = done(id.end(first, true));
        assert_eq!(
            (id.end(first, true), id.end(first, false)),
            (Done(next), EndedOtherwise)
        );
        assert_eq!(
            (id.add(first, 3), id.add(next, 1)),
            (Fenced, WritingMarkers)
        );

        id.take(TransactionStep::Complete(first, 1));
        assert_eq!(id.add(next, 1), Open(2));
        let last = done(id.end(next, false));
        id.take(TransactionStep::Complete(first, 1));
        assert_eq!(
            (id.end(first, true), id.add(last, 1)),
            (Fenced, WritingMarkers)
        );
    }

    #[test]
    fn a_new_producer_aborts_the_open_transaction_before_it_begins() {
        let mut id = Id::default();
        let old = done(id.init());
        id.add(old, 1);
        assert_eq!([id.init(), id.init()], [WritingMarkers, WritingMarkers]);
        assert_eq!([id.end(old, true), id.end(old, false)], [Fenced, Fenced]);
        id.take(TransactionStep::Complete(old, 1));
        let new = done(id.init());
        assert!(new.epoch > marker_epoch(old, new).epoch);
        assert_eq!(id.add(old, 1), Fenced);
    }

    #[test]
    fn a_late_repeat_of_a_nodes_own_init_fences_nothing() {
        let mut id = Id::default();
        let init = TransactionStep::Init {
            timeout: Duration::from_secs(1),
            owner: Some((NodeId::new(1), Incarnation::default())),
            producer: None,
        };
        let producer = done(id.take(init.clone()));
        id.add(producer, 1);
        assert_eq!(id.take(init.clone()), Done(producer));
        let next = done(id.end(producer, true));
        id.take(TransactionStep::Complete(producer, 1));
        id.take(init);
        assert_eq!(id.end(producer, true), Done(next));
    }

    #[test]
    fn markers_lie_between_two_transactions_even_when_the_epochs_run_out() {
        let mut id = Id::default();
        let first = done(id.init());
        let mut producer = first;
        while producer.id == first.id {
            let next = done(id.end(producer, true));
            let marker = marker_epoch(producer, next);
            assert!(producer.epoch < marker.epoch);
            assert!(marker.epoch < next.epoch || (next.id != producer.id && next.epoch == 0));
            assert_eq!(id.end(producer, true), Done(next));
            producer = next;
        }
    }

    #[test]
    fn a_transaction_over_its_limit_stays_as_it_was() {
        let mut id = Id::default();
        let producer = done(id.init());
        id.add(producer, 1);
        assert_eq!(id.add(producer, 10_001), TooManyPartitions);
        assert_eq!(id.0.unwrap().participants.len(), 1);
    }

    #[test]
    fn transactions_of_one_epoch_are_told_apart_by_their_numbers() {
        let mut id = Id::default();
        let producer = done(id.init());
        let verify = TransactionStep::Verify(producer, Participants::new());
        for (number, commits) in [(1, true), (2, true), (3, false)] {
            assert_eq!(id.take(verify.clone()), NotInTransaction);
            assert_eq!(id.add(producer, 1), Open(number));
            assert_eq!(id.take(verify.clone()), Open(number));
            assert_eq!(id.end_in_epoch(producer, commits), Done(producer));
            assert_eq!(id.end_in_epoch(producer, commits), Done(producer));
            assert_eq!(id.end_in_epoch(producer, !commits), EndedOtherwise);
            assert_eq!(id.take(verify.clone()), NotInTransaction);

            id.take(TransactionStep::Complete(producer, number - 1));
            assert_eq!(id.add(producer, 1), WritingMarkers);
            id.take(TransactionStep::Complete(producer, number));
        }
        assert_eq!(marker_epoch(producer, producer), producer);
    }

    #[test]
    fn only_the_ids_own_producer_can_ask_for_a_new_epoch() {
        let mut id = Id::default();
        let first = done(id.init());
        id.add(first, 1);
        assert_eq!(id.init_as(Some(first)), WritingMarkers);
        id.take(TransactionStep::Complete(first, 1));
        let second = done(id.init_as(Some(first)));
        assert!(second.epoch > first.epoch);
        assert_eq!(id.init_as(Some(first)), Done(second));

        id.add(second, 1);
        assert_eq!(id.init(), WritingMarkers);
        id.take(TransactionStep::Complete(second, 2));
        assert_eq!(id.init_as(Some(second)), Fenced);
        let successor = done(id.init());
        assert_eq!(id.init_as(Some(second)), Fenced);
        assert_eq!(id.add(successor, 1), Open(3));
    }

    #[test]
    fn a_producer_whose_numbers_run_out_starts_again_with_a_new_id() {
        let mut id = Id::default();
        let old = done(id.init());
        id.0.as_mut().unwrap().number = i32::MAX;
        assert_eq!(id.add(old, 1), Fenced);
        let new = done(id.init());
        assert_ne!(new.id, old.id);
        assert_eq!(id.add(new, 1), Open(1));
    }
}
