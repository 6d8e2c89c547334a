//! State machines.

use super::*;

/// Adds up its commands. It cannot apply a record that is no number.
#[derive(Default)]
struct Sum {
    total: u64,
    due: Vec<Duration>,
}

impl StateMachine for Sum {
    fn apply(&mut self, record: &Record) -> Result<(), Box<dyn Error>> {
        self.total += text(record.clone()).trim().parse::<u64>()?;
        Ok(())
    }

    fn handle(&self, command: &[u8], context: &mut Context) -> Vec<u8> {
        if !command.is_empty() {
            context.append(command);
        }
        self.total.to_string().into()
    }

    fn next_timeout(&self) -> Option<Duration> {
        self.due.last().copied()
    }

    fn handle_timeout(&mut self, context: &mut Context) {
        self.due.pop();
        context.append("1000");
    }
}

#[test]
fn a_state_machine_follows_its_leader_and_applies_only_what_the_log_takes() {
    let (mut cluster, at) = four_nodes(LogConfig::default().max_batch_bytes(1000));
    let sums = Vec::from_iter(
        at.iter()
            .map(|log| log.state_machine(Sum::default).unwrap()),
    );
    assert!(at[0].state_machine(Sum::default).is_err());
    assert_eq!(sums[3].call("1").blocking().unwrap(), "0");
    let refusal = sums[1].call(format!("{:2000}", 9)).blocking().unwrap_err();
    assert_eq!(
        (refusal.kind(), refusal.may_be_present()),
        (ErrorKind::BatchTooLarge, false)
    );
    at[2].send("20").blocking().unwrap();
    assert_eq!(sums[0].call("300").blocking().unwrap(), "21");

    let schedule = |sum: &mut Sum, context: &mut Context| {
        sum.due = vec![context.now() + Duration::from_millis(5)]
    };
    assert_eq!(
        sums[1].run(schedule).blocking().unwrap_err().kind(),
        ErrorKind::NotLeader
    );
    sums[0].run(schedule).blocking().unwrap();
    at[0]
        .wait_for_high_watermark(Offset::new(4))
        .blocking()
        .unwrap();
    cluster.crash(1);
    assert_eq!(sums[3].call_idempotent("").blocking().unwrap(), "1321");
    assert!(sums[0].call("1").blocking().unwrap_err().is_permanent());

    at[3].send("one").blocking().unwrap();
    let failure = sums[3]
        .call_idempotent("")
        .blocking()
        .unwrap_err()
        .to_string();
    assert!(
        failure.contains("cannot apply the record at offset 4: invalid digit"),
        "{failure}"
    );
    // A machine that has failed lets go of the node's thread once it is dropped.
    drop(sums);
    for (log, offset) in at[1..].iter().zip(5..) {
        assert_eq!(log.send("more").blocking().unwrap().get(), offset);
    }
}

#[test]
fn a_command_comes_after_all_the_timeouts_that_are_due() {
    let (_cluster, log) = one_node(LogConfig::default());
    let sum = log.state_machine(Sum::default).unwrap();
    assert_eq!(sum.call("").blocking().unwrap(), "0");
    // The first step holds the machine until the second is queued.
    let (queued, is_queued) = std::sync::mpsc::channel();
    let scheduled = sum.run(move |sum, context| {
        is_queued.recv().unwrap();
        sum.due = vec![context.now(); 3];
    });
    let total = sum.run(|sum, _| sum.total);
    queued.send(()).unwrap();
    scheduled.blocking().unwrap();
    assert_eq!(total.blocking().unwrap(), 3000);
}

#[test]
fn a_state_machine_that_panics_stops_its_node_and_leaves_no_caller_waiting() {
    let (cluster, log) = one_node(LogConfig::default());
    let sum = log.state_machine(Sum::default).unwrap();
    let failure: Result<(), _> = sum
        .run(|_, _| panic!("on purpose"))
        .timeout(Duration::MAX)
        .blocking();
    assert!(failure.unwrap_err().may_be_present());
    eventually("the stop", || cluster.node(1).health().err());
    assert!(log.send("late").blocking().unwrap_err().is_permanent());
}
