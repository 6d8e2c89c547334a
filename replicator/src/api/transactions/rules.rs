//! How one transactional id goes from state to state. Nothing here does I/O.
//!
//! A transaction in epoch `e` ends with markers in `e + 1`, and the next begins in `e + 2`. So a log
//! refuses a write that comes after its marker, and a marker that comes after the next transaction's
//! first write. Neither can open or end the wrong transaction, however late it is.

use crate::wire::{
    Participants, ProducerEpoch, TransactionReply, TransactionState, TransactionStep,
};

const PARTICIPANTS_MAX: usize = 10_000;

/// The reply, and the id's new state if it has changed.
pub(super) fn decide(
    state: Option<&TransactionState>,
    step: TransactionStep,
    random: u64,
) -> (TransactionReply, Option<TransactionState>) {
    use TransactionReply::{Done, EndedOtherwise, Fenced, TooManyPartitions, WritingMarkers};
    use TransactionStep::{Add, Complete, End, Init};
    let changed = |state: TransactionState| (Done(state.producer), Some(state));
    match (state, step) {
        // A node begins each of its own ids once, so this is a repeat, which may be late.
        (Some(state), Init { owner, .. }) if owner.is_some() && owner == state.owner => {
            (Done(state.producer), None)
        }
        (Some(state), Init { .. }) if state.is_writing_markers => (WritingMarkers, None),
        (Some(state), Init { .. }) if is_open(state) => {
            (WritingMarkers, Some(end(state, false, random)))
        }
        (state, Init { timeout, owner }) => changed(TransactionState {
            producer: state.map_or(ProducerEpoch::fresh(random), |it| {
                it.producer.raised(2, || random)
            }),
            timeout,
            owner,
            participants: Participants::new(),
            is_writing_markers: false,
            ended: None,
        }),
        (None, _) => (Fenced, None),

        (Some(state), Add(producer, _)) if producer != state.producer => (Fenced, None),
        (Some(state), Add(..)) if state.is_writing_markers => (WritingMarkers, None),
        (Some(state), Add(_, added)) if added.is_subset(&state.participants) => {
            (Done(state.producer), None)
        }
        (Some(state), Add(_, added)) => match &state.participants | &added {
            participants if participants.len() > PARTICIPANTS_MAX => (TooManyPartitions, None),
            participants => changed(TransactionState {
                participants,
                ..state.clone()
            }),
        },

        (Some(state), End { producer, commits }) => match state.ended {
            Some(ended) if ended == (producer, commits) => (Done(state.producer), None),
            Some((ended, _)) if ended == producer => (EndedOtherwise, None),
            _ if producer != state.producer => (Fenced, None),
            _ if state.is_writing_markers => (WritingMarkers, None),
            _ => changed(end(state, commits, random)),
        },

        (Some(state), Complete(producer)) => match state.ended {
            Some((ended, _)) if ended == producer && state.is_writing_markers => {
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

pub(super) fn is_open(state: &TransactionState) -> bool {
    !state.participants.is_empty() && !state.is_writing_markers
}

/// Once this state is committed, the transaction's outcome is certain.
pub(super) fn end(state: &TransactionState, commits: bool, random: u64) -> TransactionState {
    TransactionState {
        producer: state.producer.raised(2, || random),
        is_writing_markers: !state.participants.is_empty(),
        ended: Some((state.producer, commits)),
        ..state.clone()
    }
}

/// What the markers of `producer`'s transaction carry.
pub(super) fn marker_epoch(producer: ProducerEpoch) -> ProducerEpoch {
    let epoch = producer.epoch.saturating_add(1);
    ProducerEpoch { epoch, ..producer }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use strandline_engine::{LogId, PartitionName};

    use super::*;
    use crate::protocol::{Incarnation, NodeId};
    use TransactionReply::{Done, EndedOtherwise, Fenced, TooManyPartitions, WritingMarkers};

    #[derive(Default)]
    struct Id(Option<TransactionState>, u64);

    impl Id {
        fn take(&mut self, step: TransactionStep) -> TransactionReply {
            self.1 += 4;
            let (reply, state) = decide(self.0.as_ref(), step, self.1);
            self.0 = state.or(self.0.take());
            reply
        }

        fn init(&mut self) -> TransactionReply {
            let (timeout, owner) = (Duration::from_secs(1), None);
            self.take(TransactionStep::Init { timeout, owner })
        }

        fn add(&mut self, producer: ProducerEpoch, count: u32) -> TransactionReply {
            let partition = |index| (PartitionName::new("t", index).unwrap(), LogId::new(1));
            self.take(TransactionStep::Add(
                producer,
                (0..count).map(partition).collect(),
            ))
        }

        fn end(&mut self, producer: ProducerEpoch, commits: bool) -> TransactionReply {
            self.take(TransactionStep::End { producer, commits })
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
        assert_eq!([id.add(first, 2), id.add(first, 2)], [Done(first); 2]);
        let next = done(id.end(first, true));
        assert_eq!(
            (id.end(first, true), id.end(first, false)),
            (Done(next), EndedOtherwise)
        );
        assert_eq!(
            (id.add(first, 3), id.add(next, 1)),
            (Fenced, WritingMarkers)
        );

        id.take(TransactionStep::Complete(first));
        assert_eq!(id.add(next, 1), Done(next));
        let last = done(id.end(next, false));
        id.take(TransactionStep::Complete(first));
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
        assert_eq!([id.init(), id.init()], [WritingMarkers; 2]);
        assert_eq!(id.end(old, true), EndedOtherwise);
        id.take(TransactionStep::Complete(old));
        assert!(done(id.init()).epoch > marker_epoch(old).epoch);
        assert_eq!(id.add(old, 1), Fenced);
    }

    #[test]
    fn a_late_repeat_of_a_nodes_own_init_fences_nothing() {
        let mut id = Id::default();
        let init = TransactionStep::Init {
            timeout: Duration::from_secs(1),
            owner: Some((NodeId::new(1), Incarnation::default())),
        };
        let producer = done(id.take(init.clone()));
        id.add(producer, 1);
        assert_eq!(id.take(init.clone()), Done(producer));
        let next = done(id.end(producer, true));
        id.take(TransactionStep::Complete(producer));
        id.take(init);
        assert_eq!(id.end(producer, true), Done(next));
    }

    #[test]
    fn markers_lie_between_two_transactions_even_when_the_epochs_run_out() {
        let mut id = Id::default();
        let first = done(id.init());
        let mut producer = first;
        while producer.id == first.id {
            let (marker, next) = (marker_epoch(producer), done(id.end(producer, true)));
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
}
