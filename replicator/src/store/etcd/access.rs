//! Where etcd is, and the HTTP client that reaches it.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::DefaultConnector;

use super::endpoint::Endpoints;
use super::login::Login;
use super::resolver::LastGood;
#[cfg(feature = "tls")]
use crate::{store::contract::StoreError, tls::Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(1);
/// Includes the handshake.
#[cfg(feature = "tls")]
const HTTPS_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Where etcd is, and how to be let in.
#[derive(Clone)]
pub(super) struct Access {
    pub endpoints: Endpoints,
    pub agent: Agent,
    pub has_tls: bool,
    pub login: Option<Arc<Login>>,
}

pub(super) fn plain_agent() -> Agent {
    agent(agent_config())
}

fn agent(config: ConfigBuilder<AgentScope>) -> Agent {
    let resolver = LastGood::new(DefaultResolver::default(), RESOLVE_INTERVAL);
    Agent::with_parts(config.build(), DefaultConnector::default(), resolver)
}

fn agent_config() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_resolve(Some(RESOLVE_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
}

#[cfg(feature = "tls")]
pub(super) fn https_agent(tls: &Tls) -> Result<Agent, StoreError> {
    let config = agent_config()
        .https_only(true)
        .timeout_connect(Some(HTTPS_CONNECT_TIMEOUT))
        .tls_config(super::https::tls_config(tls)?);
    Ok(agent(config))
}
