//! A function in another language, behind HTTP.

use std::process::Command;

use serde_json::{Value, json};
use wakeline_lab::{Answer, Received, Receiver, apps, eventually, free_port, lab_folder};

use super::{Installation, config_map_for, on_config_maps};
use crate::forwarder::EXAMPLES;

async fn with_endpoint(url: String) -> Installation {
    let meta = json!({"watch": "deployments", "reads": ["configmaps"], "writes": {"deployments": ["patch"]}});
    let rules = json!({"rules": [{"apiGroups": ["", "apps"], "resources": ["deployments", "configmaps"], "verbs": ["get", "list", "watch", "patch"]}]});
    let table = json!({"endpoint": url, "signing_key": {"env": "SIGNING_KEY"}, "meta": meta});
    let runner = json!({"rules": rules["rules"], "env": [{"name": "SIGNING_KEY", "value": "right"}]});
    let mut lab = Installation::with(json!({"owners": table}), json!({"runner": runner, "bridge": rules})).await;
    lab.rig.variables.push(("SIGNING_KEY", "right".to_owned()));
    lab
}

fn assert_signed(request: &Received) {
    let (time, tag) = request.header("wakeline-signature").strip_prefix("t=").unwrap().split_once(",v1=").unwrap();
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"right");
    ring::hmac::verify(&key, &[time.as_bytes(), b".", &request.body].concat(), &hex::decode(tag).unwrap()).unwrap();
}

async fn says(lab: &Installation, text: &str) {
    eventually(text, async || {
        Some(lab.rig.cli(&["fn", "list"]).await).filter(|list| !list.contains(text)).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Python with the example's packages"]
async fn real_examples_python_service_is_waited_for_and_its_reads_are_subscriptions() {
    let port = free_port().to_string();
    let lab = with_endpoint(format!("http://127.0.0.1:{port}/")).await;
    let _runner = lab.start("runner");
    let web = apps::deployment(&lab.rig, "web", 0).await;
    let owners = lab.rig.create("v1", "ConfigMap", "owners", json!({"data": {"web": "red"}})).await;
    says(&lab, "its service cannot be reached").await;
    let mut flask = Command::new(lab_folder().join("python/bin/flask"));
    flask.current_dir(format!("{EXAMPLES}/python")).env("PYTHONDONTWRITEBYTECODE", "1");
    let _service = lab.rig.spawn(flask.args(["-A", "service", "run", "--port", &port]));
    lab.rig.api.once("it has its team", &web, |web| web.label("team") == Some("red")).await;
    lab.rig.api.patch(&owners, json!({"data": {"web": "blue"}})).await;
    lab.rig.api.once("it has another team", &web, |web| web.label("team") == Some("blue")).await;
    lab.rig.api.delete(&owners).await;
    lab.rig.api.once("it has no team", &web, |web| web.label("team").is_none()).await;
    says(&lab, "Running").await;
}

#[tokio::test]
async fn a_service_gets_a_signed_event_and_one_that_fails_hangs_or_answers_nonsense_is_named() {
    let receiver = Receiver::start().await;
    let lab = with_endpoint(receiver.url()).await;
    let _runner = lab.start("runner");
    apps::deployment(&lab.rig, "web", 0).await;
    says(&lab, "its service's answer is not a plan").await;
    let request = receiver.requests().remove(0);
    assert_signed(&request);
    serde_json::from_slice::<cloudevents::Event>(&request.body).unwrap();
    assert_eq!(request.json()["data"]["object"]["metadata"]["name"], Value::from("web"));
    receiver.answer_by(|_| Answer::Status(500));
    says(&lab, "its service answered 500").await;
    receiver.answer_by(|_| Answer::Never);
    says(&lab, "did not answer within 10 seconds").await;
}

#[tokio::test]
async fn a_function_calls_the_service_of_its_namespace_and_prunes_nothing_while_that_fails() {
    let receiver = Receiver::start().await;
    let copy = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "copy"}, "data": {"a": "1"}});
    receiver
        .answer_by(move |_| Answer::Json(json!({"steps": [{"verb": "apply", "object": copy, "reason": "Copies."}]})));
    let lab = Installation::new().await;
    // No DNS knows the Service here, so its requests reach the receiver as a proxy's.
    let _runner = lab.rig.spawn(lab.command("wakeline-runner", "runner").env("HTTP_PROXY", receiver.url()));
    let function = lab.deploy("asks", &on_config_maps("asks", ""), &[]).await;
    let kubectl =
        |line: &str| lab.rig.plane.kubectl(&Vec::from_iter(["-n", "shop"].into_iter().chain(line.split(' '))), "");
    kubectl("create secret generic signing --from-literal=key=right");
    kubectl("create role signing --verb=get --resource=secrets --resource-name=signing");
    kubectl("create rolebinding signing --role=signing --serviceaccount=shop:wakeline-function-asks");
    let meta = json!({"watch": {"resource": "cm", "selector": "for=asks"}, "writes": {"cm": ["apply"]}});
    let service = json!({"name": "decider", "port": 5000, "signingSecretName": "signing"});
    lab.rig.api.patch(&function, json!({"spec": {"source": null, "service": service, "meta": meta}})).await;
    let watched = config_map_for(&lab.rig, "asks", "a").await;
    lab.has("ConfigMap", "shop", "copy", "/data/a", "1").await;
    let request = receiver.requests().remove(0);
    assert_signed(&request);
    assert_eq!(request.header("host"), "decider.shop.svc:5000");
    lab.becomes(&function, "Running").await;
    assert!(kubectl("get functions").split_whitespace().collect::<String>().contains("asksTrueRunning"));

    for (answer, problem) in [(Answer::Status(503), "answered 503"), (Answer::Json(json!([1])), "is not a plan")] {
        receiver.answer_by(move |_| answer.clone());
        lab.rig.api.patch(&watched, json!({"data": {"a": problem}})).await;
        eventually(problem, async || {
            Some(lab.becomes(&function, "Unavailable").await).filter(|said| !said.contains(problem)).map_or(Ok(()), Err)
        })
        .await;
        assert!(lab.find("v1", "ConfigMap", "shop", "copy").await.is_some());
    }
    receiver.answer_by(|_| Answer::Json(json!({"steps": []})));
    lab.has("ConfigMap", "shop", "copy", "/data", Value::Null).await;
}
