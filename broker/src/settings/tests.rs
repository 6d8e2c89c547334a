use std::fs;

use strandline_engine::Cleanup;
use strandline_replicator::NodeId;

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Loads `file` as `server.properties`. Messages lose the temporary folder's name.
fn load(file: impl AsRef<[u8]>, sets: &[&str]) -> Result<(Settings, Vec<String>), String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("server.properties");
    fs::write(&path, file).unwrap();
    let sets: Vec<_> = sets.iter().map(ToString::to_string).collect();
    let local = |text: String| text.replace(&format!("{}/", dir.path().display()), "");
    let loaded = Settings::load(Some(&path), &sets).map_err(|error| local(error.to_string()))?;
    Ok((loaded.0, loaded.1.into_iter().map(local).collect()))
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = "# größe \\\n  ! old\n\nnum.partitions = 7 \n\tbroker.rack:zürich\n\
                log.cleanup.policy compact,\\\n    delete\ndur\\u0061bility=page\\-cache";
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let files: [Vec<u8>; 6] = [
        text.into(),
        text.replace('\n', "\r").into(),
        [b"# gr\xf6\xdfe\n", text.as_bytes()].concat(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into(),
    ];
    for file in files {
        let (settings, warnings) = load(file, &[]).unwrap();
        assert_eq!(warnings, [""; 0]);
        assert_eq!(settings.num_partitions, 7);
        assert_eq!(settings.rack(0), Some("zürich"));
        assert_eq!(settings.cleanup, Cleanup::CompactAndDelete);
        assert_eq!(settings.durability.to_string(), "page-cache");
    }
}

#[test]
fn escapes_and_continuations_follow_java() {
    let text = "a\\ b\\=c==d\\\\\ne=\\ud83d\\ude00\\tx\\\n #y\nalone\nf=C:\\users\\";
    let parsed = properties::parse(text);
    let parsed: Vec<_> = (parsed.iter())
        .map(|p| (p.line, p.name.as_str(), p.value.as_str()))
        .collect();
    let expected = [
        (1, "a b=c", "=d\\"),
        (2, "e", "😀\tx#y"),
        (4, "alone", ""),
        (5, "f", "C:users"),
    ];
    assert_eq!(parsed, expected);
}

#[test]
fn each_mistake_is_named_with_its_place_and_remedy() {
    let cases = [
        ("num.partitons=3", "did you mean num.partitions?"),
        ("LOG_RETENTION_HOURS=3", "did you mean log.retention.hours?"),
        ("retention.ms=3", "did you mean log.retention.ms?"),
        ("durability=fsnyc", "the nearest valid value is fsync"),
        ("delete.topic.enable=flase", "nearest valid value is false"),
        ("num.partitions=0", "the nearest valid value is 1"),
        ("log.roll.hours=0", "log.roll.hours must be a whole number"),
        ("log.segment.bytes=1GB", "to 2147483647"),
        ("num.partitions=3 # three", "a line of its own"),
        ("broker.rack=\"a\"", "leave out the quotes"),
        ("listeners=localhost:1", "a list of NAME://HOST:PORT"),
        ("listeners=PLAINTXT://:1", "did you mean PLAINTEXT?"),
        ("listeners=CONTROLLER://:1", "none for clients"),
        ("advertised.listeners=PLAINTEXT://:1", "clients can reach"),
        ("group.max.session.timeout.ms=5", "is above group.max"),
        ("log.retention.days=30", "did you mean log.retention."),
        (
            "authorizer.classname=StandardAuthorizer",
            "did you mean authorizer.class.name?",
        ),
        (
            "sasl.enabled.mechanism=PLAIN",
            "did you mean sasl.enabled.mechanisms?",
        ),
        (
            "sasl.enabled.mechanisms=GSSAPI\nlisteners=SASL_SSL://:1",
            "nobody could log in",
        ),
        ("super.users=User:a,User:b", "with ; between"),
        ("listeners=SSL://:1,SSL://:2", "twice"),
        (
            "listener.name.ssl.ssl.client.auht=required",
            "did you mean ssl.client.auth?",
        ),
        (
            "listener.name.ssl.ssl.cipher.suites=A",
            "cannot be honoured",
        ),
        ("ssl.client.auht=required", "did you mean ssl.client.auth?"),
        ("ssl.client.auth=true", "required or requested or none"),
        ("ssl.enabled.protocols=TLSv1.2,TLSv1", "TLSv1.2 or TLSv1.3"),
        ("ssl.enabled.protocols=", "TLSv1.2 or TLSv1.3"),
        (
            "ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
            "cannot be honoured",
        ),
        (
            "listener.name.in.ssl.client.auth=required",
            "no listener of this name",
        ),
        ("ssl.keystore.location=\"node.pem\"", "leave out the quotes"),
        (
            "advertised.listeners=PLAINTEXT://a:1,SSL://a:2\nlisteners=PLAINTEXT://:1",
            "listeners lacks the listener SSL",
        ),
        ("authorizer.class.name=Any", "no Java classes"),
    ];
    for (lines, remedy) in cases {
        let error = load(format!("# first\r\n{lines}"), &[]).unwrap_err();
        assert!(error.starts_with("server.properties:2: "), "{error}");
        assert!(error.contains(remedy), "{error}");
    }
    let error = load("IO=plain", &["io", "io=ring"]).unwrap_err();
    assert_eq!(error.lines().count(), 3, "{error}");
    assert!(error.ends_with("value is uring"), "{error}");
    assert!(
        load(b"i\0o\0", &[])
            .unwrap_err()
            .contains("save the file as UTF-8")
    );
    assert!(
        load(b"broker.rack=z\xfcrich", &[])
            .unwrap_err()
            .contains(":1: this is not UTF-8")
    );
    assert!(
        load(vec![b'#'; 2 << 20], &[])
            .unwrap_err()
            .contains("1 MiB")
    );
}

