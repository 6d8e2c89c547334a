//! `/metrics` and `/ready`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::process::Signal;

use crate::client::Client;
use crate::etcd_server::EtcdCluster;
use crate::groups::requests::{NO_MEMBER, commit};
use crate::harness::{Cluster, Process, eventually_eq, serve};
use crate::processes::{NO_FAILURE_DETECTION, Processes};
use crate::requests::text;
use crate::requests::{batch, produce, written};
use crate::scrape::{METRICS, exchange, samples};
use kafka_protocol::messages::GroupId;

#[track_caller]
fn expect(process: &Process, series: &str, value: Option<u32>) {
    let look = || (series, process.scrape().get(series).copied());
    eventually_eq(look, (series, value.map(f64::from)));
}

#[test]
fn the_figures_follow_writes_and_reads_on_every_node() {
    let cluster = Cluster::start_with(3, &NO_FAILURE_DETECTION, &METRICS);
    let process = &cluster.process;
    assert_eq!(process.get("/ready"), (200, "ready\n".into()));
    cluster.connect(1).create("t", 1, &[]);
    let mut client = cluster.leader("t", 0);
    eventually_eq(|| client.topic("t").partitions[0].isr_nodes.len(), 3);
    let leader = client.topic("t").partitions[0].leader_id.0;
    let (before, value) = (process.scrape(), "x".repeat(1000));
    (0..5).for_each(|_| _ = client.append("t", &value));
    client.read("t", 0);

    let bytes = 5 * batch(&value).len() as u32;
    let led = format!("node={leader},topic=t,partition=0");
    for node in 1..=3 {
        let replica = format!("{{node={node},topic=t,partition=0}}");
        expect(
            process,
            &format!("replica_log_end_offset{replica}"),
            Some(5),
        );
        expect(
            process,
            &format!("replica_high_watermark_offset{replica}"),
            Some(5),
        );
        let leads = node == leader;
        expect(
            process,
            &format!("partition_in_sync_replicas{replica}"),
            leads.then_some(3),
        );
        let lag = format!("follower_lag_offsets{{{led},follower={node}}}");
        expect(process, &lag, (!leads).then_some(0));
        for (name, value) in [
            ("appended_batches_total", 5),
            ("appended_bytes_total", bytes),
            ("commit_group_batches_sum", 5),
            ("replication_sent_bytes_total", u32::from(leads) * 2 * bytes),
            (
                "replication_received_bytes_total",
                u32::from(!leads) * bytes,
            ),
            ("client_connections", leads.into()),
            ("led_partitions", leads.into()),
            ("replicas", 1),
            ("peers", 2),
            ("offline_partitions", 0),
            ("damaged_replicas", 0),
        ] {
            expect(process, &format!("{name}{{node={node}}}"), Some(value));
        }
    }
    let after = process.scrape();
    for (name, least) in [
        ("client_received_bytes_total", bytes.into()),
        ("client_sent_bytes_total", bytes.into()),
        ("sync_duration_seconds_count", 1.0),
        ("sync_duration_seconds_sum", 1e-9),
        ("commit_group_batches_count", 1.0),
    ] {
        let series = format!("{name}{{node={leader}}}");
        assert!(after[&series] - before[&series] >= least, "{series}");
    }

    let brief = samples(&process.get("/metrics?partitions=false").1);
    let of_nodes = after.keys().filter(|series| !series.contains("partition="));
    assert!(brief.keys().eq(of_nodes));
    for (series, value) in [
        ("requests_total{node=N,api=Produce}", 5),
        (
            "request_duration_seconds_bucket{node=N,api=Produce,le=+Inf}",
            5,
        ),
        ("commit_duration_seconds_count{node=N}", 5),
        ("topic_received_bytes_total{node=N,topic=t}", bytes),
        ("topic_sent_bytes_total{node=N,topic=t}", bytes),
        ("topic_size_bytes{node=N,topic=t}", bytes),
        ("metadata_store_up{node=N}", 1),
    ] {
        expect(
            process,
            &series.replace('N', &leader.to_string()),
            Some(value),
        );
    }
    let disk = |name| after[&format!("disk_{name}_bytes{{node=1,disk=0}}")];
    assert!(0.0 < disk("free") && disk("free") < disk("size"));
}

