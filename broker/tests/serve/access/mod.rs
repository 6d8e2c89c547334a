//! Logins, ACLs and quotas.

mod acls;
mod every_api;
mod logins;
mod probes;
mod quotas;
pub mod requests;

use std::net::SocketAddr;

use crate::client::Client;
use crate::harness::Cluster;
use crate::processes::NO_FAILURE_DETECTION;
use crate::scrape::METRICS;

/// Whoever comes by the plain listener is a super user. The rest log in.
pub const SECURED: [&str; 5] = [
    "listeners=PLAINTEXT://127.0.0.1:0,SASL_PLAINTEXT://127.0.0.1:0",
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
];

/// One node, with a topic `t` and the users `ann` and `bob`, who have no rights.
pub struct Site {
    pub cluster: Cluster,
    pub admin: Client,
}

impl Site {
    pub fn start(settings: &[&str]) -> Self {
        let cluster = Cluster::start_with(
            1,
            &[&SECURED[..], &NO_FAILURE_DETECTION, settings].concat(),
            &METRICS,
        );
        cluster.connect(1).create("t", 1, &[]);
        let mut admin = cluster.leader("t", 0);
        for user in ["ann", "bob"] {
            admin.add_user(user);
        }
        Self { cluster, admin }
    }

    pub fn address(&self) -> SocketAddr {
        self.cluster.process.listener(1, "SASL_PLAINTEXT")
    }

    pub fn connect(&self) -> Client {
        Client::connect(self.address())
    }

    pub fn login(&self, user: &str) -> Client {
        self.connect().logged_in(user)
    }
}
