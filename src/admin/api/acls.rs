//! Listing, adding and removing ACLs.

use std::collections::BTreeSet;

use super::count_within;
use crate::admin::error::ApiError;
use crate::admin::model::{Acl, Acls, MAX_CHANGED_ACLS};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::{Broker, access};

impl From<access::Acl> for Acl {
    fn from(acl: access::Acl) -> Self {
        let access::Acl { user, permission, operation, kind, name, pattern, host } = acl;
        Self { user, permission, operation, resource: kind, name, pattern, host }
    }
}

impl From<Acl> for access::Acl {
    fn from(Acl { user, permission, operation, resource, name, pattern, host }: Acl) -> Self {
        let host = host.map(|host| host.to_canonical());
        Self { user, permission, operation, kind: resource, name, pattern, host }
    }
}

fn listed_in(request: &mut Request) -> Result<Vec<access::Acl>, ApiError> {
    let Acls { acls } = request.parse()?;
    count_within("the number of ACLs", acls.len(), MAX_CHANGED_ACLS)?;
    Ok(acls.into_iter().map(Into::into).collect())
}

fn answer(acls: Vec<access::Acl>) -> Answer {
    Ok(Reply::ok(&Acls { acls: acls.into_iter().map(Into::into).collect() }))
}

pub async fn list(request: Request) -> Answer {
    let metadata = request.service.gateway.fresh_metadata().await?;
    Ok(Reply::ok(&metadata.security().acls().cloned().map(Acl::from).collect::<Vec<_>>()))
}

pub async fn add(mut request: Request) -> Answer {
    let (acls, caller) = (listed_in(&mut request)?, request.caller.identity);
    let add =
        async move |broker: Broker| broker.add_acls(&caller, acls.clone()).await.map(|()| acls);
    answer(request.service.gateway.call(add).await??)
}

pub async fn remove(mut request: Request) -> Answer {
    let listed: BTreeSet<_> = listed_in(&mut request)?.into_iter().collect();
    let caller = request.caller.identity;
    let remove = async move |broker: Broker| {
        broker.remove_acls_if(&caller, |acl| listed.contains(acl)).await
    };
    answer(request.service.gateway.call(remove).await??)
}
