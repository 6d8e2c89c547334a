//! Plans are only made here, so nothing listens on the addresses named.

#[path = "../../../replicator/tests/store/certificates.rs"]
mod certificates;

use std::fs;

use clap::Parser;
use tempfile::TempDir;

use self::certificates::Authority;
use super::plan::Plan;
use super::*;

const CLIENTS: &str = "--set listeners=SSL://127.0.0.1:0 --set ssl.keystore.location=DIR/node.pem";
const PEERS: &str = "--set security.inter.broker.protocol=SSL \
    --set peer.ssl.keystore.location=DIR/node.pem --set peer.ssl.truststore.location=DIR/ca.pem";
const NODE: &str = "--node-id 1 --etcd 127.0.0.1:1 --peer-listen";

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    serve: Serve,
}

/// Holds `ca.pem`, and `node.crt` and `node.key`, which are joined in `node.pem`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let (folder, authority) = (Self(tempfile::tempdir().unwrap()), Authority::new());
        let node = authority.issue(&["127.0.0.1"]);
        folder.write("ca.pem", authority.pem());
        folder.write("other.pem", Authority::new().pem());
        folder.write("node.crt", &node.chain_pem);
        folder.write("node.key", &node.key_pem);
        folder.write("node.pem", node.key_pem + &node.chain_pem);
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn plan(&self, flags: &str) -> Result<Plan, String> {
        let line = format!("serve --data-dir DIR/data {flags}");
        let dir = self.0.path().to_str().unwrap();
        let words = line.split_whitespace().map(|word| word.replace("DIR", dir));
        let Arguments { mut serve } = Parser::try_parse_from(words).map_err(|e| e.to_string())?;
        let (settings, _) = Settings::load(None, &serve.set).map_err(|e| e.to_string())?;
        serve.plan(&settings).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn refusal(&self, flags: &str, reason: &str) -> String {
        let error = self.plan(flags).err().unwrap_or_default();
        assert!(
            error.contains(reason),
            "{flags}: {error:?} lacks {reason:?}"
        );
        error
    }
}

#[test]
fn each_listener_beyond_loopback_needs_its_own_tls_or_the_flag() {
    let folder = Folder::new();
    let peers = format!("--set advertised.peer.address=node.invalid:1 {NODE}");
    let metrics = "--metrics-tls --set ssl.keystore.location=DIR/node.pem";
    for (listen, own_tls, others_tls) in [
        ("--listen", CLIENTS, PEERS),
        (&peers, PEERS, CLIENTS),
        ("--metrics-listen", metrics, CLIENTS),
    ] {
        for host in ["0.0.0.0", "[::]", "192.0.2.1", "[::ffff:192.0.2.1]"] {
            let plain = format!("{listen} {host}:1");
            folder.refusal(&plain, "--allow-plaintext");
            folder.refusal(&format!("{plain} {others_tls}"), "--allow-plaintext");
            folder.plan(&format!("{plain} {own_tls}")).unwrap();
            folder.plan(&format!("{plain} --allow-plaintext")).unwrap();
        }
        for host in ["127.0.0.1", "127.1.2.3", "[::1]", "[::ffff:127.0.0.1]"] {
            folder.plan(&format!("{listen} {host}:1")).unwrap();
        }
    }
    for listeners in [
        "PLAINTEXT://:1",
        "SASL_PLAINTEXT://:1",
        "SSL://:1,PLAINTEXT://:2",
    ] {
        let flags = format!("{CLIENTS} --set listeners={listeners}");
        folder.refusal(&flags, "--allow-plaintext");
        folder
            .plan(&format!("{flags} --set allow.plaintext=true"))
            .unwrap();
    }
}

#[test]
fn tls_that_is_half_set_up_is_refused() {
    let folder = Folder::new();
    for (flags, reason) in [
        (
            "--set listeners=SSL://127.0.0.1:0",
            "needs ssl.keystore.location",
        ),
        (
            "--set security.inter.broker.protocol=SSL",
            "needs ssl.keystore.location",
        ),
        (
            "--metrics-listen 127.0.0.1:0 --metrics-tls",
            "needs ssl.keystore.location",
        ),
        (
            "CLIENTS --set ssl.client.auth=required",
            "needs ssl.truststore.location",
        ),
        (
            "CLIENTS --set security.inter.broker.protocol=SSL",
            "needs peer.ssl.truststore",
        ),
        (
            "PEERS --set ssl.client.auth=required",
            "ssl.client.auth would protect nothing",
        ),
        (
            "--set listener.name.plaintext.ssl.client.auth=required",
            "ssl.client.auth would protect nothing",
        ),
        (
            "CLIENTS PEERS --set ssl.client.auth=requested --set ssl.truststore.location=DIR/ca.pem",
            "could pass for a node",
        ),
        (
            "--node-id 1 --etcd 127.0.0.1:1 --peer-listen 192.0.2.1:1 --allow-plaintext --set security.inter.broker.protocol=SASL_PLAINTEXT",
            "only by certificates",
        ),
        (
            "--nodes 2 --set listeners=PLAINTEXT://127.0.0.1:1,SASL_PLAINTEXT://127.0.0.1:2",
            "at least 2 apart",
        ),
        ("NODE --etcd-cacert DIR/ca.pem", "https://"),
        ("NODE --etcd-user root", "needs --etcd-password-file"),
        ("NODE --etcd-cert DIR/node.pem", "--etcd-cacert"),
        (
            "--node-id 1 --peer-listen 127.0.0.1:0 --etcd https://127.0.0.1:1",
            "--etcd-cacert",
        ),
        (
            "NODE --set listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://:1 \
             --set listener.security.protocol.map=CONTROLLER:SSL",
            "--etcd-cacert",
        ),
    ] {
        let flags = flags.replace("CLIENTS", CLIENTS).replace("PEERS", PEERS);
        folder.refusal(
            &flags.replace("NODE", &format!("{NODE} 127.0.0.1:0")),
            reason,
        );
    }
}

