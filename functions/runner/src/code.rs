//! What a function runs: a script, a service or Rust code.

use std::sync::Arc;

use serde_json::{Map, Value};
use wakeline_runtime::Result;

use crate::{
    Spec,
    decision::{Answer, Reads},
    meta::Meta,
    reconciler::AnyReconciler,
    script::Script,
    service::Service,
};

#[derive(Clone)]
pub enum Code {
    Script(Arc<Script>),
    Service(Arc<Service>),
    Rust(Arc<dyn AnyReconciler>),
}

/// Which export is called, and with what.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Reconcile(&'a Value),
    Handle(&'a Value),
}

/// A mistake in the code is an [`Error::Refusal`](wakeline_runtime::Error::Refusal), since a retry would meet it again.
impl Code {
    /// Its `meta`, and the parameters with its defaults.
    pub async fn describe(&self, spec: &Spec) -> Result<(Meta, Map<String, Value>)> {
        match self {
            Self::Script(script) => script.describe(spec).await,
            Self::Service(service) => Ok((Meta::parse(service.meta.clone().into(), spec)?, spec.params.clone())),
            Self::Rust(reconciler) => Ok((Meta::parse(reconciler.meta(), spec)?, Map::new())),
        }
    }

    pub async fn call(&self, input: Input<'_>, params: &Map<String, Value>, reads: &mut Reads<'_>) -> Result<Answer> {
        match self {
            Self::Script(script) => script.call(input, params, reads).await,
            Self::Service(service) => service.call(input, params, reads).await,
            Self::Rust(reconciler) => reconciler.call(input, reads).await,
        }
    }
}
