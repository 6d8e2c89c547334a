//! The test kit, on the event store of the replicator's examples.

#![allow(clippy::unwrap_used, reason = "test code")]

#[allow(dead_code, reason = "it has a `main`")]
#[path = "../../replicator/examples/event_store.rs"]
mod event_store;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use event_store::{Store, describe};
use strandline_fuzz::campaign::Options;
use strandline_fuzz::kit::{self, FrontEnd, Host, Outcome};
use strandline_replicator::LocalCluster;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// With `IS_HASTY`, the store takes an append whose outcome is unknown for one that has succeeded.
#[derive(Default)]
struct Shop<const IS_HASTY: bool> {
    /// The data that each version of each stream was acknowledged for.
    acknowledged: RefCell<BTreeMap<(u64, u64), String>>,
}

impl<const IS_HASTY: bool> Shop<IS_HASTY> {
    async fn append(&self, store: &Store, stream: u64, data: String, host: &Host) -> Outcome {
        let mut version = 0;
        loop {
            let command = format!("APPEND cart-{stream} {version} {data}");
            let reply = match store.execute(&command).await {
                Err(error) if IS_HASTY && error.may_be_present() => format!("OK {}", version + 1),
                reply => reply?,
            };
            host.note(format_args!("{command}: {reply}"));
            let (verdict, number) = reply.split_once(' ').unwrap();
            version = number.parse()?;
            if verdict == "OK" {
                let rival = self
                    .acknowledged
                    .borrow_mut()
                    .insert((stream, version), data);
                assert_eq!(
                    rival, None,
                    "two appends got version {version} of cart-{stream}"
                );
                return Ok(());
            }
        }
    }
}

impl<const IS_HASTY: bool> FrontEnd for Shop<IS_HASTY> {
    type Server = Store;

    async fn start(&self, host: &Host) -> Outcome<Store> {
        Ok(Store::open(host.node()).await?)
    }

    async fn request(&self, store: &Store, host: &Host) -> Outcome {
        let data = format!("item-{}", host.random(u64::MAX));
        self.append(store, host.random(3), data, host).await
    }

    async fn check(&self, store: &Store, host: &Host) -> Outcome {
        let (name, last) = (
            format!("auditor-{}", host.random(u64::MAX)),
            format!("end-{}", host.random(u64::MAX)),
        );
        self.append(store, 0, last.clone(), host).await?;
        let (mut events, mut streams) =
            (store.subscribe(&name).await?, BTreeMap::<_, Vec<_>>::new());
        let end = loop {
            let line = describe(&events.recv().await.unwrap()?);
            let [offset, stream, data] = line
                .split(' ')
                .map(str::to_owned)
                .collect::<Vec<_>>()
                .try_into()
                .unwrap();
            streams.entry(stream).or_default().push(data.clone());
            if data == last {
                break offset;
            }
        };
        for ((stream, version), data) in self.acknowledged.borrow().iter() {
            let stored = streams
                .get(&format!("cart-{stream}"))
                .and_then(|it| it.get(*version as usize - 1));
            assert_eq!(stored, Some(data), "version {version} of cart-{stream}");
        }
        assert_eq!(store.execute(&format!("ACK {name} {end}")).await?, "OK");
        assert_eq!(store.subscribe(&name).await?.position(), events.position());
        Ok(())
    }
}

#[test]
fn the_event_store_survives_crashes() {
    kit::test::<Shop<false>>(6);
}

#[test]
fn a_planted_bug_is_found_and_shrunk() {
    let options = Options {
        threads: Some(1.try_into().unwrap()),
        ..Options::seeds(0, 40)
    };
    let failure = kit::run::<Shop<true>>(&options).failure.unwrap();
    assert!(failure.violation.detail.contains("cart-"), "{failure}");
    assert!(failure.steps_kept * 4 < failure.steps_planned, "{failure}");
    assert!(
        failure.history.iter().any(|line| line.contains("APPEND")),
        "{failure}"
    );
}

