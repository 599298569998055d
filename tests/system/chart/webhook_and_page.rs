//! The admission webhook, the archiver and the page, with the chart's settings and accounts.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

#[test]
fn the_page_makes_people_sign_in_and_alone_gets_the_client_secret() {
    let settings = |rendered: &Rendered| serde_json::from_str::<Value>(rendered.settings()).unwrap()["ui"].take();
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
    let rendered = Rendered::new(&[EVERYTHING], json!({"defaults": {"replicas": 2, "rules": [rule]}})).unwrap();
    let oidc = json!({"issuer": "https://id.example.com", "client_id": "wakeline"});
    let url = "https://wakeline.example.com";
    assert_eq!(settings(&rendered), json!({"oidc": oidc, "url": url, "kubernetes_tokens": false}));
    let page = rendered.find("Deployment", "w-ui");
    assert_eq!(page["spec"]["replicas"], 1);
    let secret = json!({"secretKeyRef": {"name": "oidc", "key": "client-secret"}});
    let secret = json!({"name": "WAKELINE_UI__OIDC__CLIENT_SECRET", "valueFrom": secret});
    assert!(page.items("/spec/template/spec/containers/0/env").contains(&secret));
    assert_eq!(rendered.text.matches("CLIENT_SECRET").count(), 1);
    let archive = json!({"name": "archive", "mountPath": "/archive", "readOnly": true});
    assert!(page.items("/spec/template/spec/containers/0/volumeMounts").contains(&archive));
    assert_eq!(rendered.find("Ingress", "w-ui")["spec"]["tls"][0]["secretName"], "tls");
    assert_eq!(
        rendered.find("ClusterRole", "wakeline:w-ui")["rules"],
        json!([
            {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
            {"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]},
            {"apiGroups": ["authorization.k8s.io"], "resources": ["subjectaccessreviews"], "verbs": ["create"]},
            {"apiGroups": ["wakeline.io"], "resources": ["functions"], "verbs": ["get"]},
            {"apiGroups": ["wakeline.io"], "resources": ["clusterfunctions"], "verbs": ["get"]},
        ])
    );

    let render = |mut ui: Value, config: Value| {
        ui["enabled"] = true.into();
        Rendered::new(&[], json!({"ui": ui, "config": {"ui": config}, "crds": false}))
    };
    let route = json!({"parentRefs": [{"name": "public"}], "hostnames": ["wakeline.example.com", "b.example.com"]});
    let rendered = render(json!({"httpRoute": route}), json!({})).unwrap();
    assert_eq!(settings(&rendered), json!({"url": url, "kubernetes_tokens": true}));
    let backend = json!({"name": "w-ui", "port": rendered.find("Service", "w-ui")["spec"]["ports"][0]["port"]});
    assert_eq!(rendered.find("HTTPRoute", "w-ui")["spec"]["rules"][0]["backendRefs"][0], backend);
    assert!(rendered.of_kinds(&["Ingress"]).is_empty());
    for (ui, config, said) in [
        (json!({}), json!({"kubernetes_tokens": false}), "config.ui.kubernetes_tokens is false"),
        (json!({}), json!({"token_file": "/a"}), "config.ui.token_file would show everything"),
        (json!({}), json!({"oidc": {"client_secret": "a"}}), "set ui.clientSecret.name"),
        (json!({}), json!({"oidc": {}}), "config.ui.oidc.issuer is missing"),
        (json!({}), json!({"oidc": oidc}), "set ui.ingress.host"),
        (json!({}), json!({"url": "http://localhost.example.com"}), "config.ui.url: write a URL"),
        (json!({"clientSecret": {"name": "a"}}), json!({}), "set config.ui.oidc"),
        (json!({"ingress": {"className": "a"}}), json!({}), "ui.ingress.host is missing"),
        (json!({"ingress": {"host": url}}), json!({}), "is not a host name"),
        (json!({"ingress": {"host": "*.example.com"}}), json!({}), "config.ui.url cannot be derived"),
        (json!({"httpRoute": {"hostnames": ["a"]}}), json!({}), "ui.httpRoute.parentRefs is missing"),
    ] {
        let error = render(ui, config).err().unwrap();
        assert!(error.contains(said), "{error}");
    }
}

/// Runs the page as the chart does. It must show `ann` all, and a user without rights nothing.
async fn try_the_page(rig: &Rig, rendered: &Rendered, mut command: Command) -> Process {
    let address = format!("127.0.0.1:{}", free_port());
    let arguments = arguments_of(rendered.find("Deployment", "w-ui"));
    command.args(arguments.iter().map(|argument| argument.replace("0.0.0.0:8420", &address)));
    let token_of = |account: &str| rig.plane.kubectl(&["-n", "wakeline", "create", "token", account], "");
    let mut kubeconfig = rig.plane.kubeconfig_value();
    kubeconfig["users"][0]["user"] = json!({"token": token_of("w-ui").trim()});
    let page = rig.spawn(command.env("KUBECONFIG", rig.folder.write("page.kubeconfig", kubeconfig.to_string())));
    page.says("The timeline is at").await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = |path: &str| client.get(format!("http://{address}/{path}"));
    assert_eq!(get("healthz").send().await.unwrap().status(), 200);
    assert_eq!(get("api/events").send().await.unwrap().status(), 401);
    let ask = async |token: &str, path: &str| {
        let answer = get(&format!("api/{path}")).bearer_auth(token.trim()).send().await.unwrap();
        let (status, answer) = (answer.status(), answer.json::<Value>().await.unwrap());
        assert_eq!(status, 200, "{answer}");
        answer
    };
    let ann = rig.plane.token_of("ann");
    eventually("the page has the changes and their users", async || {
        let rows = ask(&ann, "events").await["rows"].to_string();
        if rows.contains("web") && rows.contains("\"bob\"") { Ok(()) } else { Err(rows) }
    })
    .await;
    let health = ask(&ann, "health?all=yes").await;
    assert!(health["sources"][0].is_object() && health["bucket"].is_string(), "{health}");
    let functions = ask(&ann, "functions").await;
    assert_eq!(functions["functions"][0]["name"], "node-labeller", "{functions}");
    assert_eq!(ask(&token_of("w-archiver"), "events").await["count"], 0);
    page
}

#[tokio::test]
async fn the_webhook_is_set_up_survives_upgrades_and_works_on_the_standby_and_the_archiver_and_the_page_run() {
    let archive = Folder::default();
    let config = json!({"cluster": "lab", "bridge": {"watch": ["configmaps", {"resource": "secrets", "namespaces": ["wakeline"]}, "*.admissionregistration.k8s.io"]},
        "archive": {"url": format!("file://{}", archive.display()), "every": "1s"}, "functions": {"node-labeller": {}}});
    let mut values = json!({"config": config, "admission": {"enabled": true}, "archiver": {"claim": "a"}, "crds": false,
        "ui": {"enabled": true}});
    let rendered = Rendered::new(&[], values.clone()).unwrap();
    let nats = rendered.start_nats(1);
    let rig = Rig::with(Arc::new(ControlPlane::start()), nats).await;
    rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "wakeline"}})).await;

    // No Pod runs here, so the test runs the hooks, each with the account and the arguments that the chart gives it.
    for object in rendered.of_kinds(&["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"]) {
        if is_hook(object) {
            rig.api.create(Value::clone(object)).await;
        }
    }
    let mut kubeconfig = rig.plane.kubeconfig_value();
    kubeconfig["users"][0]["user"]["as"] = "system:serviceaccount:wakeline:w-admission-setup".into();
    kubeconfig["contexts"][0]["context"]["namespace"] = "wakeline".into();
    let kubeconfig = rig.folder.write("setup.kubeconfig", kubeconfig.to_string());
    let set_up = |arguments: &[&str]| run(built("wakeline").env("KUBECONFIG", &kubeconfig).args(arguments));
    let [before, after] =
        ["w-admission-setup-secret", "w-admission-setup"].map(|job| arguments_of(rendered.find("Job", job)));
    let release = |values: &Value, flags: &[&str]| {
        let mut command = helm(&rig.folder);
        command.env("KUBECONFIG", rig.plane.kubeconfig()).args(["upgrade", "--install", "w", CHART, "-n", "wakeline"]);
        run(command
            .args(flags)
            .args(["--no-hooks", "--values"])
            .arg(rig.folder.write("values.json", values.to_string())))
        .unwrap()
    };
    eventually("the Secret is made", async || set_up(&before)).await;
    let secret = rig.api.list("/api/v1/namespaces/wakeline/secrets").await.remove(0);
    release(&values, &[]);
    let token = String::from_utf8(BASE64_STANDARD.decode(secret.text("/data/token").unwrap()).unwrap()).unwrap();
    assert!(!set_up(&after).unwrap().contains(&token));
    assert!(set_up(&["admission", "setup", "w-passwords"]).unwrap_err().contains("forbidden"));
    assert!(set_up(&["admission", "setup", "w-admission", "other"]).unwrap_err().contains("forbidden"));

    // Each upgrade changes the configuration, once as Helm 4 does it and once as Helm 3 does.
    let configuration = rendered.of_kinds(&["ValidatingWebhookConfiguration"])[0];
    let client = rig.api.get(configuration).await.unwrap()["webhooks"][0]["clientConfig"].clone();
    for (namespace, flag) in [("a", "--server-side=true"), ("b", "--server-side=false")] {
        values["config"]["bridge"]["watch"][1]["namespaces"] = json!([namespace]);
        rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await;
        release(&values, &[flag]);
        let upgraded = rig.api.get(configuration).await.unwrap();
        assert!(
            upgraded.text("/webhooks/0/matchConditions/1/expression").unwrap().contains(&format!("\"{namespace}\""))
        );
        assert!(upgraded["webhooks"][0]["clientConfig"] == client);
    }

    for (file, content) in secret["data"].as_object().unwrap() {
        rig.folder.write(file, BASE64_STANDARD.decode(content.as_str().unwrap()).unwrap());
    }
    let settings = rendered.settings().replace("/etc/wakeline/admission", rig.folder.to_str().unwrap());
    let settings = rig.folder.write("w.yaml", settings);
    let as_user = |program: &str, user: &str| {
        let mut command = rig.command(program);
        command.env("WAKELINE_CONFIG", &settings).envs(wakeline_lab::chart::login(user));
        command
    };
    let read = |arguments: &[&str]| run(as_user("wakeline", "reader").args(arguments));
    run(as_user("wakeline", "init").arg("init")).unwrap();
    let mut running = vec![rig.spawn(&mut as_user("wakeline-archiver", "archiver"))];
    let object = rig.config_map("web", "0").await;
    let mut first = None;
    for (user, is_standby) in [("ann", false), ("bob", true)] {
        let (port, metrics) = (free_port(), free_port());
        let bridge = rig.spawn(
            as_user(BRIDGE, "bridge")
                .env("WAKELINE_BRIDGE__ADMISSION__LISTEN", format!("127.0.0.1:{port}"))
                .args(["--listen", &format!("127.0.0.1:{metrics}")]),
        );
        bridge.says("taking the admission webhook").await;
        if is_standby {
            bridge.says("standing by").await;
        }
        rig.synced("configmaps").await;
        first.get_or_insert_with(|| jiff::Timestamp::now().to_string());
        send_webhook_to(&rig.plane, "127.0.0.1", &port.into());
        let change = |name: &str| {
            let patch = json!({"data": {"value": unique("a")}}).to_string();
            let token = rig.plane.token_of(name);
            rig.plane.kubectl(&["-n", &rig.namespace, "--token", &token, "patch", "cm", "web", "-p", &patch], "");
        };
        until("the API server calls this replica", async || {
            change("admin");
            http_get(metrics, "/metrics").unwrap().1.contains(r#"admission_reviews_total{status="200"}"#)
        })
        .await;
        change(user);
        running.push(bridge);
    }

    let name = ["cm/web", "-n", &rig.namespace];
    let write = |arguments: &[&str]| run(as_user("wakeline", "restorer").args(arguments).args(name)).unwrap();
    write(&["revert", "--to", &first.unwrap(), "--apply"]);
    rig.wait_for(1, "fn.lab.wakeline-revert.*.*.*.*.applied").await;
    rig.api.delete(&object).await;
    rig.wait_for(1, "k8s.lab.core.configmap.*.web.deleted").await;
    write(&["restore", "--apply"]);
    rig.wait_for(1, "fn.lab.wakeline-restore.*.*.*.*.applied").await;
    eventually("the archive has the changes and their users", async || {
        let history = read(&[&["history", "--from", config["archive"]["url"].as_str().unwrap()][..], &name].concat())?;
        if history.contains("by ann") && history.contains("by bob") { Ok(()) } else { Err(history) }
    })
    .await;
    eventually("the reader sees the archiver's progress", async || {
        let status = read(&["status"])?;
        if status.contains(", 0 events waiting") { Ok(()) } else { Err(status) }
    })
    .await;
    rig.wait_for(1, "k8s.lab.*.validatingwebhookconfiguration.>").await;
    running.push(try_the_page(&rig, &rendered, as_user("wakeline", "ui")).await);
    assert!(!rig.nats.stores(&token));
    for program in &running {
        assert!(!program.output().contains("Violation") && !program.output().contains(&token));
    }

    let subjects = [
        "$KV.WAKELINE_state.archive.a",
        "$KV.WAKELINE_state.checkpoint.a",
        "$KV.WAKELINE_leases.bridge.a",
        "$JS.API.STREAM.PURGE.WAKELINE",
        "$JS.API.CONSUMER.DELETE.WAKELINE.lab_node-labeller",
        "wakeline.k8s.lab.a.b.c.d.deleted",
        "wakeline.fn.lab.wakeline-restore.a.b.c.d.applied",
        "$JS.API.STREAM.INFO.WAKELINE",
    ];
    let allowed = async |user: &str| {
        let options = async_nats::ConnectOptions::with_user_and_password(user.into(), user.into());
        let options = options.custom_inbox_prefix(format!("_INBOX_{user}"));
        let client = options.request_timeout(Some(Duration::from_secs(1))).connect(rig.nats.url()).await.unwrap();
        let answers = futures::future::join_all(subjects.map(|subject| client.request(subject, "{}".into()))).await;
        Vec::from_iter(subjects.into_iter().zip(answers).filter_map(|(subject, answer)| answer.ok().and(Some(subject))))
    };
    let (of_archiver, of_page, of_reader) = tokio::join!(allowed("archiver"), allowed("ui"), allowed("reader"));
    assert_eq!(of_archiver, ["$KV.WAKELINE_state.archive.a", "$JS.API.STREAM.INFO.WAKELINE"]);
    assert_eq!([of_page, of_reader], [["$JS.API.STREAM.INFO.WAKELINE"]; 2]);
}
