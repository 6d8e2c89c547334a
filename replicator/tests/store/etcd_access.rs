//! The etcd store with TLS, client certificates and a password.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use rcgen::DnType;
use strandline_replicator::Tls;
use strandline_replicator::store::{EtcdStore, MetadataStore, StoreError, Swap};

use crate::calls::{WAIT_LIMIT, apply, bytes, create, keys, take, value, watch_from_now};
use crate::certificates::{Authority, Identity};
use crate::etcd_server::{EtcdCluster, field, is_success};

const USER: &str = "node";
const PASSWORD: &str = "open-sesame";

struct Secured {
    etcd: EtcdCluster,
    authority: Authority,
}

fn trusting(authority: &Authority) -> Tls {
    Tls::trusting(authority.pem().as_bytes()).unwrap()
}

fn presenting(tls: Tls, identity: Identity) -> Tls {
    let (chain, key) = (identity.chain_pem.as_bytes(), identity.key_pem.as_bytes());
    tls.with_identity(chain, key).unwrap()
}

impl Secured {
    fn start(token_seconds: Option<u32>) -> Self {
        let authority = Authority::new();
        let Identity { chain_pem, key_pem } = authority.issue(&["127.0.0.1"]);
        let etcd = EtcdCluster::with_tls(&authority.pem(), &chain_pem, &key_pem, token_seconds);
        Self { etcd, authority }
    }

    fn tls(&self) -> Tls {
        presenting(trusting(&self.authority), self.authority.issue(&["client"]))
    }

    fn store(&self, tls: Tls) -> EtcdStore {
        let store = EtcdStore::new(self.etcd.tls_endpoint()).unwrap();
        store.with_prefix("orders").with_tls(tls).unwrap()
    }

    fn logged_in(&self, password: &str) -> EtcdStore {
        self.store(self.tls())
            .with_credentials(USER, password)
            .unwrap()
    }

