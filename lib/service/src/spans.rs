//! Traces, exported over OTLP. A change begins one, and the decisions, writes and requests that follow from it join it.
//!
//! Without `otlp_endpoint` a change still gets a `traceparent`, and nothing else here costs anything.

use std::{collections::HashMap, fmt::Display, sync::OnceLock, time::Duration};

use bytes::Bytes;
use jiff::Timestamp;
use opentelemetry::{
    KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanBuilder, TracerProvider},
};
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{self, SdkTracer, SdkTracerProvider},
};
use tokio::runtime::Handle;
use wakeline_settings::{ClientTls, Settings};

use crate::{
    backoff::warn_sparingly,
    http::{self, Delivery},
};

static TRACING: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// A span, which ends when it is dropped.
pub struct Span(Option<Box<trace::Span>>);

impl Span {
    /// Begins a span under `parent`, a W3C `traceparent`. What has no parent is not traced.
    pub fn child_of(parent: Option<&str>, name: impl Display) -> Self {
        Self::child_since(parent, name, None)
    }

    /// The same, for work that began at `start`.
    pub fn child_since(parent: Option<&str>, name: impl Display, start: Option<Timestamp>) -> Self {
        Self(TRACING.get().zip(parent).map(|((_, tracer), parent)| {
            let headers = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
            let builder =
                SpanBuilder::from_name(name.to_string()).with_start_time(start.unwrap_or_else(Timestamp::now));
            Box::new(builder.start_with_context(tracer, &TraceContextPropagator::new().extract(&headers)))
        }))
    }

    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        self.0.iter_mut().for_each(|span| span.set_attribute(KeyValue::new(key, value.to_string())));
        self
    }

    /// What its children name as their parent, if it is exported.
    pub fn traceparent(&self) -> Option<String> {
        let context = self.0.as_ref()?.span_context();
        Some(format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags()))
    }
}

/// Begins the trace of the change that is published on `subject`, and gives its `traceparent`.
pub fn begin_trace(subject: impl Display) -> String {
    let root = Span(TRACING.get().map(|(_, tracer)| Box::new(SpanBuilder::from_name("change").start(tracer))));
    let unexported = || format!("00-{:032x}-{:016x}-01", fastrand::u128(1..), fastrand::u64(1..));
    root.with("wakeline.subject", subject).traceparent().unwrap_or_else(unexported)
}

pub(crate) fn start(settings: &Settings, program: &str) -> anyhow::Result<()> {
    let Some(endpoint) = &settings.otlp_endpoint else { return Ok(()) };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpJson)
        .with_endpoint(format!("{}/v1/traces", endpoint.trim_end_matches('/')))
        .with_http_client(Collector(http::client(&ClientTls::default(), Duration::from_secs(10))?, Handle::current()))
        .build()?;
    let cluster = KeyValue::new("k8s.cluster.name", settings.cluster.to_string());
    let resource = Resource::builder().with_service_name(program.to_owned()).with_attribute(cluster).build();
    let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
    TRACING.set((provider.clone(), provider.tracer("wakeline"))).ok();
    Ok(())
}

/// Exports what is left. A function that scales to zero may live for less time than a batch waits.
pub(crate) async fn flush() {
    if let Some((provider, _)) = TRACING.get() {
        tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(Duration::from_secs(2))).await.ok();
    }
}

/// The exporter has a thread of its own, with no runtime. Its requests run on the program's.
#[derive(Debug)]
struct Collector(reqwest::Client, Handle);

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let request = reqwest::RequestBuilder::from_parts(self.0.clone(), request.try_into()?);
        if let Delivery::Again { why, .. } | Delivery::Rejected(why) = self.1.spawn(http::deliver(request)).await? {
            warn_sparingly(&format!("spans were not exported: {why}"));
        }
        Ok(Response::default())
    }
}