#[test]
fn a_groups_lag_is_shown_by_its_coordinator_whoever_leads_and_its_name_stays_text() {
    let cluster = Cluster::start_with(
        2,
        &[
            &NO_FAILURE_DETECTION[..],
            &["offsets.topic.num.partitions=1"],
        ]
        .concat(),
        &METRICS,
    );
    cluster.connect(1).create("t", 2, &[]);
    for index in [0, 1] {
        let mut leader = cluster.leader("t", index);
        (0..3).for_each(|_| {
            eventually_eq(
                || written(leader.call(8, &produce("t", index as i32, -1, batch("x")))).error_code,
                0,
            )
        });
    }
    let mut request = commit(NO_MEMBER, 1).with_group_id(GroupId(text("a\"}\n")));
    let second = request.topics[0].partitions[0]
        .clone()
        .with_partition_index(1)
        .with_committed_offset(2);
    request.topics[0].partitions.push(second);
    let mut coordinator = cluster.connect(1).coordinator();
    eventually_eq(
        || coordinator.call(2, &request).topics[0].partitions[1].error_code,
        0,
    );
    let lags = || {
        let page = cluster.process.get("/metrics").1;
        let lines = page
            .lines()
            .filter(|line| line.starts_with("strandline_group_"));
        Vec::from_iter(lines.map(|line| {
            line.split_once(r#"group="a\"}\n",topic="t""#)
                .unwrap()
                .1
                .to_owned()
        }))
    };
    eventually_eq(
        lags,
        ["} 3", r#",partition="0"} 2"#, r#",partition="1"} 1"#]
            .map(String::from)
            .into(),
    );
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_the_page_and_the_alerts_name_only_metrics_that_it_has() {
    let cluster = Cluster::start_with(1, &[""; 0], &METRICS);
    cluster.connect(1).create("t", 1, &[]);
    cluster.leader("t", 0).append("t", "x");
    let (page, file) = (
        cluster.process.get("/metrics").1,
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&file, &page).unwrap();
    let checked = std::process::Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(file.reopen().unwrap())
        .output()
        .unwrap();
    assert!(checked.status.success(), "{checked:?}");
    let alerts =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/alerts.yml")).unwrap();
    for name in regex::Regex::new(r"strandline_\w+")
        .unwrap()
        .find_iter(&alerts)
    {
        let family = name.as_str().trim_end_matches("_bucket");
        assert!(page.contains(&format!("# TYPE {family} ")), "{family}");
    }
}

#[test]
fn the_scrub_shows_its_progress_and_what_it_finds() {
    let settings = [
        "scrub.delay.ms=0",
        "scrub.rest.ms=10",
        "log.segment.bytes=100",
    ];
    let mut cluster = Cluster::start_with(1, &settings, &METRICS);
    let idle = [&settings[..], &["scrub.bytes.per.second=0"]].concat();
    let idle = Cluster::start_with(1, &idle, &METRICS);
    cluster.connect(1).create("t", 1, &[]);
    let mut client = cluster.leader("t", 0);
    (0..3).for_each(|_| _ = client.append("t", "sound"));
    assert!(cluster.process.stop(Signal::TERM).success());
    cluster.start_again();
    let process = &cluster.process;
    eventually_eq(
        || process.scrape()["scrub_passes_total{node=1}"] > 0.0,
        true,
    );
    assert!(process.scrape()["scrub_read_bytes_total{node=1}"] > 0.0);
    assert_eq!(idle.process.scrape()["scrub_passes_total{node=1}"], 0.0);
    expect(process, "damaged_replicas{node=1}", Some(0));

    let segment = cluster.dir.path().join(format!("node-1/t-0/{:020}.log", 0));
    let segment = File::options().write(true).open(segment).unwrap();
    segment.write_all_at(b"rot", 66).unwrap();
    segment.sync_all().unwrap();
    expect(process, "damaged_replicas{node=1}", Some(1));
    expect(
        process,
        "replica_damaged{node=1,topic=t,partition=0}",
        Some(1),
    );
}

#[test]
fn odd_requests_and_idle_connections_do_not_keep_a_probe_out() {
    let cluster = Cluster::start_with(1, &[""; 0], &METRICS);
    let address = cluster.process.metrics_address();
    let long = format!(
        "GET /ready HTTP/1.1\r\nCookie: {}\r\n\r\n",
        "x".repeat(9000)
    );
    for (request, status, end) in [
        ("HEAD /ready HTTP/1.0\r\n\r\n", 200, "\r\n\r\n"),
        ("GET /metrics?x HTTP/1.1\r\n\r\n", 400, "partitions=false\n"),
        ("\0\0\0\x0a", 400, "\n"),
        ("GET / HTTP/1.1\r\n\r\n", 404, "/ready\n"),
        ("POST /ready HTTP/1.1\r\n\r\nbody", 405, "GET\n"),
        (&long, 431, "too large\n"),
    ] {
        let response = exchange(&mut Client::connect(address), request);
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status} ")),
            "{response}"
        );
        assert!(response.ends_with(end), "{response}");
    }
    let mut idle = [(); 64].map(|()| Client::connect(address));
    assert_eq!(cluster.process.get("/ready").0, 200);
    idle[0].expect_hangup();
    assert!(exchange(&mut idle[63], "GET /ready HTTP/1.1\r\n\r\n").ends_with("ready\n"));
}

#[test]
fn the_manual_lists_the_metrics() {
    let cluster = Cluster::start_with(1, &[""; 0], &METRICS);
    let page = cluster.process.get("/metrics").1;
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/metrics.md");
    let manual = fs::read_to_string(manual).unwrap();
    let rows = page.lines().filter_map(|line| {
        let (name, help) = line.strip_prefix("# HELP strandline_")?.split_once(' ')?;
        Some(format!("| `{name}` | {help} |\n"))
    });
    let table = format!("--- |\n{}\n", String::from_iter(rows));
    assert!(
        manual.contains(&table),
        "docs/reference/metrics.md needs:\n{table}"
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_node_is_not_ready_while_it_starts_or_stops() {
    let (etcd, dir) = (EtcdCluster::start(1), tempfile::tempdir().unwrap());
    let mut command = serve(dir.path(), &NO_FAILURE_DETECTION);
    command.args(["--node-id", "1", "--etcd", &etcd.endpoints()]);
    command.args(["--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0"]);
    // A node can neither join nor leave while its store is silent.
    etcd.freeze(0);
    let mut process = Process::spawn(command.args(METRICS));
    assert_eq!(process.get("/ready"), (503, "starting\n".into()));
    assert_eq!(process.scrape()["ready"], 0.0);
    etcd.thaw(0);
    eventually_eq(|| process.get("/ready").0, 200);
    assert_eq!(process.scrape()["ready"], 1.0);

    etcd.freeze(0);
    process.signal(Signal::TERM);
    process.wait_for_line("stopping");
    assert_eq!(process.get("/ready"), (503, "stopping\n".into()));
    assert_eq!(process.scrape()["ready"], 0.0);
    etcd.thaw(0);
    assert!(process.wait().success());
}

#[test]
#[ignore = "needs etcd"]
fn the_figures_show_a_follower_that_lags_leaves_and_returns() {
    let mut cluster = Processes::start(&NO_FAILURE_DETECTION);
    let mut client = cluster.connect(1);
    client.append("t", "everywhere");
    let lag = "follower_lag_offsets{node=1,topic=t,partition=0,follower=3}";
    cluster.node(3).freeze();
    for _ in 0..2 {
        assert_eq!(
            written(client.call(8, &produce("t", 0, 1, batch("x")))).error_code,
            0
        );
    }
    let leader = cluster.node(1);
    expect(leader, lag, Some(2));
    expect(leader, "max_follower_lag_offsets{node=1}", Some(2));
    expect(
        leader,
        "replica_log_end_offset{node=1,topic=t,partition=0}",
        Some(3),
    );
    expect(
        leader,
        "replica_high_watermark_offset{node=1,topic=t,partition=0}",
        Some(1),
    );

    let before = leader.scrape();
    cluster.node(3).signal(Signal::CONT);
    assert!(cluster.nodes[2].stop(Signal::TERM).success());
    expect(
        cluster.node(1),
        "under_replicated_partitions{node=1}",
        Some(1),
    );
    expect(cluster.node(1), lag, None);
    cluster.start_again(3);
    expect(
        cluster.node(1),
        "under_replicated_partitions{node=1}",
        Some(0),
    );
    for series in ["isr_shrinks_total{node=1}", "isr_expansions_total{node=1}"] {
        expect(cluster.node(1), series, Some(before[series] as u32 + 1));
    }
}

#[test]
fn a_partition_whose_only_copy_is_away_is_offline() {
    let mut cluster = Cluster::start(2, &["default.replication.factor=1"]);
    cluster.connect(1).create("t", 2, &[]);
    (0..2).for_each(|partition| _ = cluster.leader("t", partition));
    assert!(cluster.process.stop(Signal::TERM).success());
    let mut command = serve(cluster.dir.path(), &[""; 0]);
    let process = Process::start(command.args(["--listen", "127.0.0.1:0"]).args(METRICS));
    expect(&process, "led_partitions{node=1}", Some(1));
    expect(&process, "offline_partitions{node=1}", Some(1));
    expect(&process, "partitions{node=1}", Some(2));
}
