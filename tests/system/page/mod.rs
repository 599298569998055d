//! `wakeline ui`. The browser's part is in `tests/browser`.

mod on_call;
mod search;
mod sharing;

use std::{process::Stdio, time::Duration};

use async_nats::jetstream::stream;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use wakeline_lab::{Folder, Process, Rig, browse, eventually, free_port};

use crate::refused;

async fn serve(rig: &Rig, address: &str, arguments: &[&str]) -> Process {
    let page = rig.spawn(rig.command("wakeline").args(["ui", "--listen", address]).args(arguments).env("TZ", "UTC"));
    page.says("The timeline is at").await;
    page
}

fn free_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

/// Runs a script of `tests/browser`. `act` does what it asks for on each line, and gives the answer.
async fn run_in_browser(script: &str, variables: &[(&str, &str)], mut act: impl AsyncFnMut(&str) -> String) {
    let mut command = tokio::process::Command::from(browse(script));
    command.envs(variables.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let folder = Folder::default();
    let errors = folder.join("errors");
    let mut child = command.stderr(std::fs::File::create(&errors).unwrap()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut answers = child.stdin.take().unwrap();
    while let Some(line) = lines.next_line().await.unwrap() {
        if let Some(line) = line.strip_prefix("lab: ") {
            answers.write_all(format!("{}\n", json!(act(line).await)).as_bytes()).await.unwrap();
        }
    }
    assert!(child.wait().await.unwrap().success(), "{}", std::fs::read_to_string(errors).unwrap());
}

/// What `kubectl USER …` or `wakeline …` prints.
async fn run_line(rig: &Rig, line: &str) -> String {
    match line.split_once(' ').unwrap() {
        ("wakeline", rest) => String::from_utf8(rig.try_cli(&Vec::from_iter(rest.split(' '))).await.stdout).unwrap(),
        ("kubectl", rest) => rest.split_once(' ').map(|(user, rest)| rig.kubectl(user, rest).unwrap()).unwrap(),
        _ => panic!("the script asks for {line:?}"),
    }
}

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
async fn the_page_finishes_loading_a_log_that_has_dropped_most_of_its_sequences() {
    let rig = Rig::new(1).await;
    let subjects = vec!["wakeline.>".to_owned()];
    let log =
        stream::Config { name: "WAKELINE".to_owned(), subjects, first_sequence: Some(1 << 40), ..Default::default() };
    rig.jetstream.create_stream(log).await.unwrap();
    rig.configure(crate::WATCH_CONFIG_MAPS);
    rig.config_map("a", "").await;
    let _bridge = rig.start(crate::BRIDGE);
    rig.synced("configmaps").await;
    let port = free_port();
    let _page = serve(&rig, &format!("127.0.0.1:{port}"), &[]).await;
    let client = wakeline_service::http::client(&Default::default(), Duration::from_secs(20)).unwrap();
    eventually("all is loaded", async || {
        let answer = client.get(format!("http://127.0.0.1:{port}/api/events")).send().await.unwrap();
        let events: serde_json::Value = answer.json().await.unwrap();
        if events["isLoading"] == false && events["count"] == 2 { Ok(()) } else { Err(events) }
    })
    .await;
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
    drop(page);

    // As on a system that does not say whose a connection is.
    let own = rig.command("wakeline");
    let mut without_proc = std::process::Command::new("unshare");
    without_proc.args(["--mount", "sh", "-c", r#"mount -t tmpfs none /proc && exec "$0" ui --listen "$1""#]);
    without_proc.arg(own.get_program()).arg(format!("127.0.0.1:{port}"));
    let page = rig.spawn(without_proc.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?)))));
    page.says("The timeline is at").await;
    let output = page.output();
    let password = output.split("the password ").nth(1).and_then(|rest| rest.lines().next()).unwrap();
    let client = wakeline_service::http::client(&Default::default(), Duration::from_secs(20)).unwrap();
    let get = || client.get(format!("http://127.0.0.1:{port}/api/events"));
    assert_eq!(get().send().await.unwrap().status(), 401);
    assert_eq!(get().basic_auth("ann", Some(password)).send().await.unwrap().status(), 200);
}