    /// Logs in as root, and gives a way to post that says whether it succeeded.
    fn as_root(&self) -> impl Fn(&str, &str) -> bool {
        let login = format!(r#"{{"name":"root","password":"{PASSWORD}"}}"#);
        let granted = self
            .etcd
            .exchange(0, "auth/authenticate", "", &login)
            .unwrap();
        let header = format!("Authorization: {}\r\n", field(&granted, "token").unwrap());
        move |path, body| is_success(&self.etcd.exchange(0, path, &header, body).unwrap())
    }

    /// Waits until a token granted now has expired, and so every earlier one.
    fn outlast_tokens(&self) {
        let (post, start) = (self.as_root(), Instant::now());
        while post("kv/range", r#"{"key":"AA=="}"#) {
            assert!(start.elapsed() < WAIT_LIMIT, "the token does not expire");
            thread::sleep(Duration::from_millis(50));
        }
    }
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T, StoreError>, reason: &str) {
    let named = matches!(&result, Err(StoreError::Refused(it)) if it.contains(reason));
    assert!(named, "{result:?} does not say {reason:?}");
    assert!(!format!("{result:?}").contains(PASSWORD));
}

/// Each store holds a token when `invalidate` runs, and then needs it for another kind of call.
fn every_call_outlives_its_token(secured: &mut Secured, invalidate: impl FnOnce(&mut Secured)) {
    let [reader, writer, watcher, registrar, holder] =
        [PASSWORD; 5].map(|it| secured.logged_in(it));
    let before = create(&writer, "k", "before");
    for store in [&reader, &watcher, &registrar] {
        assert_eq!(value(store, "k"), Some(bytes("before")));
    }
    let mut held = holder
        .register("held", bytes("v"), 10 * WAIT_LIMIT)
        .unwrap();

    invalidate(secured);
    // Applied, where a second sending would have conflicted with the first.
    let after = apply(&writer, Swap::put("k", Some(before), bytes("after")));
    let mut watch = watcher.watch("k", before).unwrap();
    assert_eq!(take(&mut watch, 1)[0].version, after);
    let _new = registrar.register("new", bytes("v"), WAIT_LIMIT).unwrap();
    held.renew().unwrap();
    held.revoke().unwrap();
    assert_eq!(keys(&reader, ""), ["k", "new"]);
}

#[test]
#[ignore = "needs etcd"]
fn an_expired_token_is_replaced() {
    let mut secured = Secured::start(Some(2));
    secured.etcd.require_login(USER, PASSWORD);
    let mut idle = watch_from_now(&secured.logged_in(PASSWORD), "idle/");
    every_call_outlives_its_token(&mut secured, |secured| secured.outlast_tokens());

    // Long enough for it to probe with its expired token.
    assert_eq!(idle.next(Duration::from_millis(1500)), Ok(vec![]));
    create(&secured.logged_in(PASSWORD), "idle/k", "v");
    assert_eq!(take(&mut idle, 1)[0].key, "idle/k");
}

#[test]
#[ignore = "needs etcd"]
fn a_token_lost_in_a_restart_is_replaced() {
    let mut secured = Secured::start(None);
    secured.etcd.require_login(USER, PASSWORD);
    every_call_outlives_its_token(&mut secured, |secured| secured.etcd.restart(0));
}

#[test]
#[ignore = "needs etcd"]
fn a_token_older_than_a_change_of_roles_is_replaced() {
    let mut secured = Secured::start(Some(600));
    secured.etcd.require_login(USER, PASSWORD);
    every_call_outlives_its_token(&mut secured, |secured| {
        assert!(secured.as_root()("auth/role/add", r#"{"name":"another"}"#));
    });
}

#[test]
#[ignore = "needs etcd"]
fn authentication_can_be_turned_on_under_a_store_with_credentials() {
    every_call_outlives_its_token(&mut Secured::start(None), |secured| {
        secured.etcd.require_login(USER, PASSWORD);
    });
}

#[test]
#[ignore = "needs etcd"]
fn bad_credentials_are_refused_by_name_and_change_nothing() {
    let secured = Secured::start(None);
    secured.etcd.require_login(USER, PASSWORD);
    let wrong = secured.logged_in(&format!("{PASSWORD}!"));
    let reason = "invalid user ID or password";
    assert_refused(
        wrong
            .compare_and_swap(&[Swap::put("k", None, bytes("v"))])
            .remove(0),
        reason,
    );
    assert_refused(wrong.get("k"), reason);
    assert_refused(wrong.watch("", Default::default()).map(drop), reason);
    assert_refused(
        wrong.register("n", bytes("v"), WAIT_LIMIT).map(drop),
        reason,
    );

    assert_refused(
        secured.store(secured.tls()).get("k"),
        "requires a user and a password",
    );
    let elsewhere = secured.logged_in(PASSWORD).with_prefix("other");
    assert_refused(elsewhere.get("k"), "permission denied");
    assert_refused(
        elsewhere.watch("", Default::default()).map(drop),
        "permission denied",
    );

    let put = [Swap::put("k", None, bytes("v"))];
    let anonymous = secured.store(secured.tls());
    assert_refused(
        anonymous.compare_and_swap(&put).remove(0),
        "requires a user",
    );
    assert_refused(
        elsewhere.compare_and_swap(&put).remove(0),
        "permission denied",
    );

    assert_eq!(keys(&secured.logged_in(PASSWORD), ""), [""; 0]);
}

#[test]
#[ignore = "needs etcd"]
fn a_certificates_common_name_is_the_user_unless_there_is_a_password() {
    let secured = Secured::start(None);
    secured.etcd.require_login(USER, PASSWORD);
    let named = |name: &str| {
        let identity = secured.authority.issue_with(&["client"], |params| {
            params.distinguished_name.push(DnType::CommonName, name);
        });
        secured.store(presenting(trusting(&secured.authority), identity))
    };
    // Many times what the socket and TLS take at once.
    let large = "v".repeat(1 << 20);
    create(&named(USER), "k", &large);
    assert_refused(named("stranger").get("k"), "permission denied");
    let logged_in = named("stranger").with_credentials(USER, PASSWORD).unwrap();
    assert_eq!(value(&logged_in, "k"), Some(bytes(&large)));
}

#[test]
#[ignore = "needs etcd"]
fn each_side_checks_the_others_certificate() {
    let (secured, other) = (Secured::start(None), Authority::new());
    let ours = &secured.authority;
    let by_name = secured
        .etcd
        .tls_endpoint()
        .replace("127.0.0.1", "localhost");
    let misnamed = EtcdStore::new(by_name).unwrap().with_prefix("orders");
    // A refused client can see a reset before it sees the alert, so that reason is not certain.
    for (store, reason) in [
        (secured.store(trusting(ours)), ""),
        (
            secured.store(presenting(trusting(ours), other.issue(&["client"]))),
            "",
        ),
        (
            secured.store(presenting(trusting(&other), ours.issue(&["client"]))),
            "not from a trusted authority",
        ),
        (
            misnamed.with_tls(secured.tls()).unwrap(),
            "not valid for name",
        ),
    ] {
        let error = store.get("k").unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        assert!(store.compare_and_swap(&[Swap::put("k", None, bytes("bad"))])[0].is_err());
    }
    let good = secured.store(secured.tls());
    create(&good, "k", "good");
    assert_eq!(value(&good, "k"), Some(bytes("good")));
}

#[test]
fn nothing_falls_back_to_plain_http() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, tls) = (listener.local_addr().unwrap(), trusting(&Authority::new()));
    let store = |endpoints: &str| EtcdStore::new(endpoints).unwrap();

    let untrusting = store(&format!("https://{address}"));
    assert_refused(untrusting.get("k"), "no TLS settings");
    assert_refused(
        untrusting
            .with_credentials(USER, PASSWORD)
            .unwrap()
            .list(""),
        "no TLS settings",
    );
    for plain in [format!("http://{address}"), address.to_string()] {
        assert_refused(store(&plain).with_tls(tls.clone()), "https://");
        assert_refused(store(&plain).with_credentials(USER, ""), "empty");
    }
    // No call is made, so the name is never looked up.
    let remote = store(&format!("{address},etcd.invalid:2379"));
    assert_refused(remote.with_credentials(USER, PASSWORD), "in the clear");

    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn debug_shows_no_password() {
    let store = EtcdStore::new("127.0.0.1:1").unwrap();
    let shown = format!("{:?}", store.with_credentials(USER, PASSWORD).unwrap());
    assert!(
        shown.contains("127.0.0.1:1") && !shown.contains(PASSWORD),
        "{shown}"
    );
}
