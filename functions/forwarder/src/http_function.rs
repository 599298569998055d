//! Delivers events to a function that runs with `--http`, from that function's own consumer.

use std::time::Duration;

use anyhow::Context;
use reqwest::{StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use wakeline_bus::{
    consumers::{Verdict, deliver_unordered},
    log::{Log, Message},
};
use wakeline_service::{
    Program,
    http::{self, Delivery},
    report_outage,
};
use wakeline_settings::{ClientTls, FunctionTable};

/// A sweep is one request. It goes on in the function after this, and is asked for again.
const TIMEOUT: Duration = Duration::from_secs(300);
const AFTER_ERROR: Duration = Duration::from_secs(1);

/// Until the program is asked to stop. The function keeps its own count of failures, so nothing is given up here.
pub async fn deliver_to_function(program: &Program, log: &Log, table: &FunctionTable) -> anyhow::Result<()> {
    let settings = &program.settings;
    let url = table.runtime.url.as_deref().unwrap_or_default();
    let missing = || format!("{} has a `url`, so set `http.token` or `http.token_file`", table.name);
    settings.http.token()?.with_context(missing)?;
    let client = &http::client(&ClientTls::default(), TIMEOUT)?;
    let call = |message: Message| async move {
        let token = settings.http.token().ok().flatten().map(|token| token.expose().to_owned()).unwrap_or_default();
        let request = client.post(url).bearer_auth(token).header(CONTENT_TYPE, wakeline_schemas::CONTENT_TYPE);
        match http::deliver(request.body(body(&message))).await {
            Delivery::Taken => Verdict::Done,
            Delivery::Again { status: Some(StatusCode::TOO_MANY_REQUESTS), after: Some(wait), .. } => {
                Verdict::Later(wait)
            }
            Delivery::Again { why, .. } | Delivery::Rejected(why) => {
                report_outage(&format!("{}: {why}", table.name));
                Verdict::Later(AFTER_ERROR)
            }
        }
    };
    program.readiness.part(&table.name).set(true);
    deliver_unordered(log, &table.consumer_name(&settings.cluster), &program.stop, call).await?;
    Ok(log.client().flush().await?)
}

/// For a message that is no event, its place is enough: the function reads it there, and makes the dead letter.
fn body(message: &Message) -> String {
    let sequence = message.sequence.to_string();
    let unreadable = |_| json!({"specversion": "1.0", "id": sequence, "source": "/wakeline", "type": "io.wakeline.unreadable", "sequence": sequence});
    message.decode().map_or_else(unreadable, |event| json!(event.outgoing())).to_string()
}
