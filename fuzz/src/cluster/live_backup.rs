//! A node is backed up while its replicas lead and follow, and the backup is restored.

use std::time::Duration;

use strandline_engine::backup::Backup;
use strandline_engine::sim::SimDisk;
use strandline_engine::{Engine, Error};

use super::Checked;
use super::setup::DATA_DIRS;
use super::world::World;
use crate::campaign::{Violation, require};

const BACKUP_DIR: &str = "/backup";
/// Far longer than any fault lasts.
const WAIT_MAX: Duration = Duration::from_secs(60);

/// The history's next step waits for it, so that no fault picks one of the backup's files. The
/// requests and the faults that are under way go on.
pub fn back_up(world: &mut World, node: usize) -> Checked {
    let is_sound = world.is_sound(node);
    let Some(process) = world.hosts[node]
        .enter(world.stage.now)
        .filter(|_| is_sound)
    else {
        return Ok(());
    };
    let (engine, run) = (process.engine.clone(), process.run);
    let owed = (engine.logs().into_iter()).map(|log| (world.oracle.committed_in(&log), log));
    let owed = Vec::from_iter(owed);
    let mut ticket = engine.backup(BACKUP_DIR);
    drop(engine);
    let made = world.wait_on(node, WAIT_MAX, || ticket.try_take())?;
    let disk = world.hosts[node].disk.fork();
    require!(
        made.is_some()
            || world.hosts[node]
                .process
                .as_ref()
                .is_none_or(|it| it.run != run),
        "backup_hangs",
        "the backup of node {node} has not ended after {WAIT_MAX:?}"
    );
    // It may never have been made.
    let _ = world.hosts[node].disk.remove(BACKUP_DIR);

    let unusable =
        |error: Error| Violation::new("backup_unusable", format!("node {node}: {error}"));
    match made {
        Some(Ok(_)) => {}
        Some(Err(error)) if world.is_sound(node) => return Err(unusable(error)),
        _ => return Ok(()),
    }
    let restored = restore(world, &disk).map_err(unusable)?;
    for (end, log) in owed {
        let is_kept = (world.log(node, log.name()))
            .is_some_and(|now| now.disk_id() == log.disk_id() && now.id() == log.id());
        let copy = restored.log(log.name()).filter(|it| it.id() == log.id());
        let held = copy.map(|copy| world.oracle.committed_in(&copy));
        require!(
            !is_kept || held >= Some(end),
            "wrong_backup",
            "node {node} had {} up to {end}, and its backup has it up to {held:?}",
            log.name()
        );
    }
    for log in restored.logs() {
        world.oracle.see_backup(node, &log)?;
    }
    world.stage.case("replicas_backed_up");
    Ok(())
}

fn restore(world: &World, disk: &SimDisk) -> Result<Engine, Error> {
    disk.clear_faults();
    disk.crash_after(u64::MAX);
    disk.lose_power();
    let dirs = &DATA_DIRS[..1 + usize::from(world.setup.has_two_disks)];
    for dir in dirs {
        disk.wipe(dir).expect("an engine has opened it");
    }
    Backup::open_simulated(disk, BACKUP_DIR, 1)?.restore(dirs)?;
    Ok(world.setup.engine(None).open_simulated(disk, 2)?.0)
}
