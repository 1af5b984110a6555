//! Listing, creating, describing, altering and deleting topics.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hyper::StatusCode;

use super::cluster::placement;
use super::find_topic;
use crate::admin::caller::Caller;
use crate::admin::error::ApiError;
use crate::admin::model::{
    AlterTopic, CreateTopic, Deleted, Partition, Setting, TopicDetail, TopicSummary,
};
use crate::admin::request::{Answer, Reply, Request};
use crate::broker::Broker;
use crate::broker::access::{Operation, Resource};
use crate::broker::remote::PartitionKey;
use crate::cluster::{NewTopic, Topic};
use crate::config::{Alteration, Edit, Explained, TopicSettings};

pub async fn list(request: Request) -> Answer {
    let caller = request.caller;
    let survey = async move |broker: Broker| {
        let metadata = broker.fresh_metadata().await;
        let is_visible =
            |topic: &&Topic| caller.may(Operation::Describe, Resource::Topic(topic.name()));
        let topics: Vec<_> = metadata.topics().filter(is_visible).collect();
        let keys: Vec<_> = topics.iter().copied().flat_map(PartitionKey::all_of).collect();
        let mut extents = broker.extents(&keys).await.into_iter();
        let summarize = |topic: &Topic| {
            let (partitions, mut messages, mut bytes) = (topic.partition_count(), 0, 0);
            let mut unavailable = partitions;
            for extent in extents.by_ref().take(partitions).flatten() {
                messages += extent.end.0 - extent.start.0;
                bytes += extent.bytes;
                unavailable -= 1;
            }
            let (name, internal) = (topic.name().to_owned(), topic.is_internal());
            TopicSummary { name, internal, partitions, messages, bytes, unavailable }
        };
        topics.into_iter().map(summarize).collect::<Vec<_>>()
    };
    Ok(Reply::ok(&request.service.gateway.call(survey).await?))
}

pub async fn create(mut request: Request) -> Answer {
    let CreateTopic { name, partitions, replicas, settings } = request.parse()?;
    let stored = |(key, value): (String, _)| (key.clone(), TopicSettings::stored_form(&key, value));
    let overrides = settings.into_iter().map(stored).collect();
    let caller = request.caller;
    caller.require_creation(&name)?;
    let topic =
        NewTopic { name: name.clone(), partitions, replicas, overrides, ..NewTopic::default() };
    let create = async move |broker: Broker| {
        broker.create_topics(vec![topic], false).await.remove(0)?;
        detail(&broker, &caller, &name).await
    };
    Ok(Reply::new(StatusCode::CREATED, &request.service.gateway.call(create).await??))
}

pub async fn describe(request: Request) -> Answer {
    let (caller, name) = (request.caller, request.name);
    let describe = async move |broker: Broker| {
        broker.fresh_metadata().await;
        detail(&broker, &caller, &name).await
    };
    Ok(Reply::ok(&request.service.gateway.call(describe).await??))
}

pub async fn alter(mut request: Request) -> Answer {
    let AlterTopic { partitions, settings } = request.parse()?;
    let (caller, name) = (request.caller, request.name);
    if partitions.is_some() {
        caller.require(Operation::Alter, Resource::Topic(&name))?;
    }
    if partitions.is_none() || !settings.is_empty() {
        caller.require(Operation::AlterConfigs, Resource::Topic(&name))?;
    }
    let edit =
        |(key, value): (String, Option<String>)| (key, value.map_or(Edit::Delete, Edit::Set));
    let alteration = Alteration { replace: false, edits: settings.into_iter().map(edit).collect() };
    let alter = async move |broker: Broker| {
        let metadata = broker.fresh_metadata().await;
        let topic = find_topic(&metadata, &name)?;
        let total =
            partitions.filter(|&total| usize::try_from(total) != Ok(topic.partition_count()));
        // The count is checked first, so that a refusal of either part changes nothing.
        if let Some(total) = total {
            broker.add_partitions(topic.id(), total, Vec::new(), true).await?;
        }
        broker.alter_topic(topic.id(), alteration, false).await?;
        if let Some(total) = total {
            broker.add_partitions(topic.id(), total, Vec::new(), false).await?;
        }
        detail(&broker, &caller, &name).await
    };
    Ok(Reply::ok(&request.service.gateway.call(alter).await??))
}

pub async fn delete(request: Request) -> Answer {
    let gateway = &request.service.gateway;
    let id = find_topic(&*gateway.metadata_with(&request.name).await?, &request.name)?.id();
    gateway.call(async move |broker| broker.delete_topic(id).await).await??;
    Ok(Reply::ok(&Deleted { deleted: request.name }))
}

/// This runs on a shard.
async fn detail(broker: &Broker, caller: &Caller, name: &str) -> Result<TopicDetail, ApiError> {
    let metadata = broker.metadata();
    let topic = find_topic(&metadata, name)?;
    let extents = broker.extents(&PartitionKey::all_of(topic).collect::<Vec<_>>()).await;
    let partitions: Vec<_> = topic.partitions().collect();
    let leaderships = broker.many_leaderships(&metadata, &partitions).await;
    let partitions = (0..).zip(extents).zip(leaderships);
    let partitions = partitions.map(|((partition, extent), leadership)| {
        let (error, extent) = (extent.as_ref().err().map(ToString::to_string), extent.ok());
        Partition {
            partition,
            placement: placement(&leadership),
            start: extent.map(|it| it.start.0),
            end: extent.map(|it| it.end.0),
            bytes: extent.map(|it| it.bytes),
            error,
        }
    });
    let setting = |setting: Explained| Setting {
        key: setting.key().to_owned(),
        value: setting.effective().value.clone(),
        source: setting.effective().source.to_string(),
        has_effect: TopicSettings::why_ignored(setting.key()).is_none(),
        description: setting.doc,
    };
    let settings = match caller.may(Operation::DescribeConfigs, Resource::Topic(name)) {
        true => TopicSettings::explain(broker.settings(), topic.overrides()),
        false => Vec::new(),
    };
    Ok(TopicDetail {
        name: name.to_owned(),
        id: BASE64_URL_SAFE_NO_PAD.encode(topic.id().0.to_be_bytes()),
        internal: topic.is_internal(),
        partitions: partitions.collect(),
        settings: settings.into_iter().map(setting).collect(),
    })
}
