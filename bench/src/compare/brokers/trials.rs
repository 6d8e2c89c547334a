//! Gives each trial a topic of its own.

use anyhow::Result;

use super::load::Load;
use crate::compare::suite::{Sample, Settings};
use crate::interrupt;
use crate::kafka::NewTopic;
use crate::servers::{BROKERS, Cluster};

pub struct TopicShape {
    partitions: usize,
    settings: Vec<(&'static str, &'static str)>,
}

impl TopicShape {
    pub fn new(partitions: usize) -> Self {
        Self {
            partitions,
            settings: vec![("min.insync.replicas", "2")],
        }
    }

    pub fn with(mut self, settings: &[(&'static str, &'static str)]) -> Self {
        self.settings.extend(settings);
        self
    }
}

pub struct Trials {
    /// The load generator's, to each leader.
    connections: usize,
    count: usize,
}

impl Trials {
    pub fn new(connections: usize) -> Self {
        Self {
            connections,
            count: 0,
        }
    }

    pub fn next_name(&mut self) -> String {
        self.count += 1;
        format!("trial{}", self.count)
    }

    /// Returns once the topic's files are gone again.
    pub fn run(
        &mut self,
        cluster: &mut Cluster,
        shape: TopicShape,
        settings: &Settings,
        run: impl FnOnce(&Load) -> Result<Sample>,
    ) -> Result<Sample> {
        interrupt::check()?;
        let name = self.next_name();
        let topic = cluster.admin()?.create_topic(&NewTopic {
            name: &name,
            partitions: shape.partitions,
            replicas: BROKERS,
            settings: &shape.settings,
        })?;
        let sample = run(&Load {
            cluster,
            topic: &topic,
            connections: self.connections,
            duration: settings.duration,
            max_bytes: settings.max_bytes,
        })?;
        cluster.delete_topic(&name)?;
        Ok(sample)
    }
}
