//! One trace runs from a change to the write and the request that follow from it.

use serde_json::{Value, json};
use wakeline_lab::{Receiver, Rig, eventually};

use crate::node;

fn spans_of(collector: &Receiver) -> Vec<Value> {
    let spans = |body: Value| body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone();
    collector.requests().iter().flat_map(|request| spans(request.json())).collect()
}

#[tokio::test]
async fn each_span_names_the_one_that_caused_it_as_its_parent() {
    let rig = Rig::own_cluster().await;
    let collector = Receiver::start().await;
    let receiver = Receiver::start().await;
    rig.configure(&format!(
        "otlp_endpoint = '{}'\n[[functions.node-labeller.rules]]\nname = 'a'\nlabels = {{ ours = 'yes' }}\n\
         [[functions.forwarder.routes]]\nname = 'new'\nsubjects = ['wakeline.k8s.lab.core.node._.*.created']\nurl = '{}'",
        collector.url(),
        receiver.url()
    ));
    let up = rig.up();
    rig.synced("nodes").await;
    up.says("node-labeller is running").await;
    rig.idle("lab_node-labeller").await;
    node(&rig, "a", json!({})).await;
    let created = rig.wait_for(1, "k8s.lab.core.node._.a.created").await.remove(0);
    let trace = &created["traceparent"].as_str().unwrap()[3..35];

    let span = async |name: &str| {
        let find = || spans_of(&collector).into_iter().find(|span| span["name"] == name && span["traceId"] == trace);
        eventually(name, async || find().ok_or("it is not exported yet")).await
    };
    let traceparent = |span: &Value| format!("00-{trace}-{}-01", span["spanId"].as_str().unwrap());
    let change = span("change").await;
    assert_eq!(created["traceparent"], traceparent(&change));
    let decision = span("node-labeller decide").await;
    assert_eq!(decision["parentSpanId"], change["spanId"]);
    assert_eq!(span("node-labeller applied").await["parentSpanId"], decision["spanId"]);
    let request = span("forwarder new").await;
    assert_eq!(request["parentSpanId"], change["spanId"]);
    assert_eq!(receiver.requests()[0].header("traceparent"), traceparent(&request));
}
