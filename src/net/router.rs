//! Calls from one shard to another: a closure travels there, and its result travels back.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_lite::future;
use ringmq_io::sync::{Promise, Promised, promise};
use ringmq_io::{Core, Io, Mailbox, Wiring};
use rustc_hash::FxHashMap;

/// One of this node's shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub usize);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CallId(u64);

type Outcome = Box<dyn Any + Send>;
type Work<S> = Box<dyn FnOnce(&S) -> Pin<Box<dyn Future<Output = Outcome>>> + Send>;

/// What shards whose state is an `S` send each other.
pub struct Message<S>(CallId, Content<S>);

enum Content<S> {
    Request(Work<S>),
    Reply(Outcome),
    Cancel,
}

/// One shard's end of all calls. Those in flight are bounded by the requests that were admitted.
pub struct Router<S> {
    io: Io,
    here: ShardId,
    shards: usize,
    /// `None` on a node that has one shard and no ring, as in the simulator.
    mailbox: Option<Mailbox<Message<S>>>,
    next_call: Cell<u64>,
    awaited: RefCell<FxHashMap<CallId, Promise<Outcome>>>,
    /// Dropping one of these cancels the work.
    serving: RefCell<FxHashMap<(usize, CallId), Promise<()>>>,
}

impl<S: 'static> Router<S> {
    pub fn new(core: &Core, here: ShardId, shards: usize, wiring: Wiring<Message<S>>) -> Rc<Self> {
        Self::with(core.io().clone(), here, shards, Some(Mailbox::new(core.clone(), wiring)))
    }

    /// For a node of one shard, which has nobody to call.
    pub fn alone(io: Io) -> Rc<Self> {
        Self::with(io, ShardId(0), 1, None)
    }

    fn with(
        io: Io,
        here: ShardId,
        shards: usize,
        mailbox: Option<Mailbox<Message<S>>>,
    ) -> Rc<Self> {
        let (next_call, awaited, serving) = Default::default();
        Rc::new(Self { io, here, shards, mailbox, next_call, awaited, serving })
    }

    fn mailbox(&self) -> &Mailbox<Message<S>> {
        self.mailbox.as_ref().expect("there is another shard")
    }

    pub fn here(&self) -> ShardId {
        self.here
    }

    pub fn shards(&self) -> usize {
        self.shards
    }

    /// Waits for room in the queue to shard `to`, and sends it `work`.
    ///
    /// The closures that one shard sends another are called in order, so what they do before
    /// returning their futures happens in order. Dropping the call drops the future.
    pub async fn begin<F>(
        self: &Rc<Self>,
        to: ShardId,
        work: impl FnOnce(&S) -> F + Send + 'static,
    ) -> Call<S, F::Output>
    where
        F: Future<Output: Send + 'static> + 'static,
    {
        self.mailbox().room(to.0).await;
        let id = CallId(self.next_call.replace(self.next_call.get() + 1));
        let (reply, replied) = promise();
        self.awaited.borrow_mut().insert(id, reply);
        let work: Work<S> = Box::new(|state| {
            let working = work(state);
            Box::pin(async { Box::new(working.await) as Outcome })
        });
        self.mailbox().send(to.0, Message(id, Content::Request(work)));
        Call { router: self.clone(), to, id, replied, output: PhantomData }
    }

    /// Serves other shards' calls on `state`, and delivers their replies.
    pub async fn serve_forever(self: Rc<Self>, state: S) {
        let receive = |from, Message(id, content)| match content {
            Content::Request(work) => {
                let working = work(&state);
                let (alive, cancelled) = promise();
                self.serving.borrow_mut().insert((from, id), alive);
                let router = self.clone();
                self.io.spawn(async move {
                    let cancelled = async { cancelled.await.and(None) };
                    if let Some(outcome) =
                        future::or(async { Some(working.await) }, cancelled).await
                    {
                        router.serving.borrow_mut().remove(&(from, id));
                        router.mailbox().send(from, Message(id, Content::Reply(outcome)));
                    }
                });
            }
            Content::Reply(outcome) => {
                if let Some(reply) = self.awaited.borrow_mut().remove(&id) {
                    reply.keep(outcome);
                }
            }
            Content::Cancel => drop(self.serving.borrow_mut().remove(&(from, id))),
        };
        self.mailbox().run(receive).await;
    }
}

/// The result of work on another shard.
#[must_use]
pub struct Call<S: 'static, T> {
    router: Rc<Router<S>>,
    to: ShardId,
    id: CallId,
    replied: Promised<Outcome>,
    output: PhantomData<fn() -> T>,
}

impl<S: 'static, T: 'static> Future for Call<S, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        Pin::new(&mut self.replied).poll(context).map(|outcome| {
            let outcome = outcome.and_then(|outcome| outcome.downcast().ok());
            *outcome.expect("a call is answered with its own output")
        })
    }
}

impl<S: 'static, T> Drop for Call<S, T> {
    fn drop(&mut self) {
        if self.router.awaited.borrow_mut().remove(&self.id).is_some() {
            self.router.mailbox().send(self.to.0, Message(self.id, Content::Cancel));
        }
    }
}
