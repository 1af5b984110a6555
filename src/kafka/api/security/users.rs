//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use crate::broker::access::{
    Credential, Expect, Mechanism, SecurityError, Update, User, UserChange, check_user_name,
    credential_from_salted,
};
use crate::kafka::Kafka;
use crate::kafka::api::refusal::{Refusal, code_and_message, without_repeats};
use crate::kafka::api::text;

/// What listing a user takes, in structures and encoded.
const BYTES_PER_USER: usize = 600;

fn code_of(mechanism: Mechanism) -> i8 {
    match mechanism {
        Mechanism::Sha256 => 1,
        Mechanism::Sha512 => 2,
    }
}

pub async fn describe_credentials(
    kafka: &Kafka,
    request: DescribeUserScramCredentialsRequest,
    _version: i16,
) -> DescribeUserScramCredentialsResponse {
    let metadata = kafka.broker.fresh_metadata().await;
    let security = metadata.security();
    let mut names: Vec<_> = request.users.into_iter().flatten().map(|user| user.name).collect();
    if names.is_empty() {
        let with_scram = security.users().filter(|(_, user)| !outline(user).is_empty());
        names.extend(with_scram.map(|(name, _)| text(name)));
    }
    let _building = kafka.room_for(names.len() * BYTES_PER_USER).await;
    let results = without_repeats(names, Clone::clone).into_iter().map(|(name, verdict)| {
        let mut result = DescribeUserScramCredentialsResult::default();
        let outcome = match (verdict, security.user(&name).map(outline).filter(|it| !it.is_empty()))
        {
            (Err(Refusal(_, reason)), _) => Err(Refusal(ResponseError::DuplicateResource, reason)),
            (_, None) => Err(SecurityError::NoCredential.into()),
            (_, Some(credentials)) => Ok(credentials),
        };
        let outcome = outcome.map(|credentials| result.credential_infos = credentials);
        (result.error_code, result.error_message) = code_and_message(outcome);
        result.with_user(name)
    });
    DescribeUserScramCredentialsResponse::default()
        .with_error_message(None)
        .with_results(results.collect())
}

fn outline(user: &User) -> Vec<CredentialInfo> {
    let describe = |mechanism| {
        let iterations = user.credential(mechanism)?.iterations as i32;
        Some(
            CredentialInfo::default()
                .with_mechanism(code_of(mechanism))
                .with_iterations(iterations),
        )
    };
    Mechanism::ALL.into_iter().filter_map(describe).collect()
}

/// Each user's changes are made together, or not at all.
pub async fn alter_credentials(
    kafka: &Kafka,
    request: AlterUserScramCredentialsRequest,
    _version: i16,
) -> AlterUserScramCredentialsResponse {
    let mut by_user = BTreeMap::<_, Vec<_>>::new();
    for deletion in &request.deletions {
        by_user.entry(&deletion.name).or_default().push((deletion.mechanism, None));
    }
    for upsertion in &request.upsertions {
        by_user.entry(&upsertion.name).or_default().push((upsertion.mechanism, Some(upsertion)));
    }
    let (mut response, caller) =
        (AlterUserScramCredentialsResponse::default(), kafka.caller().clone());
    for (name, edits) in by_user {
        let (code, reason) = code_and_message(match plan(name, edits) {
            Ok(change) => kafka.broker.change_user(&caller, change).await.map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        });
        let result = AlterUserScramCredentialsResult::default().with_user(name.clone());
        response.results.push(result.with_error_code(code).with_error_message(reason));
    }
    response
}

fn unacceptable(reason: impl ToString) -> Refusal {
    Refusal(ResponseError::UnacceptableCredential, reason.to_string())
}

fn plan(
    name: &str,
    edits: Vec<(i8, Option<&ScramCredentialUpsertion>)>,
) -> Result<UserChange, Refusal> {
    check_user_name(name).map_err(unacceptable)?;
    let mut change =
        UserChange { name: name.to_owned(), expect: Expect::Credentials, ..UserChange::default() };
    for (code, upsertion) in edits {
        let Some(mechanism) = Mechanism::ALL.into_iter().find(|it| code_of(*it) == code) else {
            let reason = "the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512";
            return Err(Refusal::new(ResponseError::UnsupportedSaslMechanism, reason));
        };
        let update = match mechanism {
            Mechanism::Sha256 => &mut change.sha256,
            Mechanism::Sha512 => &mut change.sha512,
        };
        if *update != Update::Keep {
            let reason = "the credential is changed twice";
            return Err(Refusal::new(ResponseError::DuplicateResource, reason));
        }
        *update = match upsertion {
            Some(upsertion) => Update::Set(read_credential(mechanism, upsertion)?),
            None => Update::Remove,
        };
    }
    Ok(change)
}

fn read_credential(
    mechanism: Mechanism,
    given: &ScramCredentialUpsertion,
) -> Result<Credential, Refusal> {
    let iterations = given.iterations.try_into().unwrap_or(0);
    let credential =
        credential_from_salted(mechanism, &given.salt, iterations, &given.salted_password)
            .ok_or_else(|| {
                unacceptable("the salted password is not as long as the mechanism's hash")
            })?;
    credential.check().map_err(unacceptable)?;
    Ok(credential)
}
