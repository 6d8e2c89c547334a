//! What a replica truncates is kept aside, in case the election was a mistake.

use strandline_engine::PartitionName;
use strandline_engine::sim::Fault;

use super::Checked;
use super::world::World;
use crate::campaign::require;

impl World<'_> {
    /// Looks on the disk for the durable batches that the node dropped to match its leader.
    pub(super) fn check_kept_aside(&mut self, node: usize, name: &PartitionName) -> Checked {
        let (dropped, host) = (self.oracle.take_dropped(node, name), &self.hosts[node]);
        if dropped.is_empty() || host.disk_failures() + host.disk.fault_count(Fault::NoSpace) > 0 {
            return Ok(());
        }
        let infix = format!("/{name}/strandline.aside-");
        let mut paths = host.disk.files();
        paths.retain(|path| path.to_string_lossy().contains(&infix));
        let files = Vec::from_iter(paths.iter().flat_map(|path| host.disk.read(path)));
        for (offset, records) in dropped {
            let holds = |file: &Vec<u8>| file.windows(records.len()).any(|part| part == records);
            require!(
                files.iter().any(holds),
                "truncated_for_good",
                "node {node} has truncated offset {offset} of {name}, and kept no copy in {paths:?}"
            );
            self.stage.case("batch_kept_aside");
        }
        Ok(())
    }
}
