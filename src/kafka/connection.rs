//! One client's requests, taken and answered in order.
//!
//! Produce requests overlap: each is queued in its partitions before the next is read, and they
//! share syncs. Any other request waits until all before it are answered, and is handled alone.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use futures_lite::future::{self, poll_once};
use kafka_protocol::messages::ApiKey;
use ringmq_io::sync::{Permit, Signal};

use super::Kafka;
use super::api::{self, Producing, Response};
use super::errors::Hangup;
use super::kinds::kind_of;

use super::request::Request;
use super::session::Session;
use crate::broker::Frames;
use crate::broker::monitor::FrontEnd;
use crate::net::Connection;
use crate::net::usage::Flow;

const MAX_UNANSWERED: usize = 128;

enum Answer {
    Produce(Producing),
    Ready(Response),
}

/// What the reading half of a connection hands to the writing half.
#[derive(Default)]
struct Pipeline {
    answers: RefCell<VecDeque<Answer>>,
    reading_is_over: Cell<bool>,
    queued: Signal,
    sent: Signal,
}

impl Pipeline {
    fn push(&self, answer: Answer) {
        self.answers.borrow_mut().push_back(answer);
        self.queued.notify();
    }
}

pub(super) async fn serve(kafka: &Kafka, connection: &Connection) {
    let (pipeline, _open) = (Pipeline::default(), kafka.broker.count_connection(FrontEnd::Kafka));
    let reading = async {
        match read(kafka, connection, &pipeline).await {
            Ok(()) | Err(Hangup::Refused) => {}
            Err(reason) => connection.explain_closing(reason),
        }
        pipeline.reading_is_over.set(true);
        pipeline.queued.notify();
        // Requests that were taken are still answered.
        future::pending().await
    };
    let writing = async {
        if let Err(reason) = write(connection, &pipeline).await {
            connection.explain_closing(reason);
        }
    };
    future::or(future::or(reading, writing), late_login(kafka)).await;
    // Batches hold their memory until they are written, so they keep their admission until then.
    for answer in pipeline.answers.take() {
        if let Answer::Produce(mut producing) = answer {
            (&mut producing).await;
        }
    }
}

/// Ends if a client that has to log in has not done so in time.
async fn late_login(kafka: &Kafka) {
    let is_anonymous = || kafka.caller().name().is_none() && !kafka.is_admitted();
    if is_anonymous() {
        kafka.broker.io().sleep(kafka.broker.settings().connections_max_login).await;
    }
    match is_anonymous() {
        true => kafka.caller().record_refusal(format_args!("a client that did not log in in time")),
        false => future::pending().await,
    }
}

async fn read(kafka: &Kafka, connection: &Connection, pipeline: &Pipeline) -> Result<(), Hangup> {
    let mut frames = Frames::new(&kafka.broker, connection, usize::MAX);
    let mut session = Session::default();
    while !session.has_failed() {
        frames.narrow(session.frame_bytes(kafka));
        let Some(frame) = frames.next().await? else { break };
        if session.expects_bare_token() {
            pipeline.sent.until(|| connection.unanswered() == 0).await;
            let answer = Box::pin(session.take_bare_token(kafka, frame)).await?;
            if !connection.take_request() {
                break;
            }
            pipeline.push(Answer::Ready(answer));
            continue;
        }
        let api = Request::api_of(&frame)?;
        session.admit(kafka, api)?;
        let length = frame.bytes.len();
        let request = Request::admit(api, frame, kafka.broker.memory()).await?;
        let overlaps = request.envelope.api == ApiKey::Produce;
        let allowed = if overlaps { MAX_UNANSWERED } else { 1 };
        pipeline.sent.until(|| connection.unanswered() < allowed).await;
        if session.is_settled() && kafka.broker.is_uncounted(connection, kafka.caller().name()) {
            let user = kafka.caller().name().map(str::to_owned);
            Box::pin(kafka.broker.admit_to_quotas(connection, user.as_deref())).await?;
        }
        if !connection.take_request() {
            break;
        }
        let (kind, began) = (kind_of(request.envelope.api), kafka.broker.io().turn_began());
        let answer = match overlaps {
            true => {
                let throttle = kafka.broker.throttle(connection, Flow::Produce, length);
                Answer::Produce(api::produce(kafka, request, throttle).await?)
            }
            // Boxed, as the handlers' futures are far larger than an idle connection should be.
            false => Answer::Ready(
                Box::pin(api::answer(kafka, connection, &mut session, request)).await?,
            ),
        };
        if !overlaps {
            kafka.broker.count_request(FrontEnd::Kafka, kind, began);
        }
        pipeline.push(answer);
    }
    Ok(())
}

/// Responses that go out in one send.
#[derive(Default)]
struct Outgoing {
    parts: VecDeque<Bytes>,
    /// Produce responses, which are short and follow one another.
    encoded: BytesMut,
    permits: Vec<Permit>,
    requests: usize,
}

impl Outgoing {
    fn seal(&mut self) {
        if !self.encoded.is_empty() {
            self.parts.push_back(self.encoded.split().freeze());
        }
    }

    /// Adds the next answers that are ready, waiting only for the first.
    async fn gather(&mut self, pipeline: &Pipeline, first: Answer) -> Result<(), Hangup> {
        let mut next = Some(first);
        while let Some(answer) = next {
            match answer {
                Answer::Ready(response) => {
                    self.seal();
                    self.parts.extend(response.parts);
                    self.permits.push(response.permit);
                }
                Answer::Produce(mut producing) => {
                    let response = match self.requests {
                        0 => Some((&mut producing).await),
                        _ => poll_once(&mut producing).await,
                    };
                    let Some(response) = response else {
                        pipeline.answers.borrow_mut().push_front(Answer::Produce(producing));
                        break;
                    };
                    producing.finish(&response, &mut self.encoded)?;
                }
            }
            self.requests += 1;
            next = pipeline.answers.borrow_mut().pop_front();
        }
        Ok(())
    }
}

async fn write(connection: &Connection, pipeline: &Pipeline) -> Result<(), Hangup> {
    let mut outgoing = Outgoing::default();
    let next = || match pipeline.answers.borrow_mut().pop_front() {
        None if !pipeline.reading_is_over.get() => None,
        answer => Some(answer),
    };
    while let Some(first) = pipeline.queued.until_some(next).await {
        let gathered = outgoing.gather(pipeline, first).await;
        outgoing.seal();
        if connection.send(&mut outgoing.parts).await.is_err() {
            break;
        }
        gathered?;
        outgoing.permits.clear();
        outgoing.parts.shrink_to(8);
        connection.answered(std::mem::take(&mut outgoing.requests));
        pipeline.sent.notify();
    }
    Ok(())
}
