//! Declaring and deleting. The visit checks the permissions.

use super::convert;
use crate::admin::error::ApiError;
use crate::admin::model::{
    CheckDefinitions, Declared, Definition, DeleteExchange, DeleteQueue, Deleted, Dropped,
    Foreseen, NameInVhost,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::exchanges::{Refusal, RefusalKind, Visit};
use crate::cluster::topology::{HostChange, Subject, TopologyChange};

async fn visit<T: Send + 'static>(
    request: &Request,
    host: String,
    act: impl AsyncFnOnce(&Visit) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    let caller = request.caller.identity.clone();
    let work = async move |broker: Broker| act(&broker.inspect_host(caller, &host)).await;
    Ok(request.service.gateway.call(work).await??)
}

async fn declare(request: Request, definition: Definition) -> Answer {
    let change = TopologyChange::from(definition);
    let without_effect = change.without_effect();
    let (host, change) = match change {
        TopologyChange::In(host, change) => (host, Some(change)),
        TopologyChange::AddHost(host) => (host, None),
        _ => unreachable!("a definition deletes nothing"),
    };
    let act = async move |visit: &Visit| match change {
        None => visit.create_host().await,
        Some(HostChange::SetPolicy(policy)) => visit.set_policy(policy).await,
        Some(HostChange::DeclareExchange(exchange)) => visit.declare_exchange(exchange).await,
        Some(HostChange::DeclareQueue(queue, _)) => Ok(visit.declare_queue(queue).await?.1),
        Some(HostChange::Bind(binding)) => visit.bind(binding).await,
        Some(_) => unreachable!("a definition deletes nothing"),
    };
    Ok(Reply::ok(&Declared { changed: visit(&request, host, act).await?, without_effect }))
}

pub async fn create_vhost(mut request: Request) -> Answer {
    let definition = Definition::Vhost(request.parse()?);
    declare(request, definition).await
}

pub async fn set_policy(mut request: Request) -> Answer {
    let definition = Definition::Policy(request.parse()?);
    declare(request, definition).await
}

pub async fn create_exchange(mut request: Request) -> Answer {
    let definition = Definition::Exchange(request.parse()?);
    declare(request, definition).await
}

pub async fn create_queue(mut request: Request) -> Answer {
    let definition = Definition::Queue(request.parse()?);
    declare(request, definition).await
}

pub async fn bind(mut request: Request) -> Answer {
    let definition = Definition::Binding(request.parse()?);
    declare(request, definition).await
}

pub async fn check(mut request: Request) -> Answer {
    let CheckDefinitions { definitions } = request.parse()?;
    let metadata = request.service.gateway.fresh_metadata().await?;
    let (mut topology, mut outcomes) = (metadata.topology().clone(), Vec::new());
    for change in definitions.into_iter().map(TopologyChange::from) {
        let without_effect = change.without_effect();
        outcomes.push(match topology.rehearse(change, &metadata) {
            Ok(changed) => Foreseen::Declared(Declared { changed, without_effect }),
            Err(refusal) => Foreseen::Refused(ApiError::from(refusal).message),
        });
        tokio::task::yield_now().await;
    }
    Ok(Reply::ok(&outcomes))
}

pub async fn delete_vhost(request: Request) -> Answer {
    let delete = async |visit: &Visit| visit.delete_host().await;
    visit(&request, request.name.clone(), delete).await?;
    Ok(Reply::ok(&Deleted { deleted: request.name }))
}

pub async fn delete_policy(mut request: Request) -> Answer {
    let NameInVhost { vhost, name } = request.parse()?;
    let delete = async move |visit: &Visit| visit.delete_policy(&name).await.map(|()| name);
    Ok(Reply::ok(&Deleted { deleted: visit(&request, vhost, delete).await? }))
}

pub async fn delete_exchange(mut request: Request) -> Answer {
    let DeleteExchange { vhost, name, if_unused } = request.parse()?;
    let delete = async move |visit: &Visit| match visit.remove_exchange(&name, if_unused).await? {
        true => Ok(name),
        false => Err(Subject::exchange(visit.host(), &name).missing()),
    };
    Ok(Reply::ok(&Deleted { deleted: visit(&request, vhost, delete).await? }))
}

pub async fn delete_queue(mut request: Request) -> Answer {
    let DeleteQueue { vhost, name, if_unused, if_empty } = request.parse()?;
    let delete = async move |visit: &Visit| visit.remove_queue(&name, if_unused, if_empty).await;
    Ok(Reply::ok(&Dropped { messages: visit(&request, vhost, delete).await? }))
}

pub async fn purge_queue(mut request: Request) -> Answer {
    let NameInVhost { vhost, name } = request.parse()?;
    let purge = async move |visit: &Visit| visit.purge_queue(&name).await;
    Ok(Reply::ok(&Dropped { messages: visit(&request, vhost, purge).await? }))
}

pub async fn unbind(mut request: Request) -> Answer {
    let (vhost, binding) = convert::binding(request.parse()?);
    let shown = convert::shown_binding(&vhost, &binding);
    let unbind = async move |visit: &Visit| match visit.remove_binding(binding).await? {
        true => Ok(()),
        false => {
            Err(Refusal::new(RefusalKind::NotFound, "no binding has these ends, key and arguments"))
        }
    };
    visit(&request, vhost, unbind).await?;
    Ok(Reply::ok(&shown))
}