#[test]
fn tls_that_is_weaker_than_it_looks_gets_a_warning() {
    let folder = Folder::new();
    let warnings = |flags: &str| {
        let plan = folder.plan(&format!("{CLIENTS} {PEERS} {flags}")).unwrap();
        plan.security.warnings.join("\n")
    };
    let required = "--set ssl.client.auth=required --set ssl.truststore.location";
    assert_eq!(warnings(&format!("{required}=DIR/other.pem")), "");
    assert!(
        warnings("--set ssl.truststore.location=DIR/ca.pem")
            .contains("no link uses ssl.truststore.location")
    );
    assert!(
        warnings("--listen 127.0.0.2:0").starts_with("clients are told to connect to 127.0.0.2")
    );
    assert!(warnings(&format!("{NODE} 127.0.0.2:0")).starts_with("other nodes are told"));
    let sasl = format!("{required}=DIR/other.pem --set listeners=SASL_SSL://127.0.0.1:0");
    assert!(warnings(&sasl).contains("listener.name.sasl_ssl.ssl.client.auth"));
    let plain = folder
        .plan("--set ssl.keystore.location=DIR/absent.jks --set ssl.keystore.type=JKS")
        .unwrap();
    assert!(plain.security.warnings[0].starts_with("no link uses ssl.keystore.location"));
}

#[test]
fn a_keystore_is_read_however_it_was_saved() {
    let folder = Folder::new();
    let (certificate, key) = (folder.read("node.crt"), folder.read("node.key"));
    let whole = folder.read("node.pem");
    let windows = format!("\u{feff}{}", whole.replace('\n', "\r\n"));
    let files: [Vec<u8>; 5] = [
        format!("Bag Attributes\n    friendlyName: node\n{certificate}{key}").into(),
        format!("{}{key}", certificate.trim_end()).into(),
        format!("  {}", whole.replace('\n', " \n  ")).into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ];
    for file in files {
        folder.write("node.pem", file);
        let security = folder.plan(&format!("{CLIENTS} {PEERS}")).unwrap().security;
        assert!(
            security.certificates.listeners[0].is_some() && security.certificates.peers.is_some()
        );
    }
    folder.write("node.pem", certificate);
    let apart = "--set ssl.key.location=DIR/node.key --set peer.ssl.key.location=DIR/node.key";
    folder.plan(&format!("{CLIENTS} {PEERS} {apart}")).unwrap();
}

#[test]
fn a_bad_keystore_is_named_with_its_remedy_and_never_quoted() {
    let folder = Folder::new();
    let (certificate, key) = (folder.read("node.crt"), folder.read("node.key"));
    let whole = folder.read("node.pem");
    let files: [(Vec<u8>, &str); 10] = [
        (
            vec![0xfe, 0xed, 0xfe, 0xed, 0, 0],
            "keytool -importkeystore",
        ),
        (vec![0x30, 0x82, 0x04, 0, 2, 1, 3], "openssl pkcs12"),
        (certificate.clone().into(), "no `-----BEGIN PRIVATE KEY"),
        (key.clone().into(), "no `-----BEGIN CERTIFICATE"),
        (
            whole.replace("PRIVATE", "ENCRYPTED PRIVATE").into(),
            "openssl pkey",
        ),
        (whole.replace('\n', " ").into(), "lines were altered"),
        (
            format!("{whole}{}{certificate}", &certificate[..200]).into(),
            "cut short",
        ),
        (format!("{whole}{key}").into(), "more than one"),
        ((folder.read("ca.pem") + &whole).into(), "not the key's"),
        (Vec::new(), "no `-----BEGIN"),
    ];
    for (file, remedy) in files {
        folder.write("node.pem", file);
        let error = folder.refusal(CLIENTS, remedy);
        assert!(error.starts_with("ssl.keystore.location: "));
        assert!(!error.contains(key.lines().nth(1).unwrap()), "{error}");
    }
}

#[test]
fn a_password_on_the_command_line_is_refused_and_not_repeated() {
    let folder = Folder::new();
    for (flags, reason) in [
        ("http://root:hunter2@127.0.0.1:1", "--etcd-password-file"),
        ("root:hunter2,x@127.0.0.1:1", "--etcd-password-file"),
        ("127.0.0.1:1/?password=hunter2", "--etcd-password-file"),
        ("127.0.0.1:1 --etcd-user root:hunter2", "takes only a name"),
        (
            "127.0.0.1:1 --etcd-user root --etcd-password-file hunter2",
            "cannot read",
        ),
        (
            "127.0.0.1:1 --etcd-user root --etcd-password=hunter2",
            "--etcd-password-file",
        ),
    ] {
        let flags = format!("--node-id 1 --peer-listen 127.0.0.1:0 --etcd {flags}");
        let error = folder.refusal(&flags, reason);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