#[test]
fn a_file_for_a_combined_kafka_node_loads_with_warnings() {
    let file = "process.roles=broker,controller\n\
        listeners=CONTROLLER://:9093,PLAINTEXT://:9092\n\
        advertised.listeners=PLAINTEXT://[::1]:19092,CONTROLLER://localhost:9093\n\
        inter.broker.listener.name=PLAINTEXT\n\
        controller.listener.names=CONTROLLER\n\
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL\n\
        ssl.key.password=secret";
    let (settings, warnings) = load(file, &[]).unwrap();
    let [listener] = &settings.listeners().for_clients()[..] else {
        panic!("not one listener")
    };
    let addresses =
        [&listener.listen, &listener.advertised].map(|it| it.as_ref().unwrap().to_string());
    assert_eq!(addresses, ["0.0.0.0:9092", "[::1]:19092"]);
    let expected = "these settings have no effect here: process.roles, ssl.key.password (PEM files are read unencrypted)";
    assert_eq!(warnings, [expected]);
}

#[test]
fn lines_of_published_files_load_with_one_warning() {
    let file = "broker.id=4\nlog.dir=/data\nport=9092\nhost.name=a\nadvertised.host.name=a\nmax.request.size=1\n\
        message.max.bytes=104857600\ncruise.control.metrics.topic=m\nssl.keystore.type=JKS\n\
        listener.name.internal.ssl.keystore.location=a.jks\nlistener.name.internal.plain.sasl.jaas.config=M required;\n\
        listeners=PLAINTEXT://:9092,SASL_SSL://:9093\nzookeeper.connect=z\ngroup.consumer.max.session.timeout.ms=1";
    let (settings, warnings) = load(file, &[]).unwrap();
    assert_eq!(
        (settings.node_id, settings.listeners().for_clients().len()),
        (Some(4), 2)
    );
    assert_eq!(settings.log_dirs, [std::path::Path::new("/data")]);
    assert!(
        warnings.len() == 1 && warnings[0].ends_with("zookeeper.*, the unknown name on line 8"),
        "{warnings:?}"
    );
}

#[test]
fn tls_is_used_wherever_a_listener_asks_for_it() {
    let named = "listeners=IN://:1,OUT://:2\ninter.broker.listener.name=IN\n\
                 listener.security.protocol.map=";
    for (file, expected) in [
        ("listeners=PLAINTEXT://:1".into(), (Some(1), false, false)),
        (
            "listeners=PLAINTEXT://:1,SSL://:2".into(),
            (Some(2), true, false),
        ),
        ("advertised.listeners=SSL://a:1".into(), (None, true, false)),
        (
            "security.inter.broker.protocol=ssl".into(),
            (None, false, true),
        ),
        (
            format!("{named}IN:SSL,OUT:PLAINTEXT"),
            (Some(2), false, true),
        ),
        (
            format!("{named}IN:PLAINTEXT,OUT:SSL"),
            (Some(2), true, false),
        ),
    ] {
        let (settings, _) = load(&file, &[]).unwrap();
        let (listeners, first) = (
            settings.listeners(),
            settings.listeners().for_clients().remove(0),
        );
        let found = (
            first.listen.map(|it| it.port),
            first.tls.is_some(),
            listeners.peer_protocols().any(Protocol::has_tls),
        );
        assert_eq!(found, expected, "{file}");
    }
}

