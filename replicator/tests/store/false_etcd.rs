//! The etcd store against servers that misbehave on cue.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread::{self, JoinHandle};

use strandline_replicator::store::{EtcdStore, MetadataStore, StoreError, Swap, Version};

use crate::calls::{PATIENCE, bytes};

const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
const NO_SUCH_KEY: &str = r#"{"header":{"revision":"1"}}"#;
const WATCH_CREATED: &str = "{\"result\":{\"created\":true}}\n";

/// Takes one request and hands its connection to `respond`. The thread returns the listener.
fn serve(respond: impl FnOnce(TcpStream) + Send + 'static) -> (String, JoinHandle<TcpListener>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || {
        let mut reader = BufReader::new(listener.accept().unwrap().0);
        let mut length = 0;
        let lines = (&mut reader).lines().map(Result::unwrap);
        for line in lines.take_while(|line| !line.is_empty()) {
            if let Some(number) = line.to_lowercase().strip_prefix("content-length: ") {
                length = number.parse().unwrap();
            }
        }
        reader.read_exact(&mut vec![0; length]).unwrap();
        respond(reader.into_inner());
        listener
    });
    (endpoint, server)
}

fn reply(text: String) -> (String, JoinHandle<TcpListener>) {
    serve(move |mut stream| stream.write_all(text.as_bytes()).unwrap())
}

fn was_contacted(listener: &TcpListener) -> bool {
    listener.set_nonblocking(true).unwrap();
    listener.accept().is_ok()
}

fn assert_unavailable<T>(result: Result<T, StoreError>, reason: &str) {
    let error = result.err();
    let named = matches!(&error, Some(StoreError::Unavailable(it)) if it.contains(reason));
    assert!(named, "{error:?} does not say {reason:?}");
}

#[test]
fn a_swap_that_may_have_arrived_is_not_sent_again() {
    let timed_out = r#"{"code":14,"message":"etcdserver: request timed out"}"#;
    for answer in [
        String::new(),
        format!("{OK}{{\"header\":"),
        format!("HTTP/1.1 503 Service Unavailable\r\n\r\n{timed_out}"),
    ] {
        let (first, server) = reply(answer);
        let spare = TcpListener::bind("127.0.0.1:0").unwrap();
        let store = EtcdStore::new(format!("{first},{}", spare.local_addr().unwrap())).unwrap();
        let put = |index: usize| Swap::put(index.to_string(), None, bytes("v"));
        let mut results = store.compare_and_swap(&(0..200).map(put).collect::<Vec<_>>());

        assert_eq!(results.len(), 200);
        assert_unavailable(results.remove(199), "not sent");
        assert_unavailable(results.remove(0), &first);
        assert!(!was_contacted(&server.join().unwrap()));
        assert!(!was_contacted(&spare));
    }
}

#[test]
fn a_read_goes_on_to_the_next_endpoint() {
    let (first, _) = serve(drop);
    let (second, _) = reply(format!("{OK}{NO_SUCH_KEY}"));
    let store = EtcdStore::new(format!("{first},{second}")).unwrap();
    assert_eq!(store.get("k"), Ok(None));
}

#[test]
fn another_kind_of_server_is_not_taken_for_an_empty_store() {
    for (answer, reason) in [
        (format!("{OK}{{}}"), "not etcd's"),
        (format!("{OK}<html>"), "not etcd's"),
        ("HTTP/1.1 404 Not Found\r\n\r\n".into(), "client port"),
    ] {
        let (endpoint, _) = reply(answer);
        assert_unavailable(EtcdStore::new(endpoint).unwrap().get("k"), reason);
    }
}

#[test]
fn an_endless_reply_is_cut_off() {
    let endless = |start: String| {
        let (endpoint, _) = serve(move |mut stream| {
            stream.write_all(start.as_bytes()).unwrap();
            while stream.write_all(&[b' '; 1 << 16]).is_ok() {}
        });
        EtcdStore::new(endpoint).unwrap()
    };
    assert_unavailable(endless(OK.into()).get("k"), "reply is over");
    let store = endless(format!("{OK}{WATCH_CREATED}"));
    let mut watch = store.watch("", Version::default()).unwrap();
    assert_unavailable(watch.next(PATIENCE), "reply is over");
}

#[test]
fn a_dropped_watch_lets_go_of_its_connection() {
    let (endpoint, server) = serve(|mut stream| {
        write!(stream, "{OK}{WATCH_CREATED}").unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    });
    let store = EtcdStore::new(endpoint).unwrap();
    drop(store.watch("", Version::default()).unwrap());
    // A thread that missed the drop would have probed, and ended only because that failed.
    assert!(!was_contacted(&server.join().unwrap()));
}

#[test]
fn proxy_variables_are_ignored() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "false_etcd::a_read_goes_on_to_the_next_endpoint"])
        .env_clear()
        .envs(["ALL_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &url)))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"));
    assert!(!was_contacted(&proxy));
}
