//! Users and their quotas.

use hyper::StatusCode;

use crate::admin::error::ApiError;
use crate::admin::model::{AlterQuota, AlterUser, CreateUser, Deleted, Quota, User};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{self, Expect, Mechanism, QuotaChange, Quotas, SecurityError, Update};
use crate::cluster::ChangeError;
use crate::config::Settings;

fn update<T>(field: Option<Option<impl Into<T>>>) -> Update<T> {
    match field {
        None => Update::Keep,
        Some(None) => Update::Remove,
        Some(Some(value)) => Update::Set(value.into()),
    }
}

fn remains<T>(update: &Update<T>, exists: bool) -> bool {
    matches!((update, exists), (Update::Set(_), _) | (Update::Keep, true))
}

fn describe(settings: &Settings, name: &str, user: &access::User) -> User {
    User {
        name: name.to_owned(),
        has_password: Mechanism::ALL.iter().any(|it| user.credential(*it).is_some()),
        has_rocketmq_secret: user.rocketmq_secret.is_some(),
        is_super_user: settings.super_users.iter().any(|it| it == name),
    }
}

pub async fn list(request: Request) -> Answer {
    let Request { service, .. } = &request;
    let metadata = service.gateway.fresh_metadata().await?;
    let users = metadata.security().users();
    let users: Vec<_> = users.map(|(name, user)| describe(&service.settings, name, user)).collect();
    Ok(Reply::ok(&users))
}

pub async fn create(mut request: Request) -> Answer {
    let CreateUser { name, password, rocketmq_secret } = request.parse_secrets()?;
    let secrets =
        AlterUser { password: password.map(Some), rocketmq_secret: rocketmq_secret.map(Some) };
    Ok(Reply::new(StatusCode::CREATED, &set(&request, name, secrets, Expect::New).await?))
}

pub async fn alter(mut request: Request) -> Answer {
    let secrets = request.parse_secrets()?;
    Ok(Reply::ok(&set(&request, request.name.clone(), secrets, Expect::Existing).await?))
}

async fn set(
    request: &Request,
    name: String,
    AlterUser { password, rocketmq_secret }: AlterUser,
    expect: Expect,
) -> Result<User, ApiError> {
    if password.is_none() && rocketmq_secret.is_none() {
        return Err(ApiError::invalid("give a password, a rocketmq_secret or both"));
    }
    let caller = request.caller.identity.clone();
    let set = async move |broker: Broker| {
        let (password, secret) = (update(password), update(rocketmq_secret));
        // The broker would take that for a deletion.
        if let Some(old) = broker.fresh_metadata().await.security().user(&name) {
            let old = describe(broker.settings(), &name, old);
            if !remains(&password, old.has_password) && !remains(&secret, old.has_rocketmq_secret) {
                let fault = "a user needs a password or a RocketMQ secret; delete the user instead";
                return Err(SecurityError::Invalid(fault.to_owned()).into());
            }
        }
        broker.set_user(&caller, name.clone(), password, secret, expect).await?;
        let user = broker.security().user(&name).map(|it| describe(broker.settings(), &name, it));
        user.ok_or(ChangeError::Security(SecurityError::UnknownUser))
    };
    Ok(request.service.gateway.call(set).await??)
}

pub async fn delete(request: Request) -> Answer {
    let (caller, name) = (request.caller.identity, request.name.clone());
    let delete = async move |broker: Broker| broker.delete_user(&caller, name).await;
    request.service.gateway.call(delete).await??;
    Ok(Reply::ok(&Deleted { deleted: request.name }))
}

fn describe_quota(user: Option<&str>, quotas: Quotas) -> Quota {
    let Quotas { produce_bytes, fetch_bytes, connections } = quotas;
    Quota { user: user.map(str::to_owned), produce_bytes, fetch_bytes, connections }
}

pub async fn quotas(request: Request) -> Answer {
    let metadata = request.service.gateway.fresh_metadata().await?;
    let quotas = metadata.security().quotas().map(|(user, quotas)| describe_quota(user, quotas));
    Ok(Reply::ok(&quotas.collect::<Vec<_>>()))
}

pub async fn alter_quota(mut request: Request) -> Answer {
    let AlterQuota { user, produce_bytes, fetch_bytes, connections } = request.parse()?;
    let change = QuotaChange {
        produce_bytes: update(produce_bytes),
        fetch_bytes: update(fetch_bytes),
        connections: update(connections),
    };
    let caller = request.caller.identity;
    let alter = async move |broker: Broker| {
        broker.set_quotas(&caller, user.clone(), change).await?;
        let user = user.as_deref();
        Ok::<_, ChangeError>(describe_quota(user, broker.security().stored_quotas(user)))
    };
    Ok(Reply::ok(&request.service.gateway.call(alter).await??))
}
