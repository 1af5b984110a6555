//! Logging in over Kafka's protocol, and managing users and ACLs through it.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;
use ring::{digest, hmac, pbkdf2};

use super::http::password_of;
use super::requests::{only, text};
use super::{Client, Node, assert_code};

pub const PLAIN: &str = "PLAIN";
/// In a filter.
pub const ANY: i8 = 1;

#[derive(Clone, Copy)]
pub struct Scram {
    pub name: &'static str,
    pub code: i8,
    hmac: hmac::Algorithm,
    pbkdf2: pbkdf2::Algorithm,
}

pub fn sha256() -> Scram {
    let (hmac, pbkdf2) = (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256);
    Scram { name: "SCRAM-SHA-256", code: 1, hmac, pbkdf2 }
}

pub fn sha512() -> Scram {
    let (hmac, pbkdf2) = (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512);
    Scram { name: "SCRAM-SHA-512", code: 2, hmac, pbkdf2 }
}

impl Scram {
    fn salted(self, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut salted = vec![0; self.hmac.digest_algorithm().output_len()];
        let iterations = NonZeroU32::new(iterations).unwrap();
        pbkdf2::derive(self.pbkdf2, iterations, salt, password.as_bytes(), &mut salted);
        salted
    }

    fn sign(self, key: &[u8], message: &str) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac, key), message.as_bytes()).as_ref().to_vec()
    }

    pub fn first(user: &str) -> String {
        format!("n,,n={user},r=nonce")
    }

    /// The client's last message, and what the server must answer to it.
    pub fn last(self, user: &str, password: &str, challenge: &[u8]) -> (String, String) {
        let challenge = str::from_utf8(challenge).unwrap();
        let [nonce, salt, iterations] =
            challenge.split(',').map(|it| &it[2..]).collect::<Vec<_>>()[..]
        else {
            panic!("{challenge}");
        };
        let salt = BASE64_STANDARD.decode(salt).unwrap();
        let salted = self.salted(password, &salt, iterations.parse().unwrap());
        let (key, unsigned) = (self.sign(&salted, "Client Key"), format!("c=biws,r={nonce}"));
        let signed = format!("{},{challenge},{unsigned}", &Self::first(user)[3..]);
        let mask = self.sign(digest::digest(self.hmac.digest_algorithm(), &key).as_ref(), &signed);
        let proof: Vec<u8> = key.iter().zip(mask).map(|(a, b)| a ^ b).collect();
        let signature = self.sign(&self.sign(&salted, "Server Key"), &signed);
        let [proof, signature] = [proof, signature].map(|it| BASE64_STANDARD.encode(it));
        (format!("{unsigned},p={proof}"), format!("v={signature}"))
    }

    pub fn upsertion(self, user: &str, password: &str) -> ScramCredentialUpsertion {
        let salt = Bytes::from_static(&[0xfe; 20]);
        ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(self.code)
            .with_iterations(4096)
            .with_salted_password(self.salted(password, &salt, 4096).into())
            .with_salt(salt)
    }

    pub fn deletion(self, user: &str) -> ScramCredentialDeletion {
        ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(self.code)
    }
}

pub fn plain_token(user: &str, password: &str) -> String {
    format!("\0{user}\0{password}")
}

pub fn token_request(token: &str) -> SaslAuthenticateRequest {
    SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into())
}

/// From text such as `write topic pay*`, `deny read group g` or `alter cluster`.
pub fn acl(user: &str, rule: &str) -> AclCreation {
    const KINDS: [&str; 4] = ["topic", "group", "cluster", "transactional-id"];
    const OPERATIONS: &str = "all read write create delete alter describe cluster-action \
                              describe-configs alter-configs idempotent-write";
    let mut words = rule.trim_start_matches("deny ").split(' ');
    let (operation, kind) = (words.next().unwrap(), words.next().unwrap());
    let name = words.next().unwrap_or("kafka-cluster");
    let prefix = name.strip_suffix('*').filter(|prefix| !prefix.is_empty());
    AclCreation::default()
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_permission_type(if rule.starts_with("deny ") { 2 } else { 3 })
        .with_operation(2 + OPERATIONS.split(' ').position(|it| it == operation).unwrap() as i8)
        .with_resource_type(2 + KINDS.iter().position(|it| *it == kind).unwrap() as i8)
        .with_resource_pattern_type(if prefix.is_some() { 4 } else { 3 })
        .with_resource_name(text(prefix.unwrap_or(name)))
}

pub fn any_acl() -> DeleteAclsFilter {
    DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

pub fn all_acls_request() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

impl Client {
    pub fn handshake(&mut self, version: i16, mechanism: &str) -> SaslHandshakeResponse {
        self.call(version, &SaslHandshakeRequest::default().with_mechanism(text(mechanism)))
    }

    /// `None` if the node hangs up.
    pub fn try_plain(&mut self, user: &str, password: &str) -> Option<SaslAuthenticateResponse> {
        assert_code!(self.handshake(1, PLAIN).error_code, None);
        self.try_call(2, &token_request(&plain_token(user, password)))
    }

    pub fn challenge(&mut self, scram: Scram, user: &str) -> Bytes {
        assert_code!(self.handshake(1, scram.name).error_code, None);
        let response = self.call(2, &token_request(&Scram::first(user)));
        assert_code!(response.error_code, None);
        response.auth_bytes
    }

    pub fn scram(&mut self, scram: Scram, user: &str, password: &str) -> SaslAuthenticateResponse {
        let (last, expected) = scram.last(user, password, &self.challenge(scram, user));
        let response = self.call(2, &token_request(&last));
        assert!(response.error_code != 0 || response.auth_bytes == expected, "{response:?}");
        response
    }

    #[track_caller]
    pub fn logged_in(mut self, user: &str) -> Self {
        assert_code!(self.try_plain(user, &password_of(user)).unwrap().error_code, None, "{user}");
        self
    }

    pub fn alter_user(
        &mut self,
        upsertions: Vec<ScramCredentialUpsertion>,
        deletions: Vec<ScramCredentialDeletion>,
    ) -> i16 {
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(upsertions);
        only(self.call(0, &request.with_deletions(deletions)).results).error_code
    }

    pub fn add_user(&mut self, user: &str, rules: &[&str]) {
        let both = [sha256(), sha512()].map(|scram| scram.upsertion(user, &password_of(user)));
        assert_code!(self.alter_user(both.into(), Vec::new()), None);
        self.set_acls(user, rules);
    }

    pub fn delete_user(&mut self, user: &str) {
        let both = [sha256(), sha512()].map(|scram| scram.deletion(user));
        assert_code!(self.alter_user(Vec::new(), both.into()), None);
    }

    /// Replaces all of a user's ACLs.
    pub fn set_acls(&mut self, user: &str, rules: &[&str]) {
        let own = any_acl().with_principal_filter(Some(text(&format!("User:{user}"))));
        let deleted = self.call(3, &DeleteAclsRequest::default().with_filters(vec![own]));
        assert_code!(only(deleted.filter_results).error_code, None);
        let acls = rules.iter().map(|rule| acl(user, rule)).collect();
        for result in self.call(3, &CreateAclsRequest::default().with_creations(acls)).results {
            assert_code!(result.error_code, None, "{:?}", result.error_message);
        }
    }
}

impl Node {
    #[track_caller]
    pub fn client_of(&self, user: &str) -> Client {
        self.client().logged_in(user)
    }
}
