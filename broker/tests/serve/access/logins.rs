//! SASL.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, ApiVersionsRequest, DescribeUserScramCredentialsRequest,
};
use rustix::process::Signal;

use super::Site;
use super::requests::{LOGIN_FAILED, MECHANISMS, password, upsertion};
use crate::client::Client;
use crate::harness::{Process, eventually, serve};
use crate::requests::{metadata, text};

#[test]
fn each_mechanism_takes_only_the_right_password_and_tells_nothing_else() {
    let mut site = Site::start(&["log.level=trace"]);
    site.admin.add_user("a=n,n");
    for mechanism in MECHANISMS {
        for user in ["ann", "a=n,n"] {
            let mut client = site.connect();
            assert_eq!(
                client
                    .try_login(mechanism, user, &password(user))
                    .error_code,
                0,
                "{mechanism}"
            );
            assert_eq!(
                client.call(9, &metadata("t", false)).brokers[0].port,
                i32::from(site.address().port())
            );
        }
        let [wrong, unknown] = ["ann", "nobody"].map(|user| {
            let mut client = site.connect();
            let refusal = client.try_login(mechanism, user, &password("bob"));
            client.expect_hangup();
            refusal
        });
        assert_eq!((wrong.error_code, &wrong), (LOGIN_FAILED, &unknown));
    }
    let salt_of_nobody = |site: &Site| {
        let mut client = site.connect();
        client.handshake(1, "SCRAM-SHA-256");
        let challenge = client.authenticate("n,,n=nobody,r=x").auth_bytes;
        str::from_utf8(&challenge)
            .unwrap()
            .split_once(",s=")
            .unwrap()
            .1
            .to_owned()
    };
    // It must owe nothing to the keys of the user that it is modelled on, who is the first by name.
    let salt = salt_of_nobody(&site);
    site.admin.add_user("a");
    assert_eq!(salt_of_nobody(&site), salt);
    assert_ne!(salt_of_nobody(&Site::start(&[])), salt);
    let mut client = site.connect();
    client.handshake(1, "PLAIN");
    assert_eq!(
        client
            .authenticate(format!("bob\0ann\0{}", password("ann")))
            .error_code,
        LOGIN_FAILED
    );

    assert_eq!(
        site.cluster.process.scrape()["client_login_failures_total{node=1}"],
        7.0
    );
    site.cluster.process.wait_for_line("its login failed");
    assert!(!site.cluster.process.stderr().contains("secret-of"));
}

#[test]
fn the_faulty_nonce_of_an_old_librdkafka_is_named() {
    let site = Site::start(&[]);
    let mut client = site.connect();
    client.handshake(1, "SCRAM-SHA-256");
    let challenge = client.authenticate("n,,n=ann,r=own").auth_bytes;
    let nonce = str::from_utf8(&challenge[2..])
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    let refusal = client.authenticate(format!("c=biws,r=own{nonce},p=AAAA"));
    assert_eq!(refusal.error_code, LOGIN_FAILED);
    assert!(refusal.error_message.unwrap().contains("librdkafka"));
}

#[test]
fn version_0_of_the_handshake_is_followed_by_bare_messages() {
    let site = Site::start(&[]);
    let send = |user| {
        let (mut client, message) = (site.connect(), format!("\0ann\0{}", password(user)));
        assert_eq!(client.handshake(0, "PLAIN"), 0);
        client.send_bytes(&[&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat());
        client
    };
    let mut client = send("ann");
    assert_eq!(client.receive_frame(), "");
    assert_eq!(client.call(9, &metadata("t", false)).brokers.len(), 1);
    send("bob").expect_hangup();
}

#[test]
fn a_stranger_can_do_little_and_not_for_long() {
    let site = Site::start(&["connections.max.stall.ms=1000"]);
    let mut early = site.connect();
    assert_eq!(early.call(3, &ApiVersionsRequest::default()).error_code, 0);
    assert!(early.call_unless_closed(9, &metadata("t", false)).is_none());

    let mut midway = site.connect();
    midway.handshake(1, "SCRAM-SHA-256");
    midway.authenticate("n,,n=ann,r=x");
    assert!(
        midway
            .call_unless_closed(9, &metadata("t", false))
            .is_none()
    );

    let mut large = site.connect();
    large.send_bytes(&(9_u32 << 10).to_be_bytes());
    large.expect_hangup();
    let mut other = site.connect();
    assert_eq!(other.handshake(1, "GSSAPI"), 33);
    other.expect_hangup();

    let (mut member, mut busy) = (site.login("ann"), site.connect());
    eventually(|| {
        busy.call_unless_closed(3, &ApiVersionsRequest::default())
            .map_or(Ok(()), |_| Err("open"))
    });
    assert_eq!(member.call(9, &metadata("t", false)).brokers.len(), 1);
}

#[test]
fn strangers_that_fill_the_node_make_way_for_a_user() {
    let site = Site::start(&["max.connections=6"]);
    let mut strangers = Vec::from_iter((0..10).map(|_| site.connect()));
    assert_eq!(
        site.login("ann")
            .call(9, &metadata("t", false))
            .brokers
            .len(),
        1
    );
    strangers[0].expect_hangup();
}

#[test]
fn a_login_ends_with_its_lifetime_or_its_user_and_cannot_change_user() {
    let mut site =
        Site::start(&["listener.name.sasl_plaintext.plain.connections.max.reauth.ms=2000"]);
    let (mut renewing, mut lapsing) = (site.login("ann"), site.login("ann"));
    eventually(|| {
        assert_eq!(
            renewing
                .try_login("PLAIN", "ann", &password("ann"))
                .session_lifetime_ms,
            2000
        );
        lapsing
            .call_unless_closed(9, &metadata("t", false))
            .map_or(Ok(()), |_| Err("open"))
    });
    assert_eq!(
        renewing
            .try_login("PLAIN", "ann", &password("ann"))
            .error_code,
        0
    );
    assert_eq!(renewing.call(9, &metadata("t", false)).brokers.len(), 1);
    assert_eq!(
        renewing
            .try_login("PLAIN", "bob", &password("bob"))
            .error_code,
        LOGIN_FAILED
    );

    let mut deleted = site.login("bob");
    let deletions = [1, 2].map(|it| {
        ScramCredentialDeletion::default()
            .with_name(text("bob"))
            .with_mechanism(it)
    });
    let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions.into());
    let codes = [(); 2].map(|()| site.admin.call(0, &request).results[0].error_code);
    assert_eq!(codes, [0, 91]);
    assert!(
        deleted
            .call_unless_closed(9, &metadata("t", false))
            .is_none()
    );
    assert_eq!(
        site.connect()
            .try_login("PLAIN", "bob", &password("bob"))
            .error_code,
        LOGIN_FAILED
    );
}

