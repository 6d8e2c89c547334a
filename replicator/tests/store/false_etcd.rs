//! The etcd store against servers that misbehave on cue.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread::{self, JoinHandle};

use strandline_replicator::store::{EtcdStore, MetadataStore, StoreError, Swap, Version};

use crate::calls::{PATIENCE, bytes, create};

const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
const NO_SUCH_KEY: &str = r#"{"header":{"revision":"1"}}"#;
const WATCH_CREATED: &str = "{\"result\":{\"created\":true}}\n";

/// Takes one request and hands its connection to `respond`. The thread returns the listener.
fn serve(respond: impl FnOnce(TcpStream) + Send + 'static) -> (String, JoinHandle<TcpListener>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || {
        respond(take_request(&listener).1);
        listener
    });
    (endpoint, server)
}

/// The next request's head, in lower case, and its connection.
fn take_request(listener: &TcpListener) -> (String, TcpStream) {
    let mut reader = BufReader::new(listener.accept().unwrap().0);
    let mut head = String::new();
    let mut length = 0;
    let lines = (&mut reader).lines().map(Result::unwrap);
    for line in lines.take_while(|line| !line.is_empty()) {
        let line = line.to_lowercase();
        head += &format!("{line}\n");
        if let Some(number) = line.strip_prefix("content-length: ") {
            length = number.parse().unwrap();
        }
    }
    reader.read_exact(&mut vec![0; length]).unwrap();
    (head, reader.into_inner())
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

/// Gives each answer in turn. The thread returns the requests' heads, and the listener.
fn recite(answers: Vec<String>) -> (String, JoinHandle<(Vec<String>, TcpListener)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = listener.local_addr().unwrap().to_string();
    let server = thread::spawn(move || {
        let heads = answers.iter().map(|answer| {
            let (head, mut stream) = take_request(&listener);
            stream.write_all(answer.as_bytes()).unwrap();
            head
        });
        (heads.collect(), listener)
    });
    (endpoint, server)
}

fn token(token: &str) -> String {
    format!(r#"{OK}{{"token":"{token}"}}"#)
}

fn status(code: u32, message: &str) -> String {
    let head = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";
    format!(r#"{head}{{"code":{code},"message":"{message}"}}"#)
}

fn logged_in(endpoints: &str) -> EtcdStore {
    let store = EtcdStore::new(endpoints).unwrap();
    store.with_credentials("user", "password").unwrap()
}

#[test]
fn a_swap_is_sent_again_after_its_token_is_refused_but_not_after_silence() {
    for refusal in [
        status(16, "etcdserver: invalid auth token"),
        status(3, "etcdserver: revision of auth store is old"),
        status(2, "auth: revision in header is old"),
    ] {
        let (first, server) = recite(vec![token("old"), refusal, token("new"), String::new()]);
        let spare = TcpListener::bind("127.0.0.1:0").unwrap();
        let store = logged_in(&format!("{first},{}", spare.local_addr().unwrap()));
        let mut results = store.compare_and_swap(&[Swap::put("k", None, bytes("v"))]);

        assert_unavailable(results.remove(0), &first);
        let (heads, listener) = server.join().unwrap();
        assert!(heads[1].contains("kv/txn") && heads[1].contains("authorization: old"));
        assert!(heads[2].contains("authenticate") && !heads[2].contains("authorization"));
        assert!(heads[3].contains("kv/txn") && heads[3].contains("authorization: new"));
        assert!(!was_contacted(&listener) && !was_contacted(&spare));
    }
}

#[test]
fn a_swap_goes_on_to_the_next_endpoint_if_only_its_login_was_lost() {
    let applied = r#"{"header":{"revision":"2"},
        "responses":[{"response_txn":{"succeeded":true,"responses":[{}]}}]}"#;
    let (first, _) = serve(drop);
    let (second, _) = recite(vec![token("t"), format!("{OK}{applied}")]);
    let store = logged_in(&format!("{first},{second}"));
    assert_eq!(create(&store, "k", "v"), Version::new(2));
}

#[test]
fn a_renewal_logs_in_again_when_its_stream_refuses_the_token() {
    let lease = r#"{"ID":"1","TTL":"60"}"#;
    let (endpoint, server) = recite(vec![
        token("old"),
        format!("{OK}{lease}"),
        format!("{OK}{NO_SUCH_KEY}"),
        format!(r#"{OK}{{"error":{{"grpc_code":16,"message":"invalid auth token"}}}}"#),
        token("new"),
        format!(r#"{OK}{{"result":{lease}}}"#),
    ]);
    let registered = logged_in(&endpoint).register("n", bytes("v"), PATIENCE);
    assert_eq!(registered.unwrap().renew(), Ok(()));
    assert!(server.join().unwrap().0[5].contains("authorization: new"));
}

#[test]
fn a_refused_password_is_not_tried_again_at_once() {
    let (endpoint, server) = recite(vec![status(3, "etcdserver: authentication failed")]);
    let store = logged_in(&endpoint);
    let refused = store.get("k");
    assert!(matches!(refused, Err(StoreError::Refused(_))));
    assert_eq!(store.get("k"), refused);
    assert!(!was_contacted(&server.join().unwrap().1));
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
        // The settings frame of HTTP/2, which a port for gRPC alone opens with.
        (
            "\0\0\x06\x04\0\0\0\0\0\0\x05\0\0\x40\0".into(),
            "--listen-client-http-urls",
        ),
        (String::new(), "--listen-client-http-urls"),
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
