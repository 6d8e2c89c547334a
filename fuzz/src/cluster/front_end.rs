//! Histories in which a front-end's code takes the place of the simulation's own clients.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use fastrand::Rng;

use super::setup::Setup;
use super::step::{Action, Operation, Step, Target};
use super::world::World;
use super::{BEYOND_PROMISES, Checked, conclude, plan};
use crate::campaign::{Trace, Violation, below};
use crate::kit::{Application, Guest};

const GLANCE: Duration = Duration::from_millis(50);
/// Time for the nodes to start, so that the first steps find partitions to aim at.
const HEAD_START: Duration = Duration::from_millis(300);
/// Several times what any call of the library waits.
const WAIT_MAX: Duration = Duration::from_secs(150);

/// A history of the usual kind. Its writes and reads become requests, and it leaves out whatever an
/// operator can do that gives records up.
pub(crate) fn plan_for_front_end(nodes: usize, seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed ^ 0x4b49_5421).fork();
    let adapt = |mut step: Step| {
        match &step.action {
            Action::Write { .. }
            | Action::Produce { .. }
            | Action::EndTransaction { .. }
            | Action::Read
            | Action::Poll
            | Action::SearchByTime => {
                step.action = Action::Request(rng.u64(..));
                if rng.bool() {
                    step.target = Target::Node(below(&mut rng, nodes));
                }
            }
            Action::Operate(Operation::Reassign(replicas)) if replicas.len() >= nodes.min(3) => {}
            Action::Operate(Operation::MoveLeadership(_))
            | Action::Inflict(..)
            | Action::CallOperator => {}
            _ => return None,
        }
        Some(step)
    };
    let steps = plan::plan(&Setup::for_front_end(nodes, seed), seed);
    steps.into_iter().filter_map(adapt).collect()
}

pub(crate) fn play_front_end(
    application: Application,
    seed: u64,
    steps: &[Step],
    trace: &mut Trace,
) -> Checked {
    let mut world = World::new(Setup::for_front_end(application.nodes(), seed), seed, trace);
    world.names.clear();
    world.oracle.take_any_batch();
    world.application = Some(application);
    let played = (|| {
        world.run_for(HEAD_START)?;
        world.play(steps)?;
        world.heal()?;
        wait_for_guests(&mut world)?;
        if let Some(growth) = world.growth {
            growth
                .check(&mut world)
                .map_err(|failure| excuse(&world).unwrap_or(failure))?;
        }
        for node in 0..world.hosts.len() {
            world.stage.tell(|| format!("> node {node}: the check"));
            guest_of(&mut world, node)
                .into_iter()
                .for_each(|guest| guest.check());
            world.follow_up(node)?;
            wait_for_guests(&mut world)?;
        }
        Ok(())
    })();
    conclude(world, played)
}

fn guest_of<'a>(world: &'a mut World, node: usize) -> Option<&'a mut Guest> {
    world.hosts[node].process.as_mut()?.guest.as_mut()
}

/// Until the cluster is at rest, and nothing that was asked of the front-end is under way.
fn wait_for_guests(world: &mut World) -> Checked {
    let deadline = world.stage.now + WAIT_MAX;
    loop {
        world.converge()?;
        let mut nodes = 0..world.hosts.len();
        let Some(node) = nodes.find(|&node| !guest_of(world, node).is_some_and(|it| it.is_idle()))
        else {
            return Ok(());
        };
        if world.stage.now >= deadline {
            let detail = format!(
                "a start, request or check on node {node} has not ended {WAIT_MAX:?} after the faults"
            );
            return Err(excuse(world).unwrap_or(Violation::new("front_end_hangs", detail)));
        }
        world.run_for(GLANCE * 10)?;
    }
}

/// Several faults can add up to more than Strandline promises to survive.
fn excuse(world: &World) -> Option<Violation> {
    let detail = "more replicas have lost data than min ISR allows";
    (!world.oracle.has_kept_within_promises()).then(|| Violation::new(BEYOND_PROMISES, detail))
}

pub(super) fn request(world: &mut World, node: usize, seed: u64) -> Checked {
    guest_of(world, node)
        .into_iter()
        .for_each(|guest| guest.request(seed));
    world.follow_up(node)
}

/// Runs the front-end on a node that has started, until all its tasks wait.
pub(super) fn run(world: &mut World, node: usize) -> Checked {
    let (Some(application), Some(process)) = (&world.application, &mut world.hosts[node].process)
    else {
        return Ok(());
    };
    if !process.background.has_listed {
        return Ok(());
    }
    let (stage, replicator) = (&mut world.stage, process.node.replicator());
    let guest = (process.guest)
        .get_or_insert_with(|| Guest::new(application, replicator.clone(), stage.rng.u64(..)));
    let now = stage.now;
    let ran = panic::catch_unwind(AssertUnwindSafe(|| guest.run(now)));
    let (notes, cases) = guest.take_reports();
    if stage.trace.is_told()
        && let retries @ 1.. = guest.take_retries()
    {
        stage.tell(|| format!("node {node}: the library has retried calls to leaders: {retries}"));
    }
    for note in notes {
        stage.trace.observe(&note);
        stage.tell(|| format!("node {node}: {note}"));
    }
    cases.into_iter().for_each(|case| stage.case(case));
    match ran {
        Ok(None) => Ok(()),
        Ok(Some(failure)) => Err(excuse(world).unwrap_or(failure)),
        Err(panicked) => Err(excuse(world).unwrap_or_else(|| panic::resume_unwind(panicked))),
    }
}
