//! Every setting that has an effect: its names, default, range and meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use rustls::SupportedProtocolVersion;
use strandline_engine::{Cleanup, Codec, Durability, IoMode, ReadMode, TimestampType};

use tracing::level_filters::LevelFilter;

use super::access::{self, Mechanism};
use super::address::{self, Address, NamedAddress};
use super::kind::{HasKind, Kind};
use super::listeners::{self, Overrides, Protocol};
use super::principal_rules::PrincipalRules;
use super::ssl::{self, ClientAuth};
use super::value::{self, INT, LONG, Parsed, millis, number, optional, time_limit};
use crate::stderr::LogFormat;

pub struct Row {
    pub name: &'static str,
    /// Its name in a topic's settings, if a topic can override it.
    pub topic_name: Option<&'static str>,
    /// Empty if there is none, or if it depends on the cluster.
    pub default: &'static str,
    pub meaning: &'static str,
    pub kind: Kind,
    pub apply: fn(&mut Settings, &str) -> Parsed<()>,
}

/// Declares the fields of [`Settings`], their defaults and their rows together.
macro_rules! table {
    ($(
        $(#[doc = $doc:literal])+
        $vis:vis $field:ident: $type:ty = $name:literal $(or $topic_name:literal)?,
        $default:literal, $parse:expr;
    )+) => {
        /// A broker's settings.
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($(#[doc = $doc])+ $vis $field: $type,)+
            /// What `listener.name.*` gives.
            pub(super) listener_overrides: Overrides,
            /// The values that are not defaults, by the names of their rows.
            pub(super) given: BTreeMap<&'static str, String>,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: $parse($default).expect("defaults are valid"),)+
                    listener_overrides: Overrides::new(),
                    given: BTreeMap::new(),
                }
            }
        }

        pub const TABLE: &[Row] = &[$(Row {
            name: $name,
            topic_name: [$(Some($topic_name),)? None][0],
            default: $default,
            meaning: concat!($($doc),+).trim_ascii(),
            kind: <$type>::KIND,
            apply: |settings, text| $parse(text).map(|value| settings.$field = value),
        }),+];
    };
}

