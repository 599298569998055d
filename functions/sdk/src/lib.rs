//! Write a Wakeline function in Rust. **A function decides, the runtime acts.**
//!
//! A function gets an event and a read-only [`View`], and returns a [`Plan`]: the writes that it wants, as data. The
//! runtime announces each write in the log, makes it with a precondition, retries it, and keeps the dead letters.
//!
//! This function gives every namespace an `owner` label:
//!
//! ```
//! use wakeline_sdk::{prelude::*, testing::Sandbox};
//!
//! /// Gives each namespace an owner.
//! #[derive(Deserialize, JsonSchema)]
//! #[serde(deny_unknown_fields)]
//! struct DefaultOwner {
//!     owner: String,
//! }
//!
//! impl Function for DefaultOwner {
//!     const NAME: &str = "default-owner";
//!
//!     fn triggers(&self) -> Vec<Trigger> {
//!         vec![Trigger::on(GroupKind::new("", "Namespace"))]
//!     }
//!
//!     fn rights(&self) -> Vec<Right> {
//!         vec![Right::to(&["get", "patch"], GroupKind::new("", "Namespace"))]
//!     }
//!
//!     async fn decide(&self, event: &Event, view: &View) -> Result<Plan> {
//!         Ok(match view.current(event).await? {
//!             Some(namespace) if namespace.label("owner").is_none() => {
//!                 let patch = json!({"metadata": {"labels": {"owner": self.owner}}});
//!                 Step::patch(&namespace, patch, "It has no owner.").into()
//!             }
//!             _ => Plan::new(),
//!         })
//!     }
//! }
//!
//! // The whole program is `fn main() -> ExitCode { wakeline_sdk::run::<DefaultOwner>() }`. A test needs no server:
//! let sandbox = Sandbox::new::<DefaultOwner>(json!({"owner": "platform"}));
//! let shop = sandbox.put(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}));
//! sandbox.settle();
//! assert_eq!(sandbox.get(&shop).unwrap().label("owner"), Some("platform"));
//! ```
//!
//! The type is also the function's settings. It is read from `[functions.default-owner]`, a table that also needs
//! `external = true`.
//!
//! For a function that keeps objects or reads others, turn on the feature `reconciler`. Its module `reconciler` has the
//! API of a script: reads are subscriptions, applied objects are repaired and pruned, and schedules survive restarts.
//!
//! # Triggers
//!
//! A [`Trigger`] names the events that wake the function, and makes the bridge watch that resource. [`Trigger::on`] also
//! visits every existing object when the function is new or its settings change. Name a resource that you only look up
//! with [`Trigger::reads`].
//!
//! An event can come twice, late or out of order. So take it as a hint of where to look: read the object's present
//! state from the view, and plan only what differs. Return the empty plan when nothing does.
//!
//! # The view
//!
//! A decision reads only through its [`View`], also the time ([`View::now`]). That lets the same code run in a test, a
//! dry run and a replay.
//!
//! - [`View::current`], [`View::get`], [`View::list`] and [`View::find`] read the log. They cost the API server nothing,
//!   but can lag, and secrets are redacted in them.
//! - [`View::stream_history`] and [`View::deletions`] read past events from the log, one at a time.
//! - [`View::live`] asks the API server. Do that before a deletion.
//! - [`View::cloud`] reads from OpenStack.
//!
//! # The plan
//!
//! Each [`Step`] is one write with a reason. If its object has changed since the decision saw it, the write is not made
//! and the function decides again. [`Plan::refuse`] records why something is left undone, and [`Plan::requeue_at`] asks
//! for another decision later.
//!
//! Actions and reasons are published in the log, so pass a secret through [`Step::with_secret`].
//!
//! To write to another system, put the arguments in an [`Effect`], and make the write in [`Function::apply_effect`]:
//!
//! ```
//! # use wakeline_sdk::{Effect, WriteError, prelude::*};
//! # #[derive(Deserialize, JsonSchema)]
//! # struct Tickets {}
//! # async fn post_ticket(_: &str) -> Result<()> { Ok(()) }
//! #[derive(Serialize, Deserialize)]
//! struct OpenTicket {
//!     title: String,
//! }
//!
//! impl Effect for OpenTicket {
//!     fn describe(&self) -> (String, Value) {
//!         ("open-ticket".to_owned(), json!({"title": self.title}))
//!     }
//! }
//!
//! impl Function for Tickets {
//!     const NAME: &str = "tickets";
//!
//!     fn triggers(&self) -> Vec<Trigger> {
//!         vec![Trigger::reads(GroupKind::new("", "Node")).and(Change::Deleted)]
//!     }
//!
//!     async fn decide(&self, event: &Event, _: &View) -> Result<Plan> {
//!         let node = Target::of_event(event);
//!         let ticket = OpenTicket { title: format!("{node} is gone") };
//!         Ok(Step::external(node, ticket, "It was deleted.").into())
//!     }
//!
//!     async fn apply_effect(&self, step: &Step) -> Result<(), WriteError> {
//!         let ticket: OpenTicket = step.effect()?;
//!         Ok(post_ticket(&ticket.title).await?)
//!     }
//! }
//! ```
//!
//! # Rights
//!
//! [`Function::rights`] states what the function does in Kubernetes. The runtime refuses a step outside those rights,
//! and names the [`Right`] that is missing. So does the sandbox. A function that states none is limited only by RBAC.
//!
//! # Errors
//!
//! Pass the view's errors on with `?`. The variant of an [`Error`] tells the runtime what to do:
//!
//! | Variant | Use it when | The runtime |
//! |---|---|---|
//! | [`Error::Outage`] | A server cannot be reached | Retries for as long as it takes |
//! | [`Error::Failure`] | Something went wrong | Retries, and makes a dead letter after `attempts` failures |
//! | [`Error::Refusal`] | A retry would not help | Publishes one `refused` event |
//!
//! # Tests
//!
//! [`testing::Sandbox`] is a cluster and a log in memory. `decide` gives the plan for one event, and `settle` carries out
//! plans until none is left. `deliver_shuffled` delivers events twice and out of order.
#![warn(missing_docs)]