#[test]
fn a_misplaced_secret_is_refused_and_not_repeated() {
    let key = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----";
    let inline = format!("ssl.keystore.key={key}");
    for set in [
        "ssl.key.password=hunter2",
        "ssl.key.password hunter2",
        "ssl.key.password:hunter2=",
        "ssl.key.password-hunter2",
        "SSL_KEYSTORE_PASSWORD=hunter2",
        "sasl.jaas.config=Module required password=hunter2;",
        "listeners=SSL://user:hunter2@a:1",
        &inline,
    ] {
        let error = load("", &[set]).unwrap_err();
        assert!(
            error.starts_with("--set") && !error.contains("hunter2"),
            "{error}"
        );
    }
    for file in [&inline, "ssl.keystore.key=hunter2"] {
        let error = load(file, &[]).unwrap_err();
        assert!(
            error.contains("ssl.keystore.location") && !error.contains("hunter2"),
            "{error}"
        );
    }
    let (settings, warnings) = load(
        format!("ssl.keystore.password=hunter2\nsasl.hunter2=hunter2\n{key}"),
        &[],
    )
    .unwrap();
    assert!(!format!("{:?} {warnings:?}", settings.describe()).contains("hunter2"));
}

#[test]
fn a_password_is_the_one_line_of_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |text: &str| {
        fs::write(&file, text).unwrap();
        password("--password-file", file.path()).map_err(|error| error.to_string())
    };
    for text in [" a b", " a b\n  \n", "\u{feff} a b\r\n\r\n"] {
        assert_eq!(read(text).unwrap(), " a b");
    }
    assert!(read("\n").unwrap_err().contains("empty"));
    assert!(
        read("root\nhunter2")
            .unwrap_err()
            .ends_with("more than one line")
    );
}

#[test]
fn the_finer_unit_wins_and_the_command_line_wins_over_that() {
    let retention = |file, sets| load(file, sets).unwrap().0.retention_time;
    let both = "log.retention.minutes=120\nlog.retention.hours=5";
    assert_eq!(retention("", &[]), Some(168 * HOUR));
    assert_eq!(retention(both, &[]), Some(2 * HOUR));
    assert_eq!(retention(both, &["log.retention.hours=1"]), Some(HOUR));
    assert_eq!(retention("log.retention.hours=-1", &[]), None);
}

#[test]
fn nodes_take_racks_in_turn() {
    let (settings, _) = load("", &["node.racks=a, b"]).unwrap();
    assert_eq!(
        [0, 1, 2].map(|i| settings.rack(i).unwrap()),
        ["a", "b", "a"]
    );
}

