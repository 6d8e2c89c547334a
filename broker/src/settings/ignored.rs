//! Kafka's settings that have no effect here.

/// What becomes of a setting of Kafka's that is not in our table.
pub enum Verdict {
    /// Harmless. This is its name, with what to do instead if there is anything.
    Ignored(String),
    /// To ignore it would leave a cluster open that its operator believes closed.
    Refused(&'static str),
}

/// Whole families: features that we lack, and names that listeners or plug-ins extend.
const FAMILIES: &str = "
    alter.log.dirs. broker.heartbeat. client.quota. confluent. controlled.shutdown. controller.
    delegation.token. errors.deadletterqueue. group.consumer. group.coordinator. group.share.
    group.streams. internal.metadata. kafka.metrics. log.local.retention. log.remote. metadata.
    metrics. password.encoder. quota. remote. replica.alter.log.dirs. replica.fetch.
    replica.socket. replication.quota. rlmm.config. rsm.config. sasl. share. telemetry.
    transaction. transactional. zookeeper.";

const NAMES: &str = "
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
    advertised.host.name advertised.port alter.config.policy.class.name auto.include.jmx.reporter
    background.threads broker.id.generation.enable compression.gzip.level compression.lz4.level
    compression.zstd.level config.providers connection.failed.authentication.delay.ms
    cordoned.log.dirs create.topic.policy.class.name
    delete.records.purgatory.purge.interval.requests early.start.listeners
    fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable
    follower.replication.throttled.rate host.name initial.broker.registration.timeout.ms
    inter.broker.protocol.version leader.imbalance.per.broker.percentage
    leader.replication.throttled.rate log.cleaner.backoff.ms log.cleaner.dedupe.buffer.size
    log.cleaner.enable log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size
    log.cleaner.io.max.bytes.per.second log.cleaner.threads log.dir.failure.timeout.ms
    log.flush.interval.messages log.flush.interval.ms log.flush.offset.checkpoint.interval.ms
    log.flush.scheduler.interval.ms log.flush.start.offset.checkpoint.interval.ms
    log.index.size.max.bytes log.initial.task.delay.ms log.message.downconversion.enable
    log.message.format.version log.message.timestamp.difference.max.ms log.preallocate
    log.roll.jitter.hours log.roll.jitter.ms log.segment.delete.delay.ms
    max.connection.creation.rate max.decompressed.message.bytes
    max.incremental.fetch.session.cache.slots max.request.partition.size.limit max.request.size
    metric.reporters num.io.threads num.network.threads num.recovery.threads.per.data.dir
    num.replica.alter.log.dirs.threads num.replica.fetchers offsets.commit.required.acks
    offsets.load.buffer.size offsets.topic.compression.codec port principal.builder.class
    process.roles producer.id.expiration.check.interval.ms
    producer.purgatory.purge.interval.requests queued.max.requests
    replica.high.watermark.checkpoint.interval.ms replica.selector.class request.timeout.ms
    reserved.broker.max.id sasl.jaas.config sasl.mechanism.controller.protocol
    sasl.mechanism.inter.broker.protocol security.providers server.max.startup.time.ms
    socket.connection.setup.timeout.max.ms socket.connection.setup.timeout.ms
    socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes
    ssl.allow.dn.changes ssl.allow.san.changes ssl.cipher.suites
    ssl.endpoint.identification.algorithm ssl.engine.factory.class ssl.key.password
    ssl.keymanager.algorithm ssl.keystore.certificate.chain ssl.keystore.key ssl.keystore.password
    ssl.protocol ssl.provider ssl.secure.random.implementation ssl.trustmanager.algorithm
    ssl.truststore.certificates ssl.truststore.password unclean.leader.election.interval.ms
    unstable.api.versions.enable unstable.feature.versions.enable";

pub fn names() -> impl Iterator<Item = &'static str> {
    NAMES.split_whitespace()
}

/// The family that `name` is of, as it is shown.
pub fn family(name: &str) -> Option<String> {
    let mut families = FAMILIES.split_whitespace();
    families
        .find(|&family| name.starts_with(family))
        .map(|family| format!("{family}*"))
}

/// `None` unless it is a name that we know of.
pub fn judge(name: &str, value: &str) -> Option<Verdict> {
    if let Some(why) = protection_lacked(name, value).filter(|_| !value.is_empty()) {
        return Some(Verdict::Refused(why));
    }
    let advice = match name {
        "sasl.jaas.config" => "make users with strandline add-user or kafka-configs",
        "ssl.endpoint.identification.algorithm" => "nodes always check each other's host names",
        "ssl.key.password" | "ssl.keystore.password" | "ssl.truststore.password" => {
            "PEM files are read unencrypted"
        }
        "ssl.protocol" => "see ssl.enabled.protocols",
        "num.network.threads" => "see client.threads",
        "num.replica.fetchers" => "see peer.threads",
        "log.flush.interval.messages" | "log.flush.interval.ms" => "see durability",
        "replica.selector.class" => "client.rack is always honoured",
        _ => {
            return names()
                .find(|&known| known == name)
                .map(|it| Verdict::Ignored(it.into()));
        }
    };
    Some(Verdict::Ignored(format!("{name} ({advice})")))
}

fn protection_lacked(name: &str, value: &str) -> Option<&'static str> {
    Some(match name {
        "ssl.cipher.suites" => "the suites are fixed, and all are AEAD with forward secrecy",
        "principal.builder.class" if value.ends_with(".DefaultKafkaPrincipalBuilder") => {
            return None;
        }
        "principal.builder.class"
        | "sasl.server.callback.handler.class"
        | "ssl.engine.factory.class"
        | "ssl.provider" => "this broker loads no Java classes",
        "ssl.keystore.key" | "ssl.keystore.certificate.chain" => {
            "put it in a file, and set ssl.keystore.location"
        }
        "ssl.truststore.certificates" => "put them in a file, and set ssl.truststore.location",
        _ => return None,
    })
}
