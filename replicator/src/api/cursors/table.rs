//! The state machine that holds every cursor of a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use strandline_engine::{NewRecord, Offset, Record, tagged};

use crate::api::internal;
use crate::api::machine::{Context, StateMachine};
use crate::api::partition::Partition;
use crate::wire::{CursorCommand, CursorKey, CursorReply, CursorValue};

const CURSORS_MAX: usize = 1_000_000;
/// How often the cursors of deleted partitions are looked for, and how many go in one batch.
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const SWEPT_AT_ONCE: usize = 10_000;

pub struct Table {
    own: Partition,
    offsets: BTreeMap<CursorKey, Offset>,
    next_sweep: Duration,
}

impl Table {
    pub fn new(own: Partition) -> Self {
        Self {
            own,
            offsets: BTreeMap::new(),
            next_sweep: Duration::ZERO,
        }
    }

    fn answer(&self, command: CursorCommand, context: &mut Context) -> CursorReply {
        let at = |key: &CursorKey| self.offsets.get(key).copied();
        let (key, offset) = match command {
            CursorCommand::Save(key, offset) => (key, offset),
            CursorCommand::SaveIf {
                key,
                expected,
                offset,
            } if at(&key) == expected => (key, Some(offset)),
            CursorCommand::Load(key) | CursorCommand::SaveIf { key, .. } => {
                return CursorReply::At(at(&key));
            }
        };
        let saved = at(&key);
        if saved != offset {
            if self.own.client.log(&key.partition, key.log_id).is_err() {
                return CursorReply::UnknownPartition;
            }
            if saved.is_none() && self.offsets.len() >= CURSORS_MAX {
                return CursorReply::TooMany;
            }
            save(&key, offset, context);
        }
        CursorReply::At(saved)
    }
}

fn save(key: &CursorKey, offset: Option<Offset>, context: &mut Context) {
    let value = offset.map(|offset| tagged::encode(&CursorValue { offset }));
    context.append(NewRecord::new(Some(&tagged::encode(key)), value.as_deref()));
}

impl StateMachine for Table {
    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn std::error::Error>> {
        let key = tagged::decode(record.key().ok_or("it has no key")?)?;
        match record.value() {
            Some(value) => self
                .offsets
                .insert(key, tagged::decode::<CursorValue>(value)?.offset),
            None => self.offsets.remove(&key),
        };
        Ok(())
    }

    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8> {
        let reply = tagged::decode(command).map(|command| self.answer(command, context));
        tagged::encode(&reply.unwrap_or(CursorReply::NotUnderstood))
    }

    fn next_timeout(&self) -> Option<Duration> {
        Some(self.next_sweep)
    }

    fn handle_timeout(&mut self, context: &mut Context) {
        if !internal::has_heard_of_all(&self.own) {
            self.next_sweep = context.now() + self.own.node.config().tick_interval();
            return;
        }
        let is_orphan =
            |key: &&CursorKey| internal::is_deleted(&self.own, &key.partition, key.log_id);
        let orphans = Vec::from_iter(self.offsets.keys().filter(is_orphan).take(SWEPT_AT_ONCE));
        if orphans.len() < SWEPT_AT_ONCE {
            self.next_sweep = context.now() + SWEEP_INTERVAL;
        }
        orphans.into_iter().for_each(|key| save(key, None, context));
    }
}
