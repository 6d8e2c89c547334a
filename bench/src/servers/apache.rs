//! Starts three of Apache Kafka's brokers, each with a controller.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{BROKERS, Cluster, Process, free_addresses};

const CLUSTER_ID: &str = "strandline-bench-kafka";

/// As Kafka's own start script sets them.
const JVM_OPTIONS: [&str; 7] = [
    "-server",
    "-Xms1g",
    "-Xmx1g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:MaxInlineLevel=15",
];

const TUNING: &str = "\
# The kernel sizes the sockets' buffers better than the defaults of 64 and 100 KiB do.
socket.send.buffer.bytes=-1
socket.receive.buffer.bytes=-1
replica.socket.receive.buffer.bytes=-1
# A fetcher syncs its partitions one after another.
num.replica.fetchers=4
# One for each of the generator's connections, as a thread that syncs serves no other.
num.io.threads=16
# A trial's files must be gone before the next one begins.
log.segment.delete.delay.ms=100
log.initial.task.delay.ms=100
# Retention must keep up within a trial.
log.retention.check.interval.ms=1000

";

/// As the name of the server's jar has it.
pub fn kafka_version(jars: &Path) -> Option<String> {
    fs::read_dir(jars).ok()?.find_map(|entry| {
        let name = entry.ok()?.file_name().into_string().ok()?;
        let versions = name.strip_prefix("kafka_")?.strip_suffix(".jar")?;
        Some(versions.split_once('-')?.1.to_owned())
    })
}

/// Runs one of Kafka's tools, with the heap that its script gives it.
pub fn java(jars: &Path, class: &str) -> Command {
    let mut command = Command::new("java");
    // The report is parsed, so its numbers must not follow the locale.
    command.args([
        "-Xmx512m",
        "-XX:+UseG1GC",
        "-Duser.language=en",
        "-Duser.country=US",
    ]);
    with_class(command, jars, class)
}

fn with_class(mut java: Command, jars: &Path, class: &str) -> Command {
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    java.arg("-cp").arg(jars.join("*")).arg(class);
    java
}

pub fn start(cluster: &mut Cluster, jars: &Path) -> Result<()> {
    let controllers = free_addresses::<BROKERS>()?;
    let voters = (1..).zip(controllers).map(|(id, at)| format!("{id}@{at}"));
    let voters = Vec::from_iter(voters).join(",");
    let java = |class| {
        let mut command = Command::new("java");
        command.args(JVM_OPTIONS);
        with_class(command, jars, class)
    };
    let dir = cluster.dir.path();
    for (node, (address, controller)) in (1..).zip(cluster.addresses.iter().zip(controllers)) {
        let (name, logs) = (format!("Kafka {node}"), cluster.logs_dir(node));
        let (properties, logs) = (logs.with_extension("properties"), logs.display());
        let text = format!(
            "process.roles=broker,controller\n\
             node.id={node}\n\
             listeners=PLAINTEXT://{address},CONTROLLER://{controller}\n\
             controller.listener.names=CONTROLLER\n\
             controller.quorum.voters={voters}\n\
             log.dirs={logs}\n\
             {TUNING}"
        );
        fs::write(&properties, text)?;
        let mut format = java("kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", CLUSTER_ID, "--config"]);
        Process::start(&name, format.arg(&properties), dir)?.finish()?;
        let broker = Process::start(&name, java("kafka.Kafka").arg(&properties), dir)?;
        cluster.brokers.push(broker);
    }
    Ok(())
}
