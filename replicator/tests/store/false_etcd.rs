//! The etcd store against servers that misbehave on cue.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use http::{HeaderMap, Response};
use strandline_replicator::store::{EtcdStore, MetadataStore, StoreError, Swap, Version};

use crate::calls::{WAIT_LIMIT, bytes, create};

/// A reply that has only a header, of revision 2.
const HEADER: &[u8] = &[0x0a, 2, 0x18, 2];
const WATCH_CREATED: &[u8] = &[0x18, 1];

enum Answer {
    HangUp,
    /// These bytes, and then success.
    Body(Vec<u8>),
    /// These bytes, and then nothing until the client hangs up.
    Unfinished(Vec<u8>),
    Status(u32, &'static str),
    /// From a server of HTTP/2 that knows no gRPC.
    NotFound,
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

fn reply(message: &[u8]) -> Answer {
    Answer::Body(framed(message))
}

fn token(token: &str) -> Answer {
    reply(&[&[0x12, token.len() as u8], token.as_bytes()].concat())
}

/// Each request's method and token, and the listener.
type Heard = (Vec<String>, TcpListener);

/// Gives each answer in turn. The thread ends when the last has been given, and the client has
/// hung up.
fn recite(answers: Vec<Answer>) -> (String, JoinHandle<Heard>) {
    let (endpoint, listener) = listen();
    let server = thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build();
        let (runtime, mut heard) = (runtime.unwrap(), Vec::new());
        let mut answers = answers.into_iter();
        while answers.len() > 0 {
            let (stream, _) = listener.accept().unwrap();
            runtime.block_on(answer(stream, &mut answers, &mut heard));
        }
        (heard, listener)
    });
    (endpoint, server)
}

async fn answer(
    stream: std::net::TcpStream,
    answers: &mut impl Iterator<Item = Answer>,
    heard: &mut Vec<String>,
) {
    stream.set_nonblocking(true).unwrap();
    let stream = tokio::net::TcpStream::from_std(stream).unwrap();
    let mut connection = h2::server::handshake(stream).await.unwrap();
    let mut open = Vec::new();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        let method = request.uri().path().rsplit('/').next().unwrap();
        let token = request
            .headers()
            .get("token")
            .map(|it| it.to_str().unwrap());
        heard.push(format!("{method}({})", token.unwrap_or_default()));
        let head = Response::builder().header("content-type", "application/grpc");
        let mut send = |head: http::response::Builder, ends| {
            respond.send_response(head.body(()).unwrap(), ends).unwrap()
        };
        let sent = match answers.next().unwrap_or(Answer::HangUp) {
            Answer::HangUp => return,
            Answer::NotFound => send(Response::builder().status(404), true),
            Answer::Status(code, message) => send(
                head.header("grpc-status", code)
                    .header("grpc-message", message),
                true,
            ),
            Answer::Unfinished(data) => {
                let mut body = send(head, false);
                body.send_data(Bytes::from(data), false).unwrap();
                body
            }
            Answer::Body(data) => {
                let mut body = send(head, false);
                body.send_data(Bytes::from(data), false).unwrap();
                let success = ("grpc-status".try_into().unwrap(), 0.into());
                body.send_trailers(HeaderMap::from_iter([success])).unwrap();
                body
            }
        };
        open.push((request, sent));
    }
}

fn listen() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap().to_string(), listener)
}

fn was_contacted(listener: &TcpListener) -> bool {
    listener.set_nonblocking(true).unwrap();
    listener.accept().is_ok()
}

#[track_caller]
fn assert_unavailable<T>(result: Result<T, StoreError>, reason: &str) {
    let error = result.err();
    let named = matches!(&error, Some(StoreError::Unavailable(it)) if it.contains(reason));
    assert!(named, "{error:?} does not say {reason:?}");
}

fn logged_in(endpoints: &str) -> EtcdStore {
    let store = EtcdStore::new(endpoints).unwrap();
    store.with_credentials("user", "password").unwrap()
}

#[test]
fn a_swap_that_may_have_arrived_is_not_sent_again() {
    for answer in [
        Answer::HangUp,
        Answer::Body(framed(HEADER)[..7].to_vec()),
        Answer::Status(14, "etcdserver: request timed out"),
    ] {
        let ((first, server), (second, spare)) = (recite(vec![answer]), listen());
        let store = EtcdStore::new(format!("{first},{second}")).unwrap();
        let put = |index: usize| Swap::put(index.to_string(), None, bytes("v"));
        let mut results = store.compare_and_swap(&(0..200).map(put).collect::<Vec<_>>());
        drop(store);

        assert_eq!(results.len(), 200);
        assert_unavailable(results.remove(199), "not sent");
        assert_unavailable(results.remove(0), &first);
        let (heard, listener) = server.join().unwrap();
        assert_eq!(heard, ["Txn()"]);
        assert!(!was_contacted(&listener) && !was_contacted(&spare));
    }
}

