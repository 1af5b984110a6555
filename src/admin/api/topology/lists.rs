//! What the caller may see of the topology.

use std::sync::Arc;

use super::convert::{
    shown_binding, shown_depth, shown_exchange, shown_policy, shown_queue, shown_terms, table,
};
use crate::admin::api::find_topic;
use crate::admin::caller::Caller;
use crate::admin::error::{ApiError, Code};
use crate::admin::model::{
    BindingDefinition, ExchangeDetail, NameInVhost, QueueDetail, SubscriptionKind,
    TopicSubscription, VhostSummary,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation::Describe, Resource};
use crate::broker::exchanges::{
    Backlog, Binding, Destination, Queue, VirtualHost, exchange_in_acls, qualified,
};
use crate::broker::queues::Subscription;
use crate::cluster::topology::Subject;

impl Caller {
    fn sees_host(&self, host: &VirtualHost) -> bool {
        self.may(Describe, Resource::VirtualHost(&host.name))
    }

    fn sees_queue(&self, host: &str, name: &str) -> bool {
        self.may(Describe, Resource::Queue(&qualified(host, name)))
    }

    fn sees_exchange(&self, host: &str, name: &str) -> bool {
        self.may(Describe, Resource::Exchange(&qualified(host, exchange_in_acls(name))))
    }

    fn visible_bindings<'a>(
        &self,
        host: &str,
        bindings: impl IntoIterator<Item = &'a Arc<Binding>>,
    ) -> Vec<BindingDefinition> {
        let is_visible = |binding: &&Arc<Binding>| {
            self.sees_exchange(host, &binding.source)
                && match &binding.destination {
                    Destination::Queue(name) => self.sees_queue(host, name),
                    Destination::Exchange(name) => self.sees_exchange(host, name),
                }
        };
        bindings.into_iter().filter(is_visible).map(|it| shown_binding(host, it)).collect()
    }
}

pub async fn vhosts(request: Request) -> Answer {
    let metadata = request.service.gateway.fresh_metadata().await?;
    let hosts = metadata.topology().hosts().filter(|host| request.caller.sees_host(host));
    let summary = |host: &VirtualHost| VhostSummary {
        name: host.name.to_string(),
        queues: host.queues().count(),
        exchanges: host.exchanges().count(),
        bindings: host.bindings().count(),
        policies: host.policies().len(),
    };
    Ok(Reply::ok(&hosts.map(summary).collect::<Vec<_>>()))
}

pub async fn policies(request: Request) -> Answer {
    let (metadata, mut policies) = (request.service.gateway.fresh_metadata().await?, Vec::new());
    for host in metadata.topology().hosts().filter(|host| request.caller.sees_host(host)) {
        policies.extend(host.policies().iter().map(|it| shown_policy(&host.name, &it.declared)));
    }
    Ok(Reply::ok(&policies))
}

pub async fn exchanges(request: Request) -> Answer {
    let (metadata, mut exchanges) = (request.service.gateway.fresh_metadata().await?, Vec::new());
    for host in metadata.topology().hosts() {
        let visible =
            host.exchanges().filter(|it| request.caller.sees_exchange(&host.name, &it.name));
        exchanges.extend(visible.map(|exchange| shown_exchange(&host.name, exchange)));
    }
    Ok(Reply::ok(&exchanges))
}

pub async fn exchange(mut request: Request) -> Answer {
    let NameInVhost { vhost, name } = request.parse()?;
    let in_acls = qualified(&vhost, exchange_in_acls(&name));
    request.caller.require(Describe, Resource::Exchange(&in_acls))?;
    let metadata = request.service.gateway.fresh_metadata().await?;
    let host = metadata.topology().find_host(&vhost)?;
    let exchange =
        host.exchange(&name).ok_or_else(|| Subject::exchange(&vhost, &name).missing())?;
    let inward = host.bindings_to(Destination::Exchange(name.clone()));
    let bindings =
        exchange.bindings().into_iter().chain(inward.iter().filter(|it| it.source != name));
    let bindings = request.caller.visible_bindings(&vhost, bindings);
    Ok(Reply::ok(&ExchangeDetail { exchange: shown_exchange(&vhost, exchange), bindings }))
}