/// It fails at its first request if the variable is set, which only the next test does.
#[test]
fn a_front_end_that_can_be_told_to_fail() {
    #[derive(Default)]
    struct Fragile;

    impl FrontEnd for Fragile {
        type Server = ();
        const NODES: usize = 1;

        async fn start(&self, _: &Host) -> Outcome {
            Ok(())
        }

        async fn request(&self, (): &(), host: &Host) -> Outcome {
            let before = host.now();
            host.sleep(Duration::from_millis(3)).await;
            assert!(host.now() >= before + Duration::from_millis(3));
            match std::env::var_os("FRAGILE") {
                Some(_) => Err(format!("request {} broke it", host.random(u64::MAX)).into()),
                None => Ok(()),
            }
        }

        async fn check(&self, (): &(), _: &Host) -> Outcome {
            Ok(())
        }
    }
    kit::test::<Fragile>(2);
}

#[test]
fn the_replay_line_shows_the_same_failure() {
    let fail = |seed: Option<&str>, arguments: &[&str]| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args(arguments)
            .env("FRAGILE", "1")
            .envs(seed.map(|seed| ("STRANDLINE_SEED", seed)));
        let output = String::from_utf8(test.output().unwrap().stdout).unwrap();
        let (from, to) = (
            output.find("Seed ").unwrap(),
            output.find("Replay it with: ").unwrap(),
        );
        (
            output[from..to].to_owned(),
            output[to..].lines().next().unwrap().to_owned(),
        )
    };
    let (story, replay) = fail(Some("77"), &["a_front_end_that"]);
    assert!(story.starts_with("Seed 77 fails with 1 of its"), "{story}");
    let (seed, arguments) = replay
        .split_once('=')
        .unwrap()
        .1
        .split_once(" cargo test -- ")
        .unwrap();
    assert_eq!(
        fail(Some(seed), &Vec::from_iter(arguments.split(' '))).0,
        story
    );
}

#[test]
fn a_call_that_blocks_is_reported_and_does_not_hang() {
    #[derive(Default)]
    struct Blocker;

    impl FrontEnd for Blocker {
        type Server = ();

        async fn start(&self, host: &Host) -> Outcome {
            Ok(host
                .node()
                .open_partition("orders", 3)
                .blocking()
                .map(drop)?)
        }

        async fn request(&self, (): &(), _: &Host) -> Outcome {
            Ok(())
        }

        async fn check(&self, (): &(), _: &Host) -> Outcome {
            Ok(())
        }
    }
    let failure = kit::run::<Blocker>(&Options::seeds(0, 1)).failure.unwrap();
    assert!(
        failure.violation.detail.contains("use `.await`"),
        "{failure}"
    );
}

#[tokio::test]
async fn the_event_store_serves_every_node_over_tcp() {
    let cluster = LocalCluster::temporary(3).unwrap();
    let mut clients = Vec::new();
    for node in cluster.nodes() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        tokio::spawn(event_store::serve(
            Store::open(node).await.unwrap(),
            listener,
        ));
        clients.push(BufReader::new(socket));
    }
    for (client, command, expected) in [
        (0, "APPEND cart 0 green tea\r\n", "OK 1"),
        (1, "APPEND cart 0 coffee\n", "WRONG 1"),
        (2, "APPEND cart 1 coffee\n", "OK 2"),
        (1, "ACK mailer 2\n", "ERROR there is no event at offset 2"),
        (1, "ACK mailer 0\n", "OK"),
        (2, "SUBSCRIBE mailer\n", "1 cart coffee"),
        (0, "APPEND till 0 paid\n", "OK 1"),
        (2, "", "2 till paid"),
    ] {
        let (client, mut reply) = (&mut clients[client], String::new());
        client.write_all(command.as_bytes()).await.unwrap();
        client.read_line(&mut reply).await.unwrap();
        assert_eq!(reply.trim_end(), expected, "{command}");
    }
}