#[test]
fn a_swap_is_sent_again_after_its_token_is_refused_but_not_after_silence() {
    for refusal in [
        Answer::Status(16, "etcdserver: invalid auth token"),
        Answer::Status(3, "etcdserver: revision of auth store is old"),
        Answer::Status(2, "auth:%20revision in header is old"),
    ] {
        let (first, server) = recite(vec![token("old"), refusal, token("new"), Answer::HangUp]);
        let (second, spare) = listen();
        let store = logged_in(&format!("{first},{second}"));
        let mut results = store.compare_and_swap(&[Swap::put("k", None, bytes("v"))]);

        assert_unavailable(results.remove(0), &first);
        let (heard, listener) = server.join().unwrap();
        assert_eq!(
            heard,
            ["Authenticate()", "Txn(old)", "Authenticate()", "Txn(new)"]
        );
        assert!(!was_contacted(&listener) && !was_contacted(&spare));
    }
}

#[test]
fn a_swap_goes_on_to_the_next_endpoint_if_only_its_login_was_lost() {
    let inner_success = [0x1a, 4, 0x22, 2, 0x10, 1];
    let (first, _) = recite(vec![Answer::HangUp]);
    let (second, _) = recite(vec![token("t"), reply(&[HEADER, &inner_success].concat())]);
    let store = logged_in(&format!("{first},{second}"));
    assert_eq!(create(&store, "k", "v"), Version::new(2));
}

#[test]
fn a_renewal_logs_in_again_when_its_token_is_refused() {
    let lease = || reply(&[0x10, 1, 0x18, 60]);
    let refusal = Answer::Status(16, "invalid auth token");
    let answers = vec![
        token("old"),
        lease(),
        reply(HEADER),
        refusal,
        token("new"),
        lease(),
    ];
    let (endpoint, server) = recite(answers);
    let registered = logged_in(&endpoint).register("n", bytes("v"), WAIT_LIMIT);
    assert_eq!(registered.unwrap().renew(), Ok(()));
    assert_eq!(server.join().unwrap().0[5], "LeaseKeepAlive(new)");
}

#[test]
fn a_refused_password_is_not_tried_again_at_once() {
    let (endpoint, server) = recite(vec![Answer::Status(3, "etcdserver: authentication failed")]);
    let store = logged_in(&endpoint);
    let refused = store.get("k");
    assert!(matches!(refused, Err(StoreError::Refused(_))));
    assert_eq!(store.get("k"), refused);
    assert!(!was_contacted(&server.join().unwrap().1));
}

#[test]
fn a_read_goes_on_to_the_next_endpoint() {
    let (first, _) = recite(vec![Answer::HangUp]);
    let (second, _) = recite(vec![reply(HEADER)]);
    let store = EtcdStore::new(format!("{first},{second}")).unwrap();
    assert_eq!(store.get("k"), Ok(None));
}

#[test]
fn another_kind_of_server_is_not_taken_for_an_empty_store() {
    for (answer, reason) in [
        (reply(&[]), "no header"),
        (reply(b"<html>"), "not etcd's"),
        (Answer::Body(Vec::new()), "it is empty"),
        (Answer::NotFound, "HTTP 404"),
        (Answer::HangUp, "--listen-client-urls"),
    ] {
        let (endpoint, _) = recite(vec![answer]);
        assert_unavailable(EtcdStore::new(endpoint).unwrap().get("k"), reason);
    }
}

#[test]
fn a_port_that_serves_no_grpc_is_named() {
    let (endpoint, listener) = listen();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .unwrap();
        stream.read_to_end(&mut Vec::new())
    });
    let store = EtcdStore::new(endpoint).unwrap();
    assert_unavailable(store.get("k"), "--listen-client-urls");
}

#[test]
fn an_oversized_reply_is_refused_by_its_length() {
    let announcing = |before: &[u8]| {
        let (endpoint, _) = recite(vec![Answer::Unfinished(
            [before, &[0, 0xff, 0, 0, 0]].concat(),
        )]);
        EtcdStore::new(endpoint).unwrap()
    };
    assert_unavailable(announcing(&[]).get("k"), "reply is over");
    let store = announcing(&framed(WATCH_CREATED));
    let mut watch = store.watch("", Version::default()).unwrap();
    assert_unavailable(watch.next(WAIT_LIMIT), "reply is over");
}

#[test]
fn a_dropped_watch_lets_go_of_its_connection() {
    let (endpoint, server) = recite(vec![Answer::Unfinished(framed(WATCH_CREATED))]);
    let store = EtcdStore::new(endpoint).unwrap();
    drop(store.watch("", Version::default()).unwrap());
    // A thread that missed the drop would have probed, and ended only because that failed.
    assert!(!was_contacted(&server.join().unwrap().1));
}