#[test]
fn a_topic_overrides_the_broker_which_overrides_the_defaults() {
    let (broker, _) = load("log.segment.bytes=5000\nlog.retention.ms=1", &[]).unwrap();
    let (defaults, mut topic) = (cluster(&[&broker]), TopicSettings::default());
    topic.set("retention.ms", "-1").unwrap();
    topic.set("flush.ms", "1").unwrap();
    topic
        .append("cleanup.policy", "compact", &defaults)
        .unwrap();
    topic
        .subtract("cleanup.policy", "delete", &defaults)
        .unwrap();

    let resolved = topic.resolve(&defaults, 5).unwrap();
    let expected = broker.log_config().retention_time(None);
    assert_eq!(resolved.log, expected.cleanup(Cleanup::Compact));
    assert_eq!(resolved.min_isr, 3);
    let described = topic.describe(&defaults, 5);
    for (name, value, source) in [
        ("retention.ms", "-1", Source::Topic),
        ("segment.bytes", "5000", Source::Broker),
        ("min.insync.replicas", "3", Source::Default),
    ] {
        let found = described.iter().find(|found| found.name == name).unwrap();
        assert_eq!(
            (found.value.as_deref(), found.source),
            (Some(value), source)
        );
    }

    let before = topic.clone();
    for (name, value, remedy) in [
        ("retension.ms", "1", "did you mean retention.ms?"),
        ("log.retention.ms", "1", "did you mean retention.ms?"),
        ("cleanup.policy", "compat", "value is compact"),
        ("compression.type", "lz5", "value is lz4"),
        ("flush.ms", "banana", "a whole number"),
        ("remote.storage.enable", "true", "must be false"),
    ] {
        let error = topic.set(name, value).unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
    assert_eq!(topic, before);
    topic.set("min.compaction.lag.ms", "2").unwrap();
    topic.set("max.compaction.lag.ms", "1").unwrap();
    assert!(topic.check(&defaults).is_err());
}

fn cluster(nodes: &[&Settings]) -> ClusterDefaults {
    let mut nodes = (1..)
        .map(NodeId::new)
        .zip(nodes.iter().map(|it| it.topic_defaults()));
    ClusterDefaults::new(nodes.next().unwrap(), nodes)
}

#[test]
fn where_nodes_disagree_the_default_that_keeps_the_most_counts() {
    for (one, other, name, expected) in [
        ("log.retention.hours=1", "", "retention.ms", "604800000"),
        (
            "log.retention.ms=9",
            "log.retention.ms=10",
            "retention.ms",
            "10",
        ),
        ("log.retention.ms=-1", "", "retention.ms", "-1"),
        ("log.retention.bytes=5", "", "retention.bytes", "-1"),
        (
            "unclean.leader.election.enable=true",
            "",
            "unclean.leader.election.enable",
            "false",
        ),
        ("min.insync.replicas=1", "", "min.insync.replicas", "2"),
        ("min.insync.replicas=3", "", "min.insync.replicas", "3"),
        (
            "log.cleanup.policy=compact,delete",
            "",
            "cleanup.policy",
            "delete",
        ),
        (
            "log.cleanup.policy=compact,delete",
            "log.cleanup.policy=compact",
            "cleanup.policy",
            "compact",
        ),
        ("log.cleanup.policy=compact", "", "cleanup.policy", "delete"),
        ("log.cleanup.policy=compact", "", "retention.ms", "-1"),
    ] {
        let [one, other] = [one, other].map(|file| load(file, &[]).unwrap().0);
        for defaults in [cluster(&[&one, &other]), cluster(&[&other, &one])] {
            let described = TopicSettings::default().describe(&defaults, 3);
            let found = described.into_iter().find(|it| it.name == name).unwrap();
            assert_eq!(found.value.unwrap(), expected, "{defaults:?}");
            assert_eq!(defaults.disagreements().len(), 1, "{defaults:?}");
        }
        assert_eq!(cluster(&[&one, &one]).disagreements(), [""; 0]);
    }
}

#[test]
fn a_default_that_crosses_a_topics_own_compaction_lag_gives_way() {
    let (broker, _) = load("log.cleaner.max.compaction.lag.ms=5", &[]).unwrap();
    let mut topic = TopicSettings::default();
    topic.set("min.compaction.lag.ms", "3600000").unwrap();
    let log = topic.resolve(&cluster(&[&broker]), 1).unwrap().log;
    assert_eq!(log.get_max_compaction_lag(), Some(HOUR));
}

#[test]
fn the_engine_takes_whatever_the_table_does() {
    let values = ["-1", "0", "1", "61", "2147483647", "9223372036854775807"];
    for name in TABLE.iter().filter_map(|row| row.topic_name) {
        for value in values {
            let mut topic = TopicSettings::default();
            if topic.set(name, value).is_ok() {
                let resolved = topic.resolve(&cluster(&[&Settings::default()]), 3).unwrap();
                assert!(resolved.log.check().is_ok(), "{name}={value}");
            }
        }
    }
}

#[test]
fn the_manual_lists_the_table() {
    let rows = |of_topics| {
        let rows = TABLE
            .iter()
            .filter(move |row| row.topic_name.is_some() == of_topics);
        rows.map(|row| {
            let cell = |text: &str| match text {
                "" => " |".to_owned(),
                _ => format!(" `{text}` |"),
            };
            let names: String = row
                .topic_name
                .into_iter()
                .chain([row.name])
                .map(cell)
                .collect();
            format!("|{names}{} {} |\n", cell(row.default), row.meaning)
        })
    };
    for of_topics in [false, true] {
        let table = format!("--- |\n{}\n", String::from_iter(rows(of_topics)));
        let manual = include_str!("../../../docs/reference/settings.md");
        assert!(
            manual.contains(&table),
            "docs/reference/settings.md needs:\n{table}"
        );
    }
}

#[test]
fn a_listener_that_would_bypass_the_others_checks_stays_closed() {
    let inner = "listeners=OUT://:1,IN://:2\ninter.broker.listener.name=IN\nlistener.security.protocol.map=IN:PLAINTEXT,OUT:";
    for (file, open) in [
        (format!("{inner}SASL_SSL"), 1),
        (
            format!(
                "{inner}SASL_SSL\nauthorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"
            ),
            2,
        ),
        (format!("{inner}SSL"), 2),
        (
            "listeners=SSL://:1,PLAINTEXT://:2\nssl.client.auth=required".into(),
            1,
        ),
    ] {
        let (settings, warnings) = load(&file, &[]).unwrap();
        assert_eq!(settings.listeners().for_clients().len(), open, "{file}");
        assert_eq!(warnings.concat().contains("stays closed"), open == 1);
    }
    assert!(load("authorizer.class=StandardAuthorizer", &[]).is_err());
}
