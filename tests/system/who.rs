//! Who made each change, on a cluster whose API server has no audit flags.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use wakeline_lab::{Admission, Rig, apps, eventually, free_port, run, until};

use crate::{BRIDGE, CONFIG_MAPS, WATCH_CONFIG_MAPS, json_lines, refused};

/// `<type> <user> <certainty>` of each change of an object.
async fn users(rig: &Rig, object: &str) -> Vec<String> {
    let lines = json_lines(&rig.cli(&["history", object, "-n", &rig.namespace, "-o", "json"]).await);
    let text = |event: &Value, name: &str| event[name].as_str().unwrap_or("-").replace("io.wakeline.k8s.", "");
    lines.iter().map(|event| ["type", "authid", "authmatch"].map(|name| text(event, name)).join(" ")).collect()
}

async fn are_users(rig: &Rig, object: &str, wanted: &[&str]) {
    eventually(&format!("{object} has {wanted:?}"), async || {
        let found = users(rig, object).await;
        if found == wanted { Ok(()) } else { Err(found) }
    })
    .await;
}

#[tokio::test]
async fn the_admission_webhook_credits_only_the_request_that_made_a_change() {
    let rig = Rig::own_cluster().await;
    let admission = Admission::default();
    rig.configure(&admission.settings());
    let bridge = rig.start(BRIDGE);
    admission.register(&rig).await;
    rig.synced("deployments_apps").await;
    let done = |user: &str, line: &str| rig.kubectl(user, line).unwrap();

    done("ann", "create configmap app --from-literal=a=1");
    rig.kubectl("bob", "create configmap app --from-literal=a=1").unwrap_err();
    done("bob", r#"patch cm app -p {"data":{"a":"2"}} --dry-run=server"#);
    done("bob", r#"patch cm app -p {"data":{"a":"1"}}"#);
    done("ann", r#"patch cm app -p {"data":{"a":"2"}}"#);
    done("bob", "delete cm app --dry-run=server");
    done("ann", "delete cm app");
    are_users(&rig, "cm/app", &["created ann sure", "updated ann sure", "deleted ann sure"]).await;

    apps::deployment(&rig, "web", 1).await;
    done("bob", "scale deploy/web --replicas=2");
    done("ann", "set env deploy/web DB_PASSWORD=MARKER-value");
    // Another webhook refuses Bob's request after this one has seen it.
    let refusing = json!({"name": "no.lab.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "matchConditions": [{"name": "bob", "expression": "request.userInfo.username == 'bob'"}],
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["*"], "operations": ["*"], "resources": ["deployments"]}]});
    let policy = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "refusing"}, "webhooks": [refusing]});
    rig.api.create(policy).await;
    until("Bob is refused", async || rig.kubectl("bob", "label deploy/web a=b --dry-run=server").is_err()).await;
    rig.kubectl("bob", "label deploy/web a=b").unwrap_err();
    done("ann", "label deploy/web c=d");
    rig.kubectl("bob", "delete deploy/web").unwrap_err();
    // On a fast machine, the two would count as asking at the same moment.
    tokio::time::sleep(Duration::from_millis(200)).await;
    done("ann", "delete deploy/web");
    let life = ["created admin sure", "updated bob sure", "updated ann sure", "updated ann sure", "deleted ann likely"];
    are_users(&rig, "deploy/web", &life).await;
    assert_eq!(rig.cli(&["events", "--user", "bob", "--source", "k8s", "-o", "name"]).await.lines().count(), 1);

    // A second API server would call another replica.
    let second = Admission::default();
    rig.configure(&second.settings());
    let _standby = rig.start(BRIDGE);
    apps::deployment(&rig, "api", 1).await;
    rig.kubectl("bob", "delete deploy/api").unwrap_err();
    second.register(&rig).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    done("ann", "delete deploy/api");
    rig.wait_for(1, "audit.lab.apps.deployments.*.api.*.delete").await;
    rig.configure(&admission.settings());
    admission.register(&rig).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(users(&rig, "deploy/api").await, ["created admin sure", "deleted ann sure"]);
    assert_eq!(rig.events("audit.lab.apps.deployments.*.api.*.delete").await.len(), 1);

    let authority =
        reqwest::Certificate::from_pem(&std::fs::read(admission.certificates.authority()).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    for path in ["admission", "admission/token/guess"] {
        let answer = client.post(format!("https://127.0.0.1:{}/{path}", admission.port)).body("{}").send().await;
        assert_eq!(answer.unwrap().status(), 401);
    }

    // The API server gives up on it after its timeout, and the write goes through.
    let timeouts = done("ann", "get validatingwebhookconfiguration/wakeline-lab -o jsonpath={..timeoutSeconds}");
    assert!(timeouts.split(' ').all(|seconds| seconds == "1"), "{timeouts}");
    bridge.freeze();
    done("bob", "create configmap unseen");
    bridge.thaw();
    rig.wait_for(1, "k8s.lab.core.configmap.*.unseen.created").await;
    assert!(!rig.nats.stores("MARKER") && !bridge.output().contains("MARKER"));
}

