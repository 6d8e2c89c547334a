//! The requests that manage users, ACLs and quotas, and that log in.

use bytes::Bytes;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest,
    DescribeAclsRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use ring::pbkdf2;
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};

use crate::client::Client;
use crate::requests::text;

pub const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
pub const TOPIC_DENIED: i16 = 29;
pub const LOGIN_FAILED: i16 = 58;

/// Kafka's codes are the places in these lists, from 2.
const RESOURCES: [&str; 4] = ["topic", "group", "cluster", "txn"];
pub const OPERATIONS: [&str; 11] = [
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster-action",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
];

/// SASLprep would change its first letter.
pub fn password(user: &str) -> String {
    format!("\u{aa}-secret-of-{user}")
}

/// From `allow USER OPERATION RESOURCE NAME [HOST]`, or the same with `deny`. A prefix ends in `..`.
pub fn acl(rule: &str) -> AclCreation {
    let words = Vec::from_iter(rule.split(' '));
    let code = |all: &[&str], word| all.iter().position(|&it| it == word).unwrap() as i8 + 2;
    AclCreation::default()
        .with_permission_type(code(&["deny", "allow"], words[0]))
        .with_principal(text(&format!("User:{}", words[1])))
        .with_operation(code(&OPERATIONS, words[2]))
        .with_resource_type(code(&RESOURCES, words[3]))
        .with_resource_name(text(words[4].trim_end_matches("..")))
        .with_resource_pattern_type(if words[4].ends_with("..") { 4 } else { 3 })
        .with_host(text(words.get(5).unwrap_or(&"*")))
}

pub fn all_acls() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(1)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1)
}

/// Both of the user's credentials.
pub fn upsertion(user: &str) -> AlterUserScramCredentialsRequest {
    let each = [
        (1, pbkdf2::PBKDF2_HMAC_SHA256, 32),
        (2, pbkdf2::PBKDF2_HMAC_SHA512, 64),
    ]
    .map(|(mechanism, function, len)| {
        let mut salted = vec![0; len];
        pbkdf2::derive(
            function,
            4096.try_into().unwrap(),
            b"salt",
            password(user).as_bytes(),
            &mut salted,
        );
        ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(mechanism)
            .with_iterations(4096)
            .with_salt("salt".into())
            .with_salted_password(salted.into())
    });
    AlterUserScramCredentialsRequest::default().with_upsertions(each.into())
}

/// `None` removes the rate, or stands for the default entity.
pub fn quota(
    entity: &[(&str, Option<&str>)],
    rate: &str,
    value: Option<f64>,
) -> AlterClientQuotasRequest {
    let entity = entity.iter().map(|(kind, name)| {
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name.map(text))
    });
    let change = OpData::default()
        .with_key(text(rate))
        .with_value(value.unwrap_or(0.0))
        .with_remove(value.is_none());
    AlterClientQuotasRequest::default().with_entries(vec![
        EntryData::default()
            .with_entity(entity.collect())
            .with_ops(vec![change]),
    ])
}

impl Client {
    #[track_caller]
    pub fn add_user(&mut self, user: &str) {
        assert_eq!(self.call(0, &upsertion(user)).results[0].error_code, 0);
    }

    #[track_caller]
    pub fn add_acls(&mut self, rules: &[impl AsRef<str>]) {
        let request = CreateAclsRequest::default()
            .with_creations(rules.iter().map(|it| acl(it.as_ref())).collect());
        for result in self.call(3, &request).results {
            assert_eq!(result.error_code, 0, "{result:?}");
        }
    }

    pub fn count_acls(&mut self) -> usize {
        self.call(3, &all_acls())
            .resources
            .iter()
            .map(|it| it.acls.len())
            .sum()
    }

    #[track_caller]
    pub fn set_quota(&mut self, entity: &[(&str, Option<&str>)], rate: &str, value: Option<f64>) {
        assert_eq!(
            self.call(1, &quota(entity, rate, value)).entries[0].error_code,
            0
        );
    }

    pub fn handshake(&mut self, version: i16, mechanism: &str) -> i16 {
        self.call(
            version,
            &SaslHandshakeRequest::default().with_mechanism(text(mechanism)),
        )
        .error_code
    }

    pub fn authenticate(&mut self, message: impl Into<Bytes>) -> SaslAuthenticateResponse {
        self.call(
            2,
            &SaslAuthenticateRequest::default().with_auth_bytes(message.into()),
        )
    }

    /// Returns the last reply.
    pub fn try_login(
        &mut self,
        mechanism: &str,
        user: &str,
        password: &str,
    ) -> SaslAuthenticateResponse {
        assert_eq!(self.handshake(1, mechanism), 0);
        if mechanism == "PLAIN" {
            return self.authenticate(format!("\0{user}\0{password}"));
        }
        let config = SASLConfig::with_credentials(None, user.into(), password.into()).unwrap();
        let mut session = SASLClient::new(config)
            .start_suggested(&[Mechname::parse(mechanism.as_bytes()).unwrap()])
            .unwrap();
        let mut step = |input: Option<&[u8]>| {
            let mut message = Vec::new();
            session.step(input, &mut message).unwrap();
            message
        };
        let challenge = self.authenticate(step(None)).auth_bytes;
        let last = self.authenticate(step(Some(&challenge)));
        if last.error_code == 0 {
            // This checks the broker's own proof.
            step(Some(&last.auth_bytes));
        }
        last
    }

    #[track_caller]
    pub fn logged_in(mut self, user: &str) -> Self {
        assert_eq!(self.try_login("PLAIN", user, &password(user)).error_code, 0);
        self
    }
}
