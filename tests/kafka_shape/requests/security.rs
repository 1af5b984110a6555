//! Random requests for logins, users, ACLs and quotas.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::*;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::*;

use super::Source;

pub fn sasl_handshake(s: &mut Source) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(s.text())
}

pub fn sasl_authenticate(s: &mut Source) -> SaslAuthenticateRequest {
    make!(s, SaslAuthenticateRequest { auth_bytes: s.bytes() })
}

pub fn create_acls(s: &mut Source) -> CreateAclsRequest {
    let acl = |s: &mut Source| {
        make!(s, AclCreation { resource_name: s.text(), principal: s.text(), host: s.text() })
    };
    make!(s, CreateAclsRequest { creations: s.array(acl) })
}

pub fn delete_acls(s: &mut Source) -> DeleteAclsRequest {
    let filter = |s: &mut Source| {
        make!(s, DeleteAclsFilter { resource_name_filter: s.nullable(), host_filter: s.nullable() })
    };
    make!(s, DeleteAclsRequest { filters: s.array(filter) })
}

pub fn describe_credentials(s: &mut Source) -> DescribeUserScramCredentialsRequest {
    let users = s.rng.bool().then(|| s.array(|s| make!(s, UserName { name: s.text() })));
    make!(s, DescribeUserScramCredentialsRequest { users: users })
}

pub fn alter_credentials(s: &mut Source) -> AlterUserScramCredentialsRequest {
    let deletions = s.array(|s| make!(s, ScramCredentialDeletion { name: s.text() }));
    let upsertions = s.array(|s| {
        make!(s, ScramCredentialUpsertion { salt: s.bytes(), salted_password: s.bytes() })
    });
    make!(s, AlterUserScramCredentialsRequest { deletions: deletions, upsertions: upsertions })
}

pub fn describe_quotas(s: &mut Source) -> DescribeClientQuotasRequest {
    let component =
        |s: &mut Source| make!(s, ComponentData { entity_type: s.text(), _match: s.nullable() });
    make!(s, DescribeClientQuotasRequest { components: s.array(component) })
}

pub fn alter_quotas(s: &mut Source) -> AlterClientQuotasRequest {
    let entry = |s: &mut Source| {
        let entity =
            s.array(|s| make!(s, EntityData { entity_type: s.text(), entity_name: s.nullable() }));
        let ops = s.array(|s| make!(s, OpData { key: s.text(), value: s.rng.f64() }));
        make!(s, EntryData { entity: entity, ops: ops })
    };
    make!(s, AlterClientQuotasRequest { entries: s.array(entry) })
}