#[tokio::test]
async fn the_audit_records_of_eks_aks_and_gke_name_the_user() {
    let rig = Rig::new(1).await;
    rig.configure(WATCH_CONFIG_MAPS);
    let _bridge = rig.start(BRIDGE);
    rig.synced("configmaps").await;
    let namespace = &rig.namespace;
    type Shape = fn(&Value) -> String;
    let shapes: [(&str, Shape); 7] = [
        ("eks-filter", |event| {
            format!(
                "{:#}",
                json!({"events": [{"logStreamName": "kube-apiserver-audit-1", "message": event.to_string()}]})
            )
        }),
        ("eks-tail", |event| format!("\u{feff}2026-01-01T00:00:00+00:00 kube-apiserver-audit-1 {event}\r\n")),
        ("eks-insights", |event| json!({"results": [[{"field": "@message", "value": event.to_string()}]]}).to_string()),
        ("aks-hub", |event| {
            json!({"records": [{"category": "kube-audit", "properties": {"log": event.to_string()}}]}).to_string()
        }),
        ("aks-diagnostics", |event| json!([{"Category": "kube-audit-admin", "log_s": event.to_string()}]).to_string()),
        ("aks-table", |event| {
            json!([{"AuditId": event["auditID"], "Stage": event["stage"], "Verb": event["verb"], "RequestUri": event["requestURI"],
                "User": event["user"].to_string(), "ObjectRef": event["objectRef"].to_string(), "RequestObject": "None",
                "ResponseStatus": event["responseStatus"].to_string(), "RequestReceivedTime": event["requestReceivedTimestamp"],
                "StageReceivedTime": event["stageTimestamp"]}])
            .to_string()
        }),
        ("gke", |event| {
            let name =
                format!("core/v1/namespaces/{}/configmaps/gke", event["objectRef"]["namespace"].as_str().unwrap());
            let payload = json!({"serviceName": "k8s.io", "methodName": "io.k8s.core.v1.configmaps.create", "resourceName": name,
                "authenticationInfo": {"principalEmail": event["user"]["username"]}, "status": {}, "request": event["requestObject"]});
            json!([{"insertId": event["auditID"], "timestamp": event["stageTimestamp"], "protoPayload": payload,
                "operation": {"first": true, "last": true}}])
            .to_string()
        }),
    ];
    let mut files = Vec::new();
    for (name, shape) in shapes {
        let received = Timestamp::now();
        rig.config_map(name, "").await;
        let event = json!({"auditID": name, "stage": "ResponseComplete", "verb": "create", "user": {"username": format!("{name}-user")},
            "requestURI": format!("/api/v1/namespaces/{namespace}/configmaps"), "responseStatus": {"code": 201},
            "objectRef": {"resource": "configmaps", "namespace": namespace, "name": name, "apiVersion": "v1"},
            "requestObject": {"data": {"a": "MARKER-body"}},
            "requestReceivedTimestamp": received, "stageTimestamp": Timestamp::now()});
        files.push((name, rig.folder.write(name, shape(&event))));
    }
    rig.wait_for(files.len(), CONFIG_MAPS).await;
    for (name, file) in files.iter().rev() {
        let piped = run(rig.command("wakeline").args(["audit", "import"]).stdin(std::fs::File::open(file).unwrap()));
        assert!(piped.unwrap().contains("1 write"), "{name}");
        assert_eq!(users(&rig, &format!("cm/{name}")).await, [format!("created {name}-user sure")]);
        assert!(rig.cli(&["audit", "import", file.to_str().unwrap()]).await.contains("1 write"), "{name}");
        assert_eq!(users(&rig, &format!("cm/{name}")).await, [format!("created {name}-user sure")]);
    }
    assert_eq!(rig.events("audit.>").await.len(), files.len());
    assert!(!rig.nats.stores("MARKER"));
    for (content, said) in [("{\"a\": 1}", "no Kubernetes audit record"), ("{\"events\": [", "cut off")] {
        let file = rig.folder.write("bad", content);
        assert!(refused(&rig, &["audit", "import", file.to_str().unwrap()]).await.contains(said));
    }
}
