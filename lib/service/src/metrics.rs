//! Prometheus metrics. A metric is a `static` where it is used, and appears once it has a value.

use std::{
    collections::BTreeSet,
    sync::{LazyLock, OnceLock},
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::EncodeMetric,
    metrics::{TypedMetric, counter, family::Family, gauge},
    registry::Registry,
};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("wakeline")));

pub type Counter<const LABELS: usize> = Metric<counter::Counter, LABELS>;
pub type CounterSeries = counter::Counter;
pub type Gauge<const LABELS: usize> = Metric<gauge::Gauge, LABELS>;

pub struct Metric<M, const LABELS: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; LABELS],
    family: OnceLock<Family<Vec<(&'static str, String)>, M>>,
}

impl<M, const LABELS: usize> Metric<M, LABELS>
where
    M: EncodeMetric + TypedMetric + Clone + Default + std::fmt::Debug + Send + Sync + 'static,
{
    pub const fn new(name: &'static str, help: &'static str, labels: [&'static str; LABELS]) -> Self {
        Self { name, help, labels, family: OnceLock::new() }
    }

    pub fn series(&self, values: [&str; LABELS]) -> M {
        let family = self.family.get_or_init(|| {
            let family = Family::default();
            REGISTRY.lock().register(self.name, self.help, family.clone());
            family
        });
        family.get_or_create_owned(&self.labels.into_iter().zip(values.map(str::to_owned)).collect())
    }
}

impl<const LABELS: usize> Counter<LABELS> {
    pub fn add(&self, labels: [&str; LABELS], amount: u64) {
        self.series(labels).inc_by(amount);
    }
}

impl<const LABELS: usize> Gauge<LABELS> {
    pub fn set(&self, labels: [&str; LABELS], value: u64) {
        self.series(labels).set(value.try_into().unwrap_or(i64::MAX));
    }

    /// For what no longer exists, which a zero would show as broken.
    pub fn remove(&self, labels: [&str; LABELS]) {
        if let Some(family) = self.family.get() {
            family.remove(&self.labels.into_iter().zip(labels.map(str::to_owned)).collect());
        }
    }
}

/// The series of a gauge whose labels come and go. Dropping it removes them.
pub struct GaugeSeries<const LABELS: usize> {
    gauge: &'static Gauge<LABELS>,
    exported: BTreeSet<[String; LABELS]>,
}

impl<const LABELS: usize> GaugeSeries<LABELS> {
    pub fn new(gauge: &'static Gauge<LABELS>) -> Self {
        Self { gauge, exported: BTreeSet::new() }
    }

    /// Sets these series, and removes the others.
    pub fn replace(&mut self, series: impl IntoIterator<Item = ([String; LABELS], u64)>) {
        let before = std::mem::take(&mut self.exported);
        for (labels, value) in series {
            self.gauge.set(labels.each_ref().map(String::as_str), value);
            self.exported.insert(labels);
        }
        before.difference(&self.exported).for_each(|gone| self.gauge.remove(gone.each_ref().map(String::as_str)));
    }
}

impl<const LABELS: usize> Drop for GaugeSeries<LABELS> {
    fn drop(&mut self) {
        self.replace([]);
    }
}

pub(super) fn encode() -> String {
    let mut text = String::new();
    let registry = REGISTRY.lock();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}
