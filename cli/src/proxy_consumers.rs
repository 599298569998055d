//! `wakeline proxy-consumers`, which the chart runs. NATS's permissions cannot look into a request.

use wakeline_bus::log::{Log, OnRejection};
use wakeline_service::Program;

const PROGRAM: &str = "wakeline-consumer-proxy";

pub async fn run(program: &Program) -> anyhow::Result<()> {
    let ready = program.readiness.part(PROGRAM);
    program.start_telemetry(PROGRAM).await?;
    let log = Log::connect_with_retry(&program.settings, PROGRAM, OnRejection::Fail).await?;
    log.report_readiness(program);
    log.proxy_consumer_api(|| {
        ready.set(true);
        tracing::info!("checking the users' requests for consumers");
    })
    .await
}
