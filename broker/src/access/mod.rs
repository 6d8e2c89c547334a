//! Who a client is, and what it may do: users, their logins, and Kafka's ACLs.

mod acl;
mod acl_index;
mod authorizer;
mod image;
mod sasl;
mod stored;
mod users;

use std::net::IpAddr;

pub use self::acl::{Acl, AclFilter, CLUSTER_NAME, Operation, ResourceType};
pub use self::authorizer::Authorizer;
pub use self::image::AccessImage;
pub use self::sasl::{Exchange, SaslStep, has_scram_shape};
pub use self::stored::{
    ACCESS_PREFIX, create_acls, delete_acls, read_acls, update_quota, update_user,
};
pub use self::users::{Credential, User, Users};

/// The user of a client that has neither logged in nor shown a certificate.
pub const ANONYMOUS: &str = "ANONYMOUS";

/// A client that has been let in.
#[derive(Clone, Debug)]
pub struct Principal {
    user: String,
    host: IpAddr,
}

impl Principal {
    pub fn new(user: String, host: IpAddr) -> Self {
        let host = host.to_canonical();
        Self { user, host }
    }

    /// Its name, without the `User:` that an ACL puts before it.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn host(&self) -> IpAddr {
        self.host
    }
}
