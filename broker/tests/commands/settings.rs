//! Mistyped settings, with which `serve` must not start.

use std::fs;

use crate::fixture::{LogDir, Outcome};

/// The data directory cannot be made, so a mistake that is let through starts no server.
fn serve(file: &str, flags: &str) -> Outcome {
    let dir = LogDir::empty();
    fs::write(dir.path("conf"), file).unwrap();
    dir.run(&format!(
        "serve --data-dir conf/data --listen 127.0.0.1:0 --config conf {flags}"
    ))
}

#[test]
fn an_inter_broker_listener_needs_a_protocol() {
    serve("inter.broker.listener.name=SLL", "").fails(2, "did you mean SSL?");
    let unmapped = "listener.security.protocol.map=PEERS:SSL\ninter.broker.listener.name=INNER";
    serve(unmapped, "").fails(
        2,
        "conf:2: inter.broker.listener.name names a listener that is not in",
    );
}

#[test]
fn a_mistyped_secret_is_not_repeated() {
    for (file, flags, reason) in [
        (
            "",
            "--set ssl.keystore.password hunter2",
            "unexpected argument",
        ),
        (
            "",
            "--set=ssl.keystore.password= --hunter2",
            "unexpected argument",
        ),
        (
            "",
            "--set ssl.key.password --nodes hunter2",
            "for '--nodes <N>'",
        ),
        (
            "",
            "--set ssl.key.passwordhunter2secret=",
            "--set number 1: there is no such setting",
        ),
        ("io=hunter2", "", "conf:1: io must be"),
        ("ssl.key.password=\nhunter2\nio=", "", "conf:3: "),
        (
            "listeners=SSL://127.0.0.1:0\nssl.keystore.location=hunter2\nhunter2=",
            "",
            "ssl.keystore.location: cannot read",
        ),
    ] {
        let outcome = serve(file, flags).fails(2, reason);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    serve("", "--etcd-password-file file --node 1").fails(2, "'--node'");
}
