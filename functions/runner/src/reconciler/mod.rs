//! A function in Rust with all that a script has: its reads are subscriptions, what it applies is repaired and
//! pruned, and its timers and schedules survive a restart.
//!
//! It is a program of its own. Its table needs `external = true`, and takes `params` and the keys of
//! `[functions.runner]`.
//!
//! ```no_run
#![doc = include_str!("../../examples/team-quota.rs")]
//! ```

mod context;
mod program;

use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use serde_json::Value;
use wakeline_runtime::Result;
use wakeline_schemas::Object;

pub use self::{
    context::Context,
    program::{run, test},
};
use crate::{
    code::Input,
    decision::{Answer, Reads},
};

/// What a script exports. The type is read from the function's `params`.
///
/// An [`Error::Refusal`](wakeline_runtime::Error::Refusal) counts as a script's exception.
pub trait Reconciler: DeserializeOwned + Send + Sync + 'static {
    /// The name of its table.
    const NAME: &str;

    /// Raise it when a build decides differently with the same parameters. All objects are then reconciled again.
    const REVISION: u32 = 0;

    /// As a script's `meta`.
    fn meta(&self) -> Value;

    /// Called with each object of `meta.watch`, and again when something that it read changes.
    fn reconcile(&self, _object: &Object, _ctx: &mut Context<'_, '_>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called at least once with each new CloudEvent on `meta.subjects`.
    fn handle(&self, _event: &Value, _ctx: &mut Context<'_, '_>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A [`Reconciler`] whose type is not known.
pub(crate) trait AnyReconciler: Send + Sync {
    fn revision(&self) -> u32;
    fn meta(&self) -> Value;
    fn call<'a>(&'a self, input: Input<'a>, reads: &'a mut Reads<'_>) -> BoxFuture<'a, Result<Answer>>;
}

impl<R: Reconciler> AnyReconciler for R {
    fn revision(&self) -> u32 {
        R::REVISION
    }

    fn meta(&self) -> Value {
        Reconciler::meta(self)
    }

    fn call<'a>(&'a self, input: Input<'a>, reads: &'a mut Reads<'_>) -> BoxFuture<'a, Result<Answer>> {
        let mut context = Context { reads, answer: Answer::default(), has_failed_read: false };
        let deciding = async move {
            match input {
                Input::Reconcile(object) => self.reconcile(&object.clone().into(), &mut context).await?,
                Input::Handle(event) => self.handle(event, &mut context).await?,
            }
            context.finish()
        };
        deciding.boxed()
    }
}