pub use wakeline_openstack as openstack;
#[cfg(feature = "reconciler")]
pub use wakeline_runner::reconciler;
pub use wakeline_runtime::{
    Budget, Error, Events, Function, Index, LiveRead, Result, Right, Source, Trigger, View, WriteError, async_trait,
    fields, protection, run, testing, workloads,
};
pub use wakeline_schemas as schemas;
pub use wakeline_schemas::{Effect, Fallback, Plan, Refusal, Step};
pub use wakeline_settings as settings;
pub use wakeline_settings::text_setting;

/// All that most functions import.
pub mod prelude {
    pub use std::process::ExitCode;

    pub use jiff::{SignedDuration, Timestamp};
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
    pub use serde_json::{Value, json};
    pub use wakeline_schemas::{Change, Event, GroupKind, Object, ObjectRef, Propagation, Target};
    pub use wakeline_settings::{
        Condition, ConditionError, DnsLabel, NamespacePattern, Period, Rate, ResourceName, Selector,
    };

    pub use crate::{Budget, Error, Function, Index, LiveRead, Plan, Result, Right, Source, Step, Trigger, View};
}

/// An event as the CloudEvents SDK holds it, with its `sequence`.
///
/// ```
/// # use wakeline_sdk::schemas::{Data, Envelope, Event, Resync, Topic};
/// # let subject = Topic::system("prod", "mine", "").subject("resync");
/// # let data = Data::Resync(Resync { settings: String::new(), reason: String::new() });
/// # let envelope = Envelope::new(&subject, "id".into(), Default::default(), data);
/// # let event = Event { sequence: 7, subject, envelope };
/// let theirs = wakeline_sdk::cloud_event(&event).unwrap();
/// assert_eq!(theirs.extension("sequence").unwrap().to_string(), "00000000000000000007");
/// ```
pub fn cloud_event(event: &schemas::Event) -> serde_json::Result<cloudevents::Event> {
    serde_json::from_value(serde_json::to_value(event.outgoing())?)
}
