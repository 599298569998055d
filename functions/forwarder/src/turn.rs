//! Decides when this replica leads a route: its settings are in force, and it holds the route's lease.

use std::time::Duration;

use wakeline_bus::{
    Backoff, Lease, LeaseGuard, consumers::FunctionConsumer, log::LogError, program::Program, report_outage,
};

use crate::{courier::Courier, queue};

const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Until the program is asked to stop.
pub async fn serve(courier: &Courier<'_>, program: &Program) {
    let name = courier.forwarder.table.route_consumer_name(courier.cluster, &courier.route.name);
    let (turn, mut backoff) = (Turn { courier, program, name }, Backoff::default());
    while let Some(lease) = program.stop.run_until_cancelled(turn.wait()).await {
        let result = match lease {
            Ok(lease) => {
                let result = turn.lead(&lease.guard()).await;
                lease.release().await;
                result
            }
            Err(error) => Err(error.into()),
        };
        if let Err(error) = result {
            backoff.after(format!("the route {}: {error}", courier.route.name)).await;
        }
    }
}

struct Turn<'a> {
    courier: &'a Courier<'a>,
    program: &'a Program,
    /// The consumer's name.
    name: String,
}

impl Turn<'_> {
    fn is_superseded(&self, consumer: &FunctionConsumer) -> bool {
        consumer.registration.superseded.contains(&self.courier.forwarder.table.hash())
    }

    async fn wait(&self) -> Result<Lease, LogError> {
        let (Courier { log, route, .. }, mut said) = (self.courier, false);
        while log.function_consumer(&self.name).await?.is_some_and(|consumer| self.is_superseded(&consumer)) {
            if !std::mem::replace(&mut said, true) {
                let name = &route.name;
                tracing::warn!("the route {name}: standing by for newer settings; to go back, run `wakeline init`");
            }
            tokio::time::sleep(CHECK_EVERY).await;
        }
        Lease::acquire(log, &format!("work.{}.route", self.name)).await
    }

    async fn lead(&self, lease: &LeaseGuard) -> anyhow::Result<()> {
        let Courier { forwarder, route, log, cluster, .. } = self.courier;
        match log.function_consumer(&self.name).await? {
            Some(consumer) if self.is_superseded(&consumer) => return Ok(()),
            Some(consumer) if consumer.registration.settings == forwarder.table.hash() => {
                self.report_loss(&consumer).await
            }
            _ => drop(forwarder.register_route(route, log, cluster).await?),
        }
        let ended = self.program.stop.child_token();
        let watching = async {
            self.displaced().await;
            ended.cancel();
            lease.lost().await;
        };
        tokio::select! {
            result = queue::work(self.courier, &self.name, lease, &ended, self.program.settings.drain_timeout.0) => result,
            () = watching => Ok(()),
            () = lease.lost() => Ok(()),
        }
    }

    /// Returns when newer settings have come into force.
    async fn displaced(&self) {
        loop {
            tokio::time::sleep(self.program.settings.log.retention.0.div_f32(10.0).min(CHECK_EVERY)).await;
            match self.courier.log.function_consumer(&self.name).await {
                Ok(Some(consumer)) if self.is_superseded(&consumer) => return,
                Ok(Some(consumer)) => self.report_loss(&consumer).await,
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// Deliveries go on if this fails.
    async fn report_loss(&self, consumer: &FunctionConsumer) {
        let Courier { forwarder, route, log, cluster, .. } = self.courier;
        let reason = "The log dropped events before the route had delivered them.";
        let say_gap = |from| forwarder.say_gap(route, log, cluster, from, reason);
        if let Err(error) = consumer.check_for_loss(log, say_gap).await {
            report_outage(&format!("the route {} cannot keep its bookmark: {error}", route.name));
        }
    }
}