pub async fn bindings(request: Request) -> Answer {
    let metadata = request.service.gateway.fresh_metadata().await?;
    let of_host = |host: &VirtualHost| request.caller.visible_bindings(&host.name, host.bindings());
    Ok(Reply::ok(&metadata.topology().hosts().flat_map(of_host).collect::<Vec<_>>()))
}

async fn backlogs(
    request: &Request,
    queues: Vec<Arc<Queue>>,
) -> Result<Vec<Option<Backlog>>, ApiError> {
    let measure = async move |broker: Broker| broker.queue_backlogs(&queues).await;
    Ok(request.service.read(measure).await?.0)
}

pub async fn queues(request: Request) -> Answer {
    let metadata = request.service.gateway.fresh_metadata().await?;
    let queues = metadata.topology().queues();
    let queues =
        Vec::from_iter(queues.filter(|it| request.caller.sees_queue(&it.host, &it.name)).cloned());
    let backlogs = backlogs(&request, queues.clone()).await?;
    let shown =
        queues.iter().zip(backlogs).map(|(it, backlog)| shown_queue(&metadata, it, backlog));
    Ok(Reply::ok(&shown.collect::<Vec<_>>()))
}

pub async fn queue(mut request: Request) -> Answer {
    let NameInVhost { vhost, name } = request.parse()?;
    request.caller.require(Describe, Resource::Queue(&qualified(&vhost, &name)))?;
    let metadata = request.service.gateway.fresh_metadata().await?;
    let host = metadata.topology().find_host(&vhost)?;
    let queue = host.queue(&name).ok_or_else(|| Subject::queue(&vhost, &name).missing())?;
    let backlog = backlogs(&request, vec![queue.clone()]).await?.pop().flatten();
    Ok(Reply::ok(&QueueDetail {
        summary: shown_queue(&metadata, queue, backlog),
        arguments: table(&queue.arguments),
        without_effect: queue.without_effect().map(str::to_owned).collect(),
        in_effect: shown_terms(&queue.terms),
        by_policy: queue.policy.iter().flat_map(|it| table(&it.declared.definition)).collect(),
        bindings: request
            .caller
            .visible_bindings(&vhost, &host.bindings_to(Destination::Queue(name))),
    }))
}

pub async fn subscriptions(request: Request) -> Answer {
    let (gateway, caller) = (&request.service.gateway, &request.caller);
    let metadata = gateway.metadata_with(&request.name).await?;
    let topic = find_topic(&metadata, &request.name)?.id();
    let measure = async move |broker: Broker| broker.backlogs([topic].into()).await.remove(&topic);
    let backlogs = gateway.call(measure).await?.transpose();
    let backlogs = backlogs.map_err(|error| ApiError::new(Code::Unavailable, error))?;
    let show = |(subscription, backlog): (Subscription, Backlog)| {
        let (kind, vhost, name) = match subscription {
            Subscription::ShareGroup(group) => (SubscriptionKind::ShareGroup, None, group),
            Subscription::PopGroup(group) => (SubscriptionKind::PopGroup, None, group),
            own => {
                let queue = metadata.topology().queue_of(topic, &own)?;
                (SubscriptionKind::Queue, Some(queue.host.to_string()), queue.name.to_string())
            }
        };
        let is_visible = match &vhost {
            Some(vhost) => caller.sees_queue(vhost, &name),
            None => caller.may(Describe, Resource::Group(&name)),
        };
        let depth = shown_depth(Some(backlog), kind == SubscriptionKind::Queue);
        is_visible.then_some(TopicSubscription { kind, vhost, name, depth })
    };
    Ok(Reply::ok(&backlogs.into_iter().flatten().filter_map(show).collect::<Vec<_>>()))
}