#[test]
fn a_bad_credential_changes_nothing() {
    let mut site = Site::start(&[]);
    type Spoil = fn(&mut AlterUserScramCredentialsRequest);
    let cases: [(Spoil, i16); 4] = [
        (|it| it.upsertions[1].iterations = 1, 93),
        (|it| it.upsertions[1].salted_password = "short".into(), 93),
        (|it| it.upsertions[1].mechanism = 3, 33),
        (|it| it.upsertions[1] = it.upsertions[0].clone(), 92),
    ];
    for (spoil, code) in cases {
        let mut request = upsertion("eve");
        spoil(&mut request);
        assert_eq!(site.admin.call(0, &request).results[0].error_code, code);
    }
    let users = site
        .admin
        .call(0, &DescribeUserScramCredentialsRequest::default())
        .results;
    assert_eq!(
        Vec::from_iter(
            users
                .iter()
                .map(|it| (&*it.user, it.credential_infos.len()))
        ),
        [("ann", 2), ("bob", 2)]
    );
}

#[test]
fn the_first_user_is_added_offline_runs_commands_and_survives_a_restore() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    let run = |line: &str| {
        let output = Command::new(env!("CARGO_BIN_EXE_strandline"))
            .current_dir(&dir)
            .args(line.split(' '))
            .output()
            .unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let start = |data| {
        let settings = [
            "listeners=SASL_PLAINTEXT://127.0.0.1:0",
            "authorizer.class.name=StandardAuthorizer",
            "super.users=User:root",
        ];
        Process::start(&mut serve(&path(data), &settings))
    };
    fs::write(path("root"), password("root") + "\r\n").unwrap();
    fs::write(path("ann"), password("ann")).unwrap();
    fs::write(path("spaced"), "secret \n").unwrap();
    assert!(
        run("add-user root --password-file spaced --data-dir data")
            .1
            .contains("white space")
    );
    assert_eq!(
        run("add-user root --password-file root --data-dir data"),
        (0, "User:root can log in\n".into())
    );
    assert_eq!(
        fs::metadata(path("data/metadata"))
            .unwrap()
            .permissions()
            .mode()
            & 0o077,
        0
    );
    let stored = fs::read(path("data/metadata/metadata.redb")).unwrap();
    assert!(!stored.windows(9).any(|it| it == b"secret-of"));

    let mut node = start("data");
    assert!(
        run("add-user ann --password-file ann --data-dir data")
            .1
            .contains("in use")
    );
    let mut root = Client::connect(node.addresses[0]).logged_in("root");
    root.create("t", 1, &[]);
    root.add_user("ann");
    let describe = |node: &Process, flags: &str| {
        run(&format!(
            "describe --bootstrap-server {}{flags}",
            node.addresses[0]
        ))
    };
    assert!(describe(&node, "").1.contains("--user"));
    assert!(
        describe(&node, " --user root --password-file ann")
            .1
            .contains("wrong user name or password")
    );
    assert!(
        describe(&node, " --user ann --password-file ann")
            .1
            .contains("allows Describe on the cluster")
    );
    root.add_acls(&["allow ann describe cluster kafka-cluster"]);
    fs::write(path("server.properties"), "log.dirs=data").unwrap();
    assert_eq!(run("backup --config server.properties --to backup").0, 0);
    node.stop(Signal::TERM);

    assert_eq!(run("restore --from backup --data-dir restored").0, 0);
    let node = start("restored");
    let (status, shown) = describe(
        &node,
        " --user ann --password-file ann --mechanism SCRAM-SHA-256",
    );
    assert!(status == 0 && shown.contains("t-0"), "{shown}");
    let (status, refusal) = run(&format!(
        "restore-topic t --bootstrap-server {} --user ann --password-file ann",
        node.addresses[0]
    ));
    assert!(
        status == 1 && refusal.contains("allows Alter on the cluster"),
        "{refusal}"
    );
}
