//! `--bootstrap-server`, against a Strandline broker in the test's own process.

use std::net::{TcpListener, TcpStream};
use std::thread;

use clap::Parser;
use rustix::process::{Signal, getpid, kill_process};
use strandline::Serve;
use tempfile::TempDir;

use super::{assert_refused, command, interrupt, json_of, names_in, values_in, wait_until};

#[derive(Parser)]
struct Broker {
    #[command(flatten)]
    serve: Serve,
}

fn free_address() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().to_string()
}

#[test]
fn a_broker_is_loaded_on_a_topic_of_the_runs_own() {
    let (dir, address) = (TempDir::new().unwrap(), free_address());
    let data = dir.path().join("data");
    let args = [
        "serve",
        "--data-dir",
        data.to_str().unwrap(),
        "--listen",
        &address,
    ];
    let Broker { serve } = Broker::parse_from(args);
    let broker = thread::spawn(|| serve.run());
    wait_until(|| TcpStream::connect(&address).is_ok());
    let server = format!("--bootstrap-server {address}");
    let run = |args: &str| {
        command(dir.path(), &format!("{server} {args}"))
            .output()
            .unwrap()
    };
    let topics = || {
        let mut names = names_in(&data.join("node-1"));
        names.retain(|name| name.starts_with("strandline-bench-"));
        names.len()
    };

    std::fs::write(dir.path().join("in"), "one\ntwo\n").unwrap();
    assert_eq!(
        json_of(&run("--input in --topic kept --json"))["setup"]["replicas"],
        1
    );
    assert_refused(
        &run("--input in --topic kept"),
        1,
        "cannot create the topic kept",
    );
    assert_refused(&run("--replicas 2"), 1, "2 replicas need as many brokers");
    for mode in [
        "--acks 0 --rate 2000",
        "--partitions 3",
        "--record-bytes 2000000 --in-flight 1",
    ] {
        let json = json_of(&run(&format!("{mode} --seconds 0.1 --readers 1 --json")));
        assert!(
            json["records"].as_u64() > Some(0) && json["verified"] == true,
            "{json}"
        );
        assert_eq!(json["readers"]["records"], json["records"]);
        assert!(json["io_backend"].is_null() && json["host"]["device"].is_null());
    }
    assert_refused(
        &run("--partitions 1,2 --topic two"),
        2,
        "the topic of one run",
    );
    let args = "--retention-bytes 64k --backlog 1M --partitions 2 --rate 5k --seconds 0.1 --json";
    let json = json_of(&run(args));
    assert!(json["catch_up"]["records"].as_u64() >= Some(1024), "{json}");
    let verified = json["verified_records"].as_u64().unwrap();
    assert!((2..=128).contains(&verified), "{json}");
    wait_until(|| topics() == 0);
    interrupt(dir.path(), &server);
    wait_until(|| topics() == 0);

    // A broker stops on a signal, which it has caught for this whole process.
    kill_process(getpid(), Signal::TERM).unwrap();
    broker.join().unwrap().unwrap();
    assert_eq!(values_in(&data.join("node-1")), [b"one", b"two"]);
}

#[test]
fn flags_that_mean_nothing_to_a_broker_are_refused_by_name() {
    let dir = TempDir::new().unwrap();
    // Ours, so that even a run that is wrongly let through reaches nobody else.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for (rest, complaint) in [
        (" --dir logs", "cannot be used with '--dir"),
        (" --durability fsync", "cannot be used with '--durability"),
        (" --io plain", "cannot be used with '--io"),
        (" --no-probe", "cannot be used with '--no-probe"),
        (" --topic a/b", "--topic"),
        (",9092", r#""9092" is not HOST:PORT"#),
    ] {
        let args = format!("--bootstrap-server {address}{rest}");
        assert_refused(&command(dir.path(), &args).output().unwrap(), 2, complaint);
    }
}
