//! Classic consumer groups, and their offsets in the compacted topic `__consumer_offsets`.
//!
//! A group belongs to one partition of that topic, and the partition's leader coordinates it.
//! `group` and `shard` decide, with no I/O; `seat` drives them; `api` speaks Kafka's messages.

mod api;
mod group;
mod log;
mod record;
mod seat;
mod shard;
mod waiter;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use kafka_protocol::ResponseError;
use strandline_engine::PartitionName;
use strandline_replicator::Replicator;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use self::seat::{Seat, Surroundings};
use self::shard::{Memory, Now, Shard};
use self::waiter::Outcome;
use crate::lane::Lane;
use crate::settings::Settings;
use crate::supervisor::Supervisor;
use crate::topics::{OFFSETS_TOPIC, Topics};

/// Every record of a group repeats its id.
const GROUP_ID_BYTES_MAX: usize = 1024;
/// Between two looks for the topic, which any node may create.
const POLL: Duration = Duration::from_millis(500);

/// One node's part in coordinating groups. Dropping it ends its tasks.
pub struct Coordinator {
    node: Arc<Surroundings>,
    runtime: Handle,
    supervisor: Supervisor,
    /// One for each partition, once the topic exists. It is never resized or deleted.
    seats: OnceLock<(Vec<Arc<Seat>>, JoinSet<()>)>,
}

impl Coordinator {
    /// Must be called inside a runtime.
    pub fn start(
        replicator: Replicator,
        topics: Arc<Topics>,
        settings: Arc<Settings>,
        supervisor: Supervisor,
    ) -> Arc<Self> {
        let coordinator = Arc::new(Self {
            node: Arc::new(Surroundings {
                replicator,
                topics,
                memory: Memory::new(settings.group_memory_max_bytes),
                settings,
                loads: Lane::new(2),
            }),
            runtime: Handle::current(),
            supervisor,
            seats: OnceLock::new(),
        });
        // Sessions must end and offsets expire even where no request ever comes.
        let weak = Arc::downgrade(&coordinator);
        tokio::spawn(
            coordinator
                .supervisor
                .task("group-coordinator", async move {
                    while Weak::upgrade(&weak)
                        .map(|this| this.seats().len())
                        .is_some()
                    {
                        tokio::time::sleep(POLL).await;
                    }
                }),
        );
        coordinator
    }

    fn seats(&self) -> &[Arc<Seat>] {
        let seats = self.seats.get().or_else(|| {
            let count = self.node.topics.get(OFFSETS_TOPIC)?.partition_count();
            Some(self.seats.get_or_init(|| self.take_seats(count)))
        });
        seats.map_or(&[], |(seats, _)| seats)
    }

    fn take_seats(&self, count: usize) -> (Vec<Arc<Seat>>, JoinSet<()>) {
        let names = (0..).map_while(|index| PartitionName::new(OFFSETS_TOPIC, index).ok());
        let seats = names.map(|name| Arc::new(Seat::new(name, self.node.clone())));
        let seats: Vec<_> = seats.take(count).collect();
        let mut tasks = JoinSet::new();
        for seat in &seats {
            let task = self
                .supervisor
                .task("group-coordinator", seat.clone().run());
            tasks.spawn_on(task, &self.runtime);
        }
        (seats, tasks)
    }

    fn seat(&self, group_id: &str) -> Outcome<&Seat> {
        if group_id.len() > GROUP_ID_BYTES_MAX {
            return Err(ResponseError::InvalidGroupId);
        }
        let seats = self.seats();
        let index = hash(group_id).checked_rem(seats.len());
        Ok(&seats[index.ok_or(ResponseError::NotCoordinator)?])
    }

    fn serve<T>(
        &self,
        group_id: &str,
        step: impl FnOnce(&mut Shard, Now) -> Outcome<T>,
    ) -> Outcome<T> {
        self.seat(group_id)?.serve(step)
    }
}

/// Java's hash of a string, so that a group has the partition that a Kafka operator expects.
fn hash(group_id: &str) -> usize {
    let units = group_id.encode_utf16().map(i32::from);
    let hash = units.fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit));
    hash.checked_abs().unwrap_or(0) as usize
}
