//! `wakeline ui`. The browser's part is in `tests/browser`.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use wakeline_lab::{ControlPlane, Rig, apps, browse, free_port, installed};

use crate::{BRIDGE, refused};

#[tokio::test]
async fn the_page_checks_the_host_and_needs_a_token_beyond_loopback() {
    let rig = Rig::new(1).await;
    let port = free_port();
    rig.cli(&["init"]).await;
    assert!(refused(&rig, &["ui", "--listen", "0.0.0.0:0"]).await.contains("set `ui.token_file`"));
    let client = wakeline_service::http::client(&Default::default(), Duration::from_secs(20)).unwrap();
    let get = |host: &str| client.get(format!("http://127.0.0.1:{port}/api/events")).header("Host", host);
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    let mut command = rig.command("wakeline");
    command.args(["ui", "--listen", &format!("127.0.0.1:{port}")]);
    let open = rig.spawn(&mut command);
    open.says("The timeline is at").await;
    for (host, wanted) in
        [("localhost:1", 200), ("[::1]", 200), ("localhost.example.com", 403), ("127.0.0.1.example.com", 403)]
    {
        assert_eq!(status(get(host)).await, wanted, "{host}");
    }
    assert_eq!(status(client.post(format!("http://127.0.0.1:{port}/api/events"))).await, 405);
    assert!(open.terminate().await.success());

    let guarded = rig.spawn(command.env("WAKELINE_UI__TOKEN", "MARKER"));
    guarded.says("The timeline is at").await;
    assert_eq!([status(get("localhost")).await, status(get("localhost").bearer_auth("MARKE")).await], [401, 401]);
    assert_eq!(status(get("example.com").basic_auth("anyone", Some("MARKER"))).await, 200);
    assert!(!guarded.output().contains("MARKER"));
}

#[tokio::test]
#[ignore = "needs root, to act as another user"]
async fn as_root_the_page_refuses_the_machines_other_users() {
    let rig = Rig::new(1).await;
    let port = free_port();
    rig.cli(&["init"]).await;
    let page = rig.spawn(rig.command("wakeline").args(["ui", "--listen", &format!("127.0.0.1:{port}")]));
    page.says("The timeline is at").await;
    let script = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /api/events HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3; head -1 <&3"
    );
    for (user, status) in [(0, "200"), (65534, "403")] {
        let answer = tokio::process::Command::new("bash").args(["-c", &script]).uid(user).output().await.unwrap();
        assert!(String::from_utf8_lossy(&answer.stdout).contains(status), "{user}: {answer:?}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium and Node.js"]
async fn real_browser_shows_the_timeline_an_objects_history_and_the_health() {
    let rig = Rig::on(Arc::new(ControlPlane::start().with_controllers()), 1).await;
    let rig = Rig { namespace: "shop".to_owned(), ..rig };
    rig.api.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).await;
    let rules = "[functions.cascade-cleaner]\nnamespaces = ['shop']\ngrace = '1s'\n[[functions.toleration-patcher.rules]]\nname = 'spot'\n\
        selector = 'app=checkout'\ntarget = 'workload'\ntolerations = [{ key = 'spot', operator = 'Exists' }]\n";
    rig.configure(&format!("[bridge]\nwatch = ['pods', {{ resource = 'roles', namespaces = ['shop'] }}]\n{rules}"));
    rig.cli(&["init"]).await;
    let bridge = rig.start(BRIDGE);
    rig.synced("roles_rbac_authorization_k8s_io").await;
    assert!(bridge.terminate().await.success());
    rig.configure(&format!(
        "[bridge]\nwatch = ['pods', {{ resource = 'roles', namespaces = ['shop', 'other'] }}]\n{rules}"
    ));
    let _up = rig.up();
    rig.wait_for(1, "sys.lab.bridge.*.gap").await;
    let markup = "<img src=x onerror=alert(1)>";
    rig.create("rbac.authorization.k8s.io/v1", "Role", markup, json!({"metadata": {"annotations": {"a": markup}}}))
        .await;
    rig.jetstream.publish("wakeline.k8s.lab.apps.deployment.shop.junk.deleted", "junk".into()).await.unwrap();
    for name in ["catalog", "search", "cart", "checkout"] {
        let [app, ..] = apps::whole(&rig, name).await;
        apps::pods(&rig, name, 2).await;
        if name == "cart" {
            rig.api.delete(&app).await;
        }
    }
    rig.wait_for(4, "fn.lab.cascade-cleaner.*.*.*.*.applied").await;
    rig.wait_for(1, "fn.lab.toleration-patcher.*.*.*.*.applied").await;
    rig.plane.kubectl(&["-n", "shop", "set", "image", "deploy/checkout", "app=checkout:2"], "");
    rig.wait_for(2, "k8s.lab.apps.deployment.shop.checkout.updated").await;

    let archive = rig.folder.join("all.jsonl").display().to_string();
    rig.cli(&["export", &archive]).await;
    let [live, archived] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let pages = [vec!["ui", "--listen", &live], vec!["ui", "--listen", &archived, "--from", &archive]];
    let pages = pages.map(|arguments| rig.spawn(rig.command("wakeline").args(arguments)));
    for page in &pages {
        page.says("The timeline is at").await;
    }
    let mut command = browse("page.js");
    command.env("LIVE", live).env("ARCHIVED", archived).env("KUBECONFIG", rig.plane.kubeconfig());
    let output = tokio::process::Command::from(command)
        .env("KUBECTL", installed("kubectl").get_program())
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