table! {
    /// Where the logs are kept, unless `--data-dir` says: one directory on each disk. Also `log.dir`.
    pub log_dirs: Vec<PathBuf> = "log.dirs",
        "", |v| Parsed::Ok(value::list(v).map(PathBuf::from).collect());
    /// This node's id, with etcd, unless `--node-id` says. Also `broker.id`.
    pub node_id: Option<u32> = "node.id", "", |v| optional(v, |v| number(v, 0..=INT));
    /// Ours. The etcd that the cluster's nodes share, unless `--etcd` says.
    pub(super) etcd: Option<String> = "etcd", "", value::text;
    /// Ours. As `--etcd-prefix`: it keeps this cluster's keys apart from others' in the same etcd.
    pub(super) etcd_prefix: Option<String> = "etcd.prefix", "", value::text;
    /// Ours. As `--etcd-cacert`: a PEM file with the authorities of etcd's certificates.
    pub(super) etcd_cacert: Option<PathBuf> = "etcd.cacert", "", value::path;
    /// Ours. As `--etcd-cert`: a PEM file with the certificate to show etcd, and its key.
    pub(super) etcd_cert: Option<PathBuf> = "etcd.cert", "", value::path;
    /// Ours. As `--etcd-key`: that key, if it is kept apart.
    pub(super) etcd_key: Option<PathBuf> = "etcd.key", "", value::path;
    /// Ours. As `--etcd-user`: the user to log in to etcd as.
    pub(super) etcd_user: Option<String> = "etcd.user", "", value::text;
    /// Ours. As `--etcd-password-file`: a file whose one line is that user's password.
    pub(super) etcd_password_file: Option<PathBuf> = "etcd.password.file", "", value::path;
    /// Ours. The `HOST:PORT` at which to listen for other nodes, unless `--peer-listen` says.
    pub peer_listen: Option<Address> = "peer.listen", "", |v| optional(v, address::any_address);
    /// Ours. The `HOST:PORT` at which other nodes reach that listener. By default, the address listened on.
    pub advertised_peer: Option<Address> = "advertised.peer.address",
        "", |v| optional(v, address::reachable_address);
    /// Where to listen for clients, as a list of `NAME://HOST:PORT`. An empty host is every interface.
    pub(super) listeners: Vec<NamedAddress> = "listeners", "", address::named_addresses;
    /// Where the clients of each listener are told to connect. By default, the address listened on.
    pub(super) advertised_listeners: Vec<NamedAddress> = "advertised.listeners",
        "", address::named_addresses;
    /// The protocol of each listener's name: `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
    pub(super) listener_protocols: Vec<(String, Protocol)> = "listener.security.protocol.map",
        "", listeners::protocol_map;
    /// Listeners that are never opened, as the metadata store does a controller's work.
    pub(super) controller_listeners: Vec<String> = "controller.listener.names",
        "", listeners::names;
    /// Replication uses `peer.listen`, with mutual TLS if this listener has TLS. The listener itself serves clients.
    pub(super) inter_broker_listeners: Vec<String> = "inter.broker.listener.name",
        "", listeners::names;
    /// Ours. As `--allow-plaintext`: whether to listen beyond loopback without TLS.
    pub allow_plaintext: bool = "allow.plaintext", "false", value::switch;
    /// Ours. As `--metrics-listen`: the `HOST:PORT` at which to answer `/metrics` and `/ready`.
    pub metrics_listen: Option<Address> = "metrics.listen", "", |v| optional(v, address::any_address);
    /// Ours. As `--metrics-tls`: whether those are answered over TLS, with the `ssl.*` settings.
    pub metrics_use_tls: bool = "metrics.tls", "false", value::switch;
    /// Ours. As `--log-level`: the least that is logged, of `error`, `warn`, `info`, `debug` and `trace`.
    pub(crate) log_level: LevelFilter = "log.level", "info", value::log_level;
    /// Ours. As `--log-format`: `text`, or `json` for one object on each line.
    pub(crate) log_format: LogFormat = "log.format", "text", value::log_format;
    /// This node's rack, for placing replicas and for `client.rack`.
    pub(super) broker_rack: Option<String> = "broker.rack", "", |v| optional(v, value::rack);
    /// Ours. With `--nodes`, a list of racks that the nodes take in turn.
    pub(super) node_racks: Vec<String> = "node.racks",
        "", |v| value::list(v).map(value::rack).collect::<Parsed<_>>();

    /// `SSL` or `SASL_SSL` for mutual TLS between nodes.
    pub(super) inter_broker_protocol: Protocol = "security.inter.broker.protocol", "PLAINTEXT", listeners::protocol;
    /// A PEM file with the node's certificate, then any intermediate ones, and its key.
    pub(super) keystore: Option<PathBuf> = "ssl.keystore.location", "", value::path;
    /// Ours. A PEM file with the key, if it is kept apart from the certificate.
    pub(super) key: Option<PathBuf> = "ssl.key.location", "", value::path;
    /// Whatever this says, only PEM can be read.
    _keystore_type: () = "ssl.keystore.type", "PEM", ssl::store_type;
    /// A PEM file with the authorities whose certificates clients may show.
    pub(super) truststore: Option<PathBuf> = "ssl.truststore.location", "", value::path;
    /// Whatever this says, only PEM can be read.
    _truststore_type: () = "ssl.truststore.type", "PEM", ssl::store_type;
    /// Whether a client's certificate is `required`, `requested` (checked if shown), or `none`.
    pub client_auth: ClientAuth = "ssl.client.auth", "none", ssl::client_auth;
    /// The versions of TLS that clients may use.
    pub(super) tls_versions: Vec<&'static SupportedProtocolVersion> = "ssl.enabled.protocols",
        "TLSv1.2,TLSv1.3", ssl::versions;
    /// How a certificate's subject becomes a user's name. By default, it is the name.
    pub(super) principal_rules: PrincipalRules = "ssl.principal.mapping.rules", "DEFAULT", PrincipalRules::parse;
    /// Ours. The certificate and key shown to other nodes. By default, those shown to clients.
    pub(super) peer_keystore: Option<PathBuf> = "peer.ssl.keystore.location", "", value::path;
    /// Ours. That key, if it is kept apart.
    pub(super) peer_key: Option<PathBuf> = "peer.ssl.key.location", "", value::path;
    /// Ours. The authorities whose certificates make a node. By default, `ssl.truststore.location`.
    pub(super) peer_truststore: Option<PathBuf> = "peer.ssl.truststore.location", "", value::path;

    /// How clients may log in at a listener with SASL.
    pub(super) mechanisms: Vec<Mechanism> = "sasl.enabled.mechanisms",
        "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN", access::mechanisms;
    /// How long a login lasts before the client must log in again on its connection; 0 for no limit.
    pub(super) session_lifetime: Duration = "connections.max.reauth.ms", "0", |v| millis(v, 0..=LONG);
    /// `StandardAuthorizer`, or Kafka's full name for it, to check every request against the ACLs.
    pub has_authorizer: bool = "authorizer.class.name", "", access::authorizer;
    /// The principals that bypass the ACLs, as `User:A;User:B`.
    pub super_users: BTreeSet<String> = "super.users", "", access::users;
    /// Whether a resource that no ACL names is open to all.
    pub allows_without_acl: bool = "allow.everyone.if.no.acl.found", "false", value::switch;

    /// The largest request. A larger one closes its connection.
    pub socket_request_max_bytes: usize = "socket.request.max.bytes",
        "104857600", |v| number(v, 1024..=INT);
    /// The bytes of requests that a node holds at once, beside one that may overdraw, and never less
    /// than `socket.request.max.bytes`. Kafka's -1 gives the default.
    pub queued_max_request_bytes: usize = "queued.max.request.bytes",
        "104857600", |v| if v == "-1" { Ok(100 << 20) } else { number(v, 1024..=LONG) };
    /// Ours. The bytes that a node holds for requests that it has read: fetched records, other
    /// replies, long polls and unanswered writes. One reply that is larger still may go over.
    pub queued_max_response_bytes: usize = "queued.max.response.bytes",
        "268435456", |v| number(v, 1024..=LONG);
    /// How many clients may be connected to a node.
    pub max_connections: usize = "max.connections", "10000", |v| number(v, 1..=INT);
    /// How many connections to a node one IP address may have.
    pub max_connections_per_ip: usize = "max.connections.per.ip", "2147483647", |v| number(v, 0..=INT);
    /// Other limits for some addresses, as `IP:COUNT,IP:COUNT`.
    pub max_connections_by_ip: BTreeMap<IpAddr, usize> = "max.connections.per.ip.overrides", "", access::limits_by_ip;
    /// Ours. How many connections one user may have. It does not bind super users.
    pub max_connections_per_user: usize = "max.connections.per.user", "2147483647", |v| number(v, 0..=INT);
    /// Ours. Other limits for some users, as `NAME:COUNT;NAME:COUNT`.
    pub max_connections_by_user: BTreeMap<String, usize> = "max.connections.per.user.overrides", "", access::limits_by_name;
    /// Ours. How many connections one user may have with one client id. It does not bind super users.
    pub max_connections_per_client: usize = "max.connections.per.client", "2147483647", |v| number(v, 0..=INT);
    /// Ours. Other limits for some client ids, as `ID:COUNT;ID:COUNT`.
    pub max_connections_by_client: BTreeMap<String, usize> = "max.connections.per.client.overrides", "", access::limits_by_name;
    /// A silent connection is closed after this long; -1 for never.
    pub connections_max_idle: Option<Duration> = "connections.max.idle.ms",
        "600000", |v| time_limit(v, 1);
    /// Ours. How long a request may take to arrive, and a reply to be read.
    pub connections_max_stall: Duration = "connections.max.stall.ms",
        "30000", |v| millis(v, 1..=INT);
    /// The most that one fetch returns, unless its first batch is larger.
    pub fetch_max_bytes: usize = "fetch.max.bytes", "57671680", |v| number(v, 1024..=INT);

    /// Whether a topic is created on first use.
    pub auto_create_topics: bool = "auto.create.topics.enable", "true", value::switch;
    /// Whether topics can be deleted.
    pub delete_topics: bool = "delete.topic.enable", "true", value::switch;
    /// The partitions of a topic whose creator does not say.
    pub num_partitions: u32 = "num.partitions", "1", |v| number(v, 1..=100_000);
    /// The replicas of a topic whose creator does not say. By default, the lesser of 3 and the
    /// nodes, with more as nodes appear.
    pub default_replication_factor: Option<usize> = "default.replication.factor",
        "", |v| optional(v, |v| number(v, 1..=32_767));
    /// How many replicas must be in sync for anything to be committed. By default, a majority.
    pub(super) min_isr: Option<u32> = "min.insync.replicas" or "min.insync.replicas",
        "", |v| optional(v, |v| number(v, 1..=32_767));
    /// Whether a replica that may lack committed records is elected when no other can be.
    pub(super) unclean_elections: bool =
        "unclean.leader.election.enable" or "unclean.leader.election.enable", "false", value::switch;
    /// How far behind a follower may be and stay in sync. Give every node the same.
    pub replica_lag_time_max: Duration = "replica.lag.time.max.ms",
        "10000", |v| millis(v, 100..=3_600_000);
    /// A node's lease: how soon after its death its partitions get new leaders.
    pub broker_session_timeout: Duration = "broker.session.timeout.ms",
        "2000", |v| millis(v, 100..=3_600_000);
    /// Whether leadership returns to a partition's first replica.
    pub(super) auto_leader_rebalance: bool = "auto.leader.rebalance.enable", "true", value::switch;
    /// How long the first replica must be in sync before leadership returns to it.
    pub(super) leader_rebalance_delay: Duration = "leader.imbalance.check.interval.seconds",
        "30", value::seconds;

    /// The largest batch. None may be over 64 MiB, whatever this says.
    pub(super) max_batch_bytes: u32 = "message.max.bytes" or "max.message.bytes",
        "1048588", |v| number(v, 61..=INT);
    /// The codec that batches are stored in: `producer`, `uncompressed`, `gzip`, `snappy`, `lz4` or `zstd`.
    pub(super) codec: Option<Codec> = "compression.type" or "compression.type", "producer", value::codec;
    /// The size at which a segment rolls.
    pub(super) segment_bytes: u32 = "log.segment.bytes" or "segment.bytes",
        "1073741824", |v| number(v, 61..=INT);
    /// The age at which a segment rolls. Also `log.roll.hours`.
    pub(super) segment_age: Duration = "log.roll.ms" or "segment.ms",
        "604800000", |v| millis(v, 1..=LONG);
    /// The bytes between two index entries.
    pub(super) index_interval_bytes: u32 = "log.index.interval.bytes" or "index.interval.bytes",
        "4096", |v| number(v, 0..=INT);
    /// `delete`, `compact`, or both.
    pub(super) cleanup: Cleanup = "log.cleanup.policy" or "cleanup.policy",
        "delete", value::cleanup;
    /// How long records are kept; -1 for no limit. Also `log.retention.minutes` and
    /// `log.retention.hours`, of which the finest unit given counts.
    pub(super) retention_time: Option<Duration> = "log.retention.ms" or "retention.ms",
        "604800000", |v| time_limit(v, 0);
    /// How much of a partition is kept; -1 for all.
    pub(super) retention_bytes: Option<u64> = "log.retention.bytes" or "retention.bytes",
        "-1", value::size_limit;
    /// How long compaction keeps a tombstone.
    pub(super) tombstone_retention: Duration =
        "log.cleaner.delete.retention.ms" or "delete.retention.ms",
        "86400000", |v| millis(v, 0..=LONG);
    /// Compaction leaves younger records alone.
    pub(super) min_compaction_lag: Duration =
        "log.cleaner.min.compaction.lag.ms" or "min.compaction.lag.ms",
        "0", |v| millis(v, 0..=LONG);
    /// A record this old makes compaction due.
    pub(super) max_compaction_lag: Option<Duration> =
        "log.cleaner.max.compaction.lag.ms" or "max.compaction.lag.ms",
        "9223372036854775807", |v| time_limit(v, 1);
    /// The share of a log that must be new for compaction to be due.
    pub(super) min_dirty_ratio: f64 =
        "log.cleaner.min.cleanable.ratio" or "min.cleanable.dirty.ratio", "0.5", value::ratio;
    /// `CreateTime` or `LogAppendTime`.
    pub(super) timestamp_type: TimestampType =
        "log.message.timestamp.type" or "message.timestamp.type",
        "CreateTime", value::timestamp_type;
    /// How far a producer's timestamp may lie in the past.
    pub(super) timestamp_before_max: Option<Duration> =
        "log.message.timestamp.before.max.ms" or "message.timestamp.before.max.ms",
        "9223372036854775807", |v| time_limit(v, 0);
    /// How far a producer's timestamp may lie in the future.
    pub(super) timestamp_after_max: Option<Duration> =
        "log.message.timestamp.after.max.ms" or "message.timestamp.after.max.ms",
        "3600000", |v| time_limit(v, 0);
    /// A silent idempotent producer is forgotten after this long. In Kafka, a topic cannot set it.
    pub(super) producer_expiry: Duration =
        "producer.id.expiration.ms" or "producer.id.expiration.ms",
        "86400000", |v| millis(v, 1..=LONG);
    /// How often retention and compaction look for work.
    pub maintenance_interval: Duration = "log.retention.check.interval.ms",
        "300000", |v| millis(v, 1..=INT);

    /// Ours. `fsync` syncs a write before it is acknowledged; `page-cache` does not, as in Kafka.
    pub durability: Durability = "durability", "fsync", value::durability;
    /// Ours. `uring`, `plain` system calls, or `auto` for io_uring where the host allows it.
    pub io: IoMode = "io", "auto", value::io;
    /// Ours. `mapped` serves segments from their mappings; `copied` reads them with `pread`.
    pub read_mode: ReadMode = "read.mode", "mapped", value::read_mode;
    /// Ours. The size of each node's journal, from 16 KiB to 4 GiB.
    pub journal_bytes: u64 = "journal.bytes", "268435456", |v| number(v, 16 << 10..=4 << 30);
    /// Ours. The memory in which each node keeps recent batches, for followers and consumers.
    pub cache_bytes: usize = "cache.bytes", "134217728", |v| number(v, 0..=LONG);
    /// Ours. The threads that serve clients, for all the nodes of a process. By default, one for each core.
    pub client_threads: Option<usize> = "client.threads", "", |v| optional(v, |v| number(v, 1..=1024));
    /// Ours. Each node's threads that stream to and from other nodes. Each has two connections to every
    /// node with a higher id. By default, half the cores, from 1 to 16.
    pub peer_threads: Option<usize> = "peer.threads", "", |v| optional(v, |v| number(v, 1..=256));
    /// Ours. Each node's threads that read from the disk, for consumers and followers that are far behind.
    pub reader_threads: usize = "reader.threads", "4", |v| number(v, 1..=256);
    /// Ours. How many bytes of one partition a follower may have yet to acknowledge. Give every node the same.
    pub partition_window_bytes: usize = "peer.partition.window.bytes", "8388608", |v| number(v, 1..=1 << 30);
    /// Ours. The same over all the partitions that share a connection.
    pub connection_window_bytes: usize = "peer.connection.window.bytes", "33554432", |v| number(v, 1..=1 << 30);
    /// Ours. Each node reads its cold segments within this time, to find rot, at 4 MiB/s or more.
    pub scrub_period: Duration = "scrub.period.ms", "604800000", |v| millis(v, 1..=LONG);
    /// Ours. A fixed rate for that scrub, which overrides the period; 0 for never.
    pub scrub_bytes_per_second: Option<u64> = "scrub.bytes.per.second",
        "", |v| optional(v, |v| number(v, 0..=LONG));
    /// Ours. How long after a node's start that scrub begins.
    pub scrub_delay: Duration = "scrub.delay.ms", "600000", |v| millis(v, 0..=INT);
    /// Ours. How long it rests between two passes.
    pub scrub_rest: Duration = "scrub.rest.ms", "86400000", |v| millis(v, 1..=LONG);

    /// The partitions of `__consumer_offsets`, when it is created.
    pub offsets_partitions: u32 = "offsets.topic.num.partitions", "50", |v| number(v, 1..=1000);
    /// That topic's replication factor. By default, the lesser of 3 and the nodes.
    pub offsets_replication_factor: Option<usize> = "offsets.topic.replication.factor",
        "", |v| optional(v, |v| number(v, 1..=32_767));
    /// The size of its segments, from 16 MiB.
    pub offsets_segment_bytes: u32 = "offsets.topic.segment.bytes",
        "104857600", |v| number(v, 16 << 20..=INT);
    /// How long a commit waits for the replicas.
    pub offsets_commit_timeout: Duration = "offsets.commit.timeout.ms",
        "5000", |v| millis(v, 1..=INT);
    /// How long a group without members keeps its offsets.
    pub offsets_retention: Duration = "offsets.retention.minutes", "10080", value::minutes;
    /// How often expired offsets are looked for.
    pub offsets_check_interval: Duration = "offsets.retention.check.interval.ms",
        "600000", |v| millis(v, 1..=INT);
    /// The longest metadata that can be committed with an offset.
    pub offset_metadata_max_bytes: usize = "offset.metadata.max.bytes",
        "4096", |v| number(v, 0..=32_767);
    /// How long a new group waits for more members.
    pub group_initial_rebalance_delay: Duration = "group.initial.rebalance.delay.ms",
        "3000", |v| millis(v, 0..=INT);
    /// The shortest session timeout that a member may ask for.
    pub group_min_session_timeout: Duration = "group.min.session.timeout.ms",
        "6000", |v| millis(v, 1..=INT);
    /// The longest such timeout.
    pub group_max_session_timeout: Duration = "group.max.session.timeout.ms",
        "1800000", |v| millis(v, 1..=INT);
    /// The session timeout of a member of the consumer protocol.
    pub consumer_session_timeout: Duration = "group.consumer.session.timeout.ms",
        "45000", |v| millis(v, 1..=INT);
    /// How often such a member is told to send a heartbeat, but at least three times in a session.
    pub consumer_heartbeat_interval: Duration = "group.consumer.heartbeat.interval.ms",
        "5000", |v| millis(v, 1..=INT);
    /// How many members a group may have.
    pub group_max_size: usize = "group.max.size", "10000", |v| number(v, 1..=INT);
    /// Ours. The memory for a node's groups and offsets. Past it, new ones are refused.
    pub group_memory_max_bytes: usize = "group.memory.max.bytes",
        "268435456", |v| number(v, 1024..=LONG);
    /// The longest timeout that a transaction may ask for. None may be over 15 minutes, whatever this says.
    pub transaction_max_timeout: Duration = "transaction.max.timeout.ms",
        "900000", |v| millis(v, 1..=INT);
}

/// Other names for a row, the coarsest first, and how many milliseconds their units hold.
pub const COARSER: [(&str, &str, i64); 3] = [
    ("log.roll.hours", "log.roll.ms", 3_600_000),
    ("log.retention.hours", "log.retention.ms", 3_600_000),
    ("log.retention.minutes", "log.retention.ms", 60_000),
];

/// Older names for a row. As in Kafka, the row's own wins.
pub const OLDER: [(&str, &str); 2] = [("broker.id", "node.id"), ("log.dir", "log.dirs")];

pub fn row(name: &str) -> Option<&'static Row> {
    TABLE.iter().find(|row| row.name == name)
}

pub fn topic_row(name: &str) -> Option<&'static Row> {
    TABLE.iter().find(|row| row.topic_name == Some(name))
}

/// The rows that a topic can override, each with its name there.
pub fn topic_rows() -> impl Iterator<Item = (&'static str, &'static Row)> {
    TABLE.iter().filter_map(|row| Some((row.topic_name?, row)))
}
