//! Requests between nodes, and calls while nodes are down.

use super::*;

#[test]
fn a_request_says_whether_its_service_may_have_seen_it() {
    let (mut cluster, _) = four_nodes(LogConfig::default());
    let (node, large) = (cluster.node(2).clone(), vec![7; 3 << 20]);
    let failure = |to, service| node.request(id(to), service, "?").blocking().unwrap_err();
    let mut service = cluster.node(1).serve("till").unwrap();
    assert!(cluster.node(1).serve("till").is_err());
    assert!(matches!(
        failure(1, "other"),
        strandline_replicator::Error::Rejected(Cause::NotServed(_))
    ));
    assert!(matches!(
        failure(9, "till"),
        strandline_replicator::Error::Rejected(Cause::Unreachable(_))
    ));
    assert!(failure(1, "").is_permanent());

    let [echoed, dropped, lost] =
        [large.clone(), Vec::new(), vec![1]].map(|body| node.request(id(1), "till", body));
    let [first, second, _held] = [(); 3].map(|()| service.recv_blocking().unwrap());
    assert_eq!(first.sender(), id(2));
    let body = first.body().clone();
    first.reply(body);
    drop(second);
    assert!(echoed.blocking().unwrap() == large);
    assert!(dropped.blocking().unwrap_err().may_be_present());
    cluster.crash(1);
    assert!(matches!(
        lost.blocking(),
        Err(strandline_replicator::Error::Unconfirmed(Cause::NoReply(_)))
    ));
    assert!(service.recv_blocking().is_none());

    let _slow = node.serve("slow").unwrap();
    let ask = |_| {
        node.request(id(2), "slow", Bytes::from_static(&[0; 1 << 20]))
            .try_take()
    };
    let refused = (0..70).filter_map(ask).map(|it| it.unwrap_err().kind());
    assert_eq!(Vec::from_iter(refused), [ErrorKind::Busy; 6]);
}

#[test]
fn a_partition_is_created_with_all_its_replicas_while_a_minority_is_down() {
    let mut cluster = LocalCluster::in_memory(3).unwrap();
    eventually("node 3 to be known", || {
        (cluster.node(1).nodes().len() == 3).then_some(())
    });
    cluster.stop(3).unwrap();
    eventually("node 3 to be gone", || {
        (cluster.node(1).nodes().len() == 2).then_some(())
    });
    let orders = cluster
        .node(1)
        .open_partition("orders", 3)
        .blocking()
        .unwrap();
    orders.send("tea").blocking().unwrap();
    cluster.restart(3).unwrap();
    orders
        .wait_until(|it| it.isr.len() == 3)
        .blocking()
        .unwrap();
}

#[test]
fn a_call_on_a_stopped_node_is_certain_to_have_no_effect() {
    let (mut cluster, log) = one_node(LogConfig::default());
    let node = cluster.node(1).clone();
    cluster.crash(1);
    for error in [
        log.send("a").blocking().unwrap_err(),
        log.append_at(Offset::ZERO, ["a"]).blocking().unwrap_err(),
        log.cursor("c").save(Offset::ZERO).blocking().unwrap_err(),
        node.append_atomically([(&log, "a")])
            .blocking()
            .unwrap_err(),
        node.open_partition("new", 1).blocking().unwrap_err(),
    ] {
        assert!(
            matches!(error, strandline_replicator::Error::Rejected(Cause::Closed)),
            "{error}"
        );
    }
}
