//! Leader election by a lease in a key-value bucket.
//!
//! It saves work and narrows races; it is the log's fence that makes writes safe.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use wakeline_service::{Backoff, Part, report_outage};

use crate::log::{Bucket, LEASE_TTL, Log, LogError, Result};

const RENEW_EVERY: Duration = Duration::from_millis(1500);
const POLL_EVERY: Duration = Duration::from_millis(500);
/// The holder stops trusting its lease this long before the server drops it.
const MARGIN: Duration = Duration::from_secs(1);

/// A held lease, renewed until it is dropped.
pub struct Lease {
    claim: Claim,
    guard: LeaseGuard,
    renewer: AbortOnDropHandle<()>,
}

/// Tells whether a lease still holds.
#[derive(Clone)]
pub struct LeaseGuard {
    /// Closed once another replica holds the lease.
    hold: watch::Receiver<Hold>,
}

#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    /// False once a renewal has found the lease free: another replica may have had it in between.
    is_unbroken: bool,
}

#[derive(Clone)]
struct Claim {
    bucket: Bucket,
    key: String,
    holder: String,
}

impl Claim {
    /// `None` if another replica holds it.
    async fn take_or_renew(&self) -> Result<Option<Hold>> {
        let asked = Instant::now();
        let current = self.bucket.get::<String>(&self.key).await?;
        if current.value.as_ref().is_some_and(|holder| *holder != self.holder) {
            return Ok(None);
        }
        self.bucket.put(&self.key, &self.holder, Some(current.revision)).await?;
        Ok(Some(Hold { until: asked + LEASE_TTL - MARGIN, is_unbroken: current.value.is_some() }))
    }

    /// An outage does not end the lease: it holds again afterwards, unless another replica holds it by then.
    async fn renew(self, holds: watch::Sender<Hold>) {
        let mut pause = RENEW_EVERY;
        loop {
            tokio::time::sleep(pause).await;
            pause = match self.take_or_renew().await {
                Ok(None) => return,
                Ok(Some(Hold { until, is_unbroken })) => {
                    holds.send_modify(|hold| *hold = Hold { until, is_unbroken: is_unbroken && hold.is_unbroken });
                    RENEW_EVERY
                }
                Err(_) => POLL_EVERY,
            };
        }
    }
}

impl Lease {
    /// Takes the lease, unless another replica holds it.
    pub async fn try_acquire(log: &Log, key: &str) -> Result<Option<Self>> {
        // The same in every attempt on a connection, so that a claim whose answer was lost is recognised.
        let holder = log.client_name.to_string();
        let claim = Claim { bucket: log.lease_bucket(), key: key.to_owned(), holder };
        let until = match claim.take_or_renew().await {
            Ok(Some(hold)) => hold.until,
            Ok(None) | Err(LogError::Fenced) => return Ok(None),
            Err(error) => return Err(error),
        };
        let (sender, hold) = watch::channel(Hold { until, is_unbroken: true });
        let renewer = AbortOnDropHandle::new(tokio::spawn(claim.clone().renew(sender)));
        Ok(Some(Self { claim, guard: LeaseGuard { hold }, renewer }))
    }

    /// Waits for the lease. A replica that stands by is `ready`.
    ///
    /// `precondition` runs before the first attempt, and again after a wait. `Ok(None)` from it means that this replica
    /// cannot lead yet, and an error that it never can. Its value is given back with the lease.
    pub async fn campaign<T>(
        log: &Log,
        key: &str,
        ready: &Part,
        precondition: impl AsyncFn() -> anyhow::Result<Option<T>>,
    ) -> anyhow::Result<(Self, T)> {
        let mut backoff = Backoff::default();
        loop {
            log.create_missing_with_retry().await?;
            if let Some(checked) = precondition().await? {
                let acquired = match Self::try_acquire(log, key).await {
                    Ok(Some(lease)) => return Ok((lease, checked)),
                    Ok(None) => Self::stand_by(log, key, ready).await,
                    Err(error) => Err(error),
                };
                if let Ok(lease) = acquired.inspect_err(|error| report_outage(&error.to_string()))
                    && let Some(checked) = precondition().await?
                {
                    return Ok((lease, checked));
                }
            }
            backoff.wait().await;
        }
    }

    /// Waits for the lease, or for an error. A replica that stands by is `ready`.
    pub async fn acquire(log: &Log, key: &str, ready: &Part) -> Result<Self> {
        match Self::try_acquire(log, key).await? {
            Some(lease) => Ok(lease),
            None => Self::stand_by(log, key, ready).await,
        }
    }

    async fn stand_by(log: &Log, key: &str, ready: &Part) -> Result<Self> {
        tracing::info!(lease = key, "standing by: another replica is active");
        ready.set(true);
        loop {
            if let Some(lease) = Self::try_acquire(log, key).await? {
                return Ok(lease);
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// Runs `work` until it ends or another replica holds the lease, and then releases the lease.
    pub async fn lead(self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let guard = self.guard();
        let result = tokio::select! {
            result = work => result,
            () = guard.lost() => {
                tracing::warn!("another replica has taken over");
                Ok(())
            }
        };
        self.release().await;
        result
    }

    /// Who holds the lease now.
    pub async fn holder(log: &Log, key: &str) -> Result<Option<String>> {
        log.lease_bucket().peek(key).await
    }

    pub fn guard(&self) -> LeaseGuard {
        self.guard.clone()
    }

    /// Lets another replica take over at once. If this fails, the lease just expires.
    pub async fn release(self) {
        let Self { claim, renewer, .. } = self;
        renewer.abort();
        if let Ok(current) = claim.bucket.get::<String>(&claim.key).await
            && current.value.is_some_and(|holder| holder == claim.holder)
        {
            claim.bucket.put(&claim.key, &(), Some(current.revision)).await.ok();
        }
    }
}

impl LeaseGuard {
    /// Returns once the lease is known to hold, which is never if it is lost.
    pub async fn confirmed(&self) {
        if self.current().await.is_none() {
            std::future::pending().await
        }
    }

    /// Whether the lease holds, and no other replica can have had it since it was taken.
    pub async fn is_unbroken(&self) -> bool {
        self.current().await.is_some_and(|hold| hold.is_unbroken)
    }

    /// Waits while it is unknown whether the lease holds. `None` if it does not.
    async fn current(&self) -> Option<Hold> {
        self.hold.has_changed().ok()?;
        let hold = *self.hold.borrow();
        if hold.until > Instant::now() {
            return Some(hold);
        }
        self.hold.clone().wait_for(|hold| hold.until > Instant::now()).await.ok().map(|hold| *hold)
    }

    /// Returns once another replica holds the lease.
    pub async fn lost(&self) {
        self.hold.clone().wait_for(|_| false).await.ok();
    }
}
