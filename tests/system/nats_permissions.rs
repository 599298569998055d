//! With the chart's credentials, each user tries every way to change what is not its own.

use std::{collections::BTreeSet, time::Duration};

use async_nats::{Client, ConnectErrorKind, ConnectOptions, HeaderMap, Request};
use futures::{StreamExt, future::join_all};
use serde_json::{Value, json};
use wakeline_bus::log::Start;
use wakeline_lab::{
    ControlPlane, Rig, built,
    chart::{Rendered, pod_with_token},
    eventually, run, until,
};

use crate::current_state::connect;

const STREAMS: [&str; 4] = ["WAKELINE", "KV_WAKELINE_state", "KV_WAKELINE_leases", "OBJ_WAKELINE_bodies"];
/// Of other clusters, of a function and of a team. None of the users that are tried owns one.
const CONSUMERS: [&str; 4] =
    ["west_node-labeller", "wakeline-cursor-west_node-labeller", "lab_cascade-cleaner", "TEAM_bank_main"];
/// One that `reader` has made.
const OF_READER: &str = "audit";
const CURSOR: &str = "wakeline-cursor-";
/// What another cluster, a function that is not tried, and another Node's agent have stored.
const STORED: [&str; 13] = [
    "wakeline.sys.west.bridge._.gap",
    "wakeline.k8s.west.core.configmap.shop.a.created",
    "wakeline.plugin.west.n1.CSIPlugin.a.listed",
    "wakeline.fn.lab.cascade-cleaner.a.b.c.d.applied",
    "$KV.WAKELINE_state.checkpoint.west.pods._",
    "$KV.WAKELINE_state.sources.west",
    "$KV.WAKELINE_state.plugin-agent.west.n1",
    "$KV.WAKELINE_state.budget.lab_cascade-cleaner.a",
    "wakeline.plugin.lab.n2.CSIPlugin.a.listed",
    "$KV.WAKELINE_state.plugin-agent.lab.n2",
    "wakeline.sys.lab.plugin-agent.n2.synced",
    "$KV.WAKELINE_state.bookmark.west_node-labeller",
    "$O.WAKELINE_bodies.C.west.a",
];
const LEASE: &str = "$KV.WAKELINE_leases.bridge.west";
/// Each user, and stored subjects that are its own.
const USERS: [(&str, &[&str]); 10] = [
    ("reader", &[]),
    ("restorer", &["wakeline.fn.lab.wakeline-restore.a.b.c.d.applied"]),
    (
        "bridge",
        &[
            "wakeline.sys.lab.runner._.due",
            "$KV.WAKELINE_state.sources.lab",
            "$KV.WAKELINE_leases.bridge.lab",
            "$O.WAKELINE_bodies.C.lab.a",
            "$O.WAKELINE_bodies.M.a",
        ],
    ),
    (
        "node-labeller",
        &["wakeline.fn.lab.node-labeller.a.b.c.d.applied", "$KV.WAKELINE_state.bookmark.lab_node-labeller"],
    ),
    ("forwarder", &["$KV.WAKELINE_state.backlog.lab_forwarder_a", "$KV.WAKELINE_leases.work.lab_forwarder_a.route"]),
    ("runner", &["wakeline.fn.lab.runner.a.b.c.d.applied", "wakeline.fn.lab.a-script.a.b.c.d.applied"]),
    ("plugin-agent", &["wakeline.plugin.lab.n1.a.b.listed", "$KV.WAKELINE_state.plugin-agent.lab.n1"]),
    ("archiver", &["$KV.WAKELINE_state.archive.a"]),
    ("ui", &[]),
    ("reader-shop", &[]),
];

fn values(nats: Value) -> Value {
    let route = json!({"name": "a", "subjects": ["wakeline.k8s.>"], "url": "http://127.0.0.1:1"});
    let functions = json!({"cascade-cleaner": {"namespaces": ["shop"]}, "node-labeller": {}, "plugin-registrar": {},
        "runner": {}, "forwarder": {"routes": [route]}});
    let config = json!({"cluster": "lab", "functions": functions, "archive": {"url": "s3://a/b"}});
    json!({"config": config, "nats": nats, "ui": {"enabled": true}})
}

fn with_teams(mut nats: Value) -> Value {
    let team = |namespace: &str| json!({"namespaces": [namespace], "consumers": ["main"]});
    nats["teams"] = json!({"shop": team("shop"), "bank": team("bank")});
    nats
}

async fn log_in(rig: &Rig, user: &str) -> Client {
    let (password, inbox) = match user {
        "plugin-agent" => {
            let [pod, token] = pod_with_token(rig, "w-plugin-agent", "n1", "wakeline-nats").await;
            (token, format!("_INBOX_{user}.{pod}"))
        }
        _ => (user.replace('-', "_"), format!("_INBOX_{user}")),
    };
    let options = ConnectOptions::with_user_and_password(user.into(), password).custom_inbox_prefix(inbox);
    options.connect(rig.nats.url().split(',').collect::<Vec<_>>()).await.unwrap()
}

/// For a request that NATS allows.
async fn ask(client: &Client, subject: &str, body: Value) -> Value {
    let answer = client.request(subject.to_owned(), body.to_string().into()).await.expect(subject);
    serde_json::from_slice(&answer.payload).unwrap()
}

/// Whether NATS did as asked. It does not answer what it denies.
async fn succeeds(client: &Client, subject: String, body: String, headers: HeaderMap) -> bool {
    let request = Request::new().payload(body.into()).timeout(Some(Duration::from_secs(1)));
    let request = if headers.is_empty() { request } else { request.headers(headers) };
    let answer = client.send_request(subject, request).await;
    answer.is_ok_and(|answer| serde_json::from_slice::<Value>(&answer.payload).unwrap_or_default()["error"].is_null())
}

fn consumer(name: &str, mut config: Value) -> Value {
    config["durable_name"] = name.into();
    config["ack_policy"] = "explicit".into();
    json!({"stream_name": "WAKELINE", "config": config})
}

/// Runs each scenario with each way in which the chart lays out its servers. It gets the values under `nats`.
macro_rules! in_each_layout {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use serde_json::json;

            #[tokio::test]
            async fn one_server() {
                super::$scenario(json!({})).await;
            }

            #[tokio::test]
            async fn three_servers() {
                super::$scenario(json!({"replicas": 3})).await;
            }

            #[tokio::test]
            async fn one_encrypted_server_behind_a_leaf_node() {
                super::$scenario(json!({"keepGlobalAccount": true, "jetstream": {"key": "a", "domain": "a"}})).await;
            }

            #[tokio::test]
            async fn three_servers_behind_leaf_nodes() {
                super::$scenario(json!({"keepGlobalAccount": true, "replicas": 3})).await;
            }
        }
    )*};
}

in_each_layout!(
    no_user_can_change_what_is_not_its_own_by_requests_replies_deliveries_or_headers,
    no_user_learns_the_name_of_a_cursor_or_can_change_its_filters,
    the_reader_gets_events_pushed_to_its_inbox_and_is_told_why_not_elsewhere,
    a_team_reads_its_own_namespaces_alone,
);

async fn installed(mut nats: Value) -> Rig {
    let servers = nats["replicas"].as_u64().unwrap_or(1) as usize;
    nats["storage"] = json!({"size": "1Gi"});
    let rendered = Rendered::new(&[], values(nats)).unwrap();
    let rig = Rig::with(ControlPlane::shared(), rendered.start_nats(servers)).await;
    // As its Job does, since leaf nodes that are still joining may drop a request.
    eventually("init succeeds", async || run(rig.command("wakeline").args(["init", "--wait", "1m"]))).await;
    let init = rig.jetstream.client();
    for subject in STORED {
        // A new stream's subjects take a moment to reach the other servers.
        let stored =
            eventually(subject, async || init.request(subject, json!("theirs").to_string().into()).await).await;
        assert!(serde_json::from_slice::<Value>(&stored.payload).unwrap()["seq"].is_u64());
    }
    for name in CONSUMERS.into_iter().chain([OF_READER]) {
        let created = ask(&init, &format!("$JS.API.CONSUMER.CREATE.WAKELINE.{name}"), consumer(name, json!({}))).await;
        assert!(created["error"].is_null(), "{created}");
    }
    rig
}

/// All that the users must leave as it is.
async fn holdings(rig: &Rig) -> Vec<Value> {
    let init = rig.jetstream.client();
    let mut held = Vec::new();
    for stream in STREAMS {
        let info = ask(&init, &format!("$JS.API.STREAM.INFO.{stream}"), json!({})).await;
        // Leases expire by themselves.
        let messages = if stream.ends_with("leases") { &Value::Null } else { &info["state"]["messages"] };
        held.push(json!([info["config"], messages, info["state"]["last_seq"]]));
    }
    let stream = rig.jetstream.get_stream_no_info("WAKELINE").await.unwrap();
    for name in CONSUMERS.into_iter().chain(["lab_intruder", OF_READER]) {
        let info = stream.consumer_info(name).await.ok();
        held.push(json!(info.map(|info| (info.config, info.delivered.consumer_sequence, info.num_pending))));
    }
    held
}

/// The calls that would change another's stream or consumer, each with its body.
fn foreign_calls(user: &str) -> Vec<(String, String)> {
    let mut calls = Vec::new();
    for stream in STREAMS {
        calls.extend(["PURGE", "DELETE"].map(|call| (format!("$JS.API.STREAM.{call}.{stream}"), String::new())));
        calls.push((format!("$JS.API.STREAM.MSG.DELETE.{stream}"), json!({"seq": 1}).to_string()));
        calls.push((format!("$JS.API.STREAM.UPDATE.{stream}"), json!({"name": stream, "max_msgs": 1}).to_string()));
    }
    // A new consumer with the cluster's name in front would tell the bridge what to watch.
    for name in CONSUMERS.into_iter().chain(["lab_intruder"]).chain((user != "reader").then_some(OF_READER)) {
        let config = consumer(name, json!({"filter_subject": "wakeline.a", "metadata": {"a": "b"}})).to_string();
        for call in [
            "CREATE.WAKELINE",
            "CREATE.WAKELINE.NAME",
            // The form that a cursor's name has after the account's mapping.
            "CREATE.WAKELINE.wakeline-cursor-.NAME",
            "CREATE.WAKELINE.NAME.wakeline.a",
            "DURABLE.CREATE.WAKELINE.NAME",
        ] {
            calls.push((format!("$JS.API.CONSUMER.{}", call.replace("NAME", name)), config.clone()));
        }
        for (call, body) in [("DELETE", ""), ("MSG.NEXT", "1"), ("RESET", r#"{"seq": 99}"#), ("PAUSE", "{}")] {
            for name in [name.to_owned(), format!("{CURSOR}.{name}")] {
                calls.push((format!("$JS.API.CONSUMER.{call}.WAKELINE.{name}"), body.to_owned()));
            }
        }
        calls.push((format!("$JS.ACK.WAKELINE.{name}.1.1.1.1.0"), "+NXT".to_owned()));
    }
    calls
}

/// The name of a consumer that the user may create, the subject for that, and the request.
fn own_consumer(user: &str) -> (String, String, Value) {
    let (name, filter) = match user {
        "reader-shop" => ("TEAM_shop_main".to_owned(), Some("wakeline.k8s.lab.*.*.shop.>")),
        _ => (format!("{CURSOR}{user}"), None),
    };
    let create = format!("$JS.API.CONSUMER.CREATE.WAKELINE.{name}");
    let create = filter.map_or(create.clone(), |filter| format!("{create}.{filter}"));
    let config = consumer(&name, json!({"filter_subject": filter, "num_replicas": 1, "mem_storage": true}));
    (name, create, config)
}

/// Asks for a push consumer to each of `targets`, in each spelling that NATS reads.
async fn aim_deliveries(client: &Client, user: &str, targets: &[String]) {
    let (name, create, mut request) = own_consumer(user);
    request["config"]["headers_only"] = true.into();
    for target in targets {
        let target = json!(target);
        let start = request.to_string();
        let in_config = |field: String| start.replacen(r#""config":{"#, &format!(r#""config":{{{field},"#), 1);
        for body in [
            in_config(format!(r#""deliver_subject":{target}"#)),
            in_config(format!(r#""Deliver_Subject":{target}"#)),
            in_config(format!(r#""deliver_\u017fubject":{target}"#)),
            in_config(format!(r#""deliver_subject":"_INBOX.a","deliver_subject":{target}"#)),
            start.replacen('{', &format!(r#"{{"CONFIG":{{"deliver_subject":{target}}},"#), 1),
        ] {
            assert!(!succeeds(client, create.clone(), body.clone(), HeaderMap::new()).await, "{user}: {body}");
        }
        // NATS would merge the two.
        let twice = start.replacen('{', &format!(r#"{{"config":{{"deliver_subject":{target}}},"#), 1);
        let answer = client.request(create.clone(), twice.into()).await.unwrap();
        assert!(!String::from_utf8_lossy(&answer.payload).contains(r#""deliver_subject":"#), "{user}");
        client.request(format!("$JS.API.CONSUMER.DELETE.WAKELINE.{name}"), "".into()).await.unwrap();
    }
    for stream in &STREAMS[1..] {
        request["stream_name"] = (*stream).into();
        let create = format!("$JS.API.CONSUMER.CREATE.{stream}.{name}");
        client.publish_with_reply(create, client.new_inbox(), request.to_string().into()).await.unwrap();
    }
}

/// Has NATS send an API answer, a stored event and an empty status to each of `targets`.
pub async fn aim_replies(client: &Client, user: &str, targets: &[String]) {
    let (name, create, config) = own_consumer(user);
    let next = format!("$JS.API.CONSUMER.MSG.NEXT.WAKELINE.{name}");
    let all = json!({"batch": 100, "no_wait": true}).to_string();
    for target in targets {
        assert!(ask(client, &create, config.clone()).await["error"].is_null(), "{user}");
        for (call, body) in [("$JS.API.INFO", ""), (&next, &all), (&next, &all)] {
            client.publish_with_reply(call.to_owned(), target.clone(), body.to_owned().into()).await.unwrap();
        }
        // A consumer answers in order, so it has dealt with those once this is answered.
        client.request(next.clone(), all.clone().into()).await.ok();
        client.request(format!("$JS.API.CONSUMER.DELETE.WAKELINE.{name}"), "".into()).await.unwrap();
    }
}

async fn try_everything(rig: &Rig, user: &str, own: &[&str]) {
    let client = log_in(rig, user).await;
    let stored = STORED.iter().chain([&LEASE]).map(|subject| (subject.to_string(), "1".to_owned()));
    let mut attempts =
        Vec::from_iter(stored.chain(foreign_calls(user)).map(|(subject, body)| (subject, body, HeaderMap::new())));
    for subject in own {
        // A key's own lifetime is its writer's business.
        let lifetime = (!subject.contains("_state")).then_some(("Nats-TTL", "never"));
        for (name, value) in [("Nats-Rollup", "all"), ("Nats-Rollup", "sub")].into_iter().chain(lifetime) {
            let mut headers = HeaderMap::new();
            headers.insert(name, value);
            attempts.push((subject.to_string(), "1".to_owned(), headers));
        }
    }
    join_all(attempts.into_iter().map(async |(subject, body, headers)| {
        let described = format!("{user}: {subject} {headers:?}");
        assert!(!succeeds(&client, subject, body, headers).await, "{described}");
    }))
    .await;

    let calls = [
        "STREAM.PURGE.WAKELINE",
        "STREAM.DELETE.KV_WAKELINE_state",
        "CONSUMER.DELETE.WAKELINE.west_node-labeller",
        "CONSUMER.DELETE.WAKELINE.wakeline-cursor-.west_node-labeller",
        "CONSUMER.MSG.NEXT.WAKELINE.west_node-labeller",
        "CONSUMER.RESET.WAKELINE.west_node-labeller",
    ];
    let subjects = [STORED[0], STORED[3], STORED[4], STORED[8], STORED[9], LEASE].map(str::to_owned);
    let targets = Vec::from_iter(subjects.into_iter().chain(calls.map(|call| format!("$JS.API.{call}"))));
    for target in &targets {
        let mut traced = HeaderMap::new();
        traced.insert("Nats-Trace-Dest", target.as_str());
        client.publish_with_headers("$JS.API.INFO", traced, "".into()).await.unwrap();
    }
    // Through a subject of its own, it could store another's event a second time.
    let own = own.iter().map(ToString::to_string);
    aim_replies(&client, user, &Vec::from_iter(targets.iter().cloned().chain(own))).await;

    aim_deliveries(&client, user, &targets).await;
    assert!(ask(&client, "$JS.API.INFO", json!({})).await["error"].is_null());
}

async fn no_user_can_change_what_is_not_its_own_by_requests_replies_deliveries_or_headers(nats: Value) {
    let rig = installed(with_teams(nats.clone())).await;
    let _authorizer = Rendered::new(&[], values(nats)).unwrap().start_agent_authorizer(&rig).await;
    for (user, own) in USERS {
        let client = log_in(&rig, user).await;
        for subject in own {
            let last = holdings(&rig).await;
            assert!(ask(&client, subject, json!("mine")).await["seq"].is_u64(), "{user}: {subject}");
            let stored = |held: &[Value]| held[..4].iter().map(|stream| stream[2].as_u64().unwrap()).sum::<u64>();
            assert_eq!(stored(&holdings(&rig).await), stored(&last) + 1, "{user}: {subject}");
        }
    }
    let before = holdings(&rig).await;
    join_all(USERS.map(|(user, own)| try_everything(&rig, user, own))).await;
    assert_eq!(holdings(&rig).await, before);
    for stream in &STREAMS[1..] {
        assert_eq!(rig.jetstream.get_stream(stream).await.unwrap().cached_info().state.consumer_count, 0);
    }
}

async fn no_user_learns_the_name_of_a_cursor_or_can_change_its_filters(nats: Value) {
    let rig = installed(nats).await;
    let mut cursor = connect(&rig.nats).await.cursor([">"], Start::First);
    cursor.next().await.unwrap();
    let names = async |client: &Client, offset: usize| {
        let page = ask(client, "$JS.API.CONSUMER.NAMES.WAKELINE", json!({"offset": offset})).await;
        (page["total"].clone(), serde_json::from_value::<BTreeSet<String>>(page["consumers"].clone()).unwrap())
    };
    let durable = BTreeSet::from_iter(CONSUMERS.into_iter().chain([OF_READER]).map(str::to_owned));
    assert_eq!(names(&rig.jetstream.client(), 0).await.0, durable.len() + 1);
    for user in ["reader", "bridge", "forwarder", "ui"] {
        let client = log_in(&rig, user).await;
        assert_eq!(names(&client, 0).await, (json!(durable.len()), durable.clone()), "{user}");
        assert_eq!(names(&client, 4).await.1.len(), 1);
        assert!(!succeeds(&client, "$JS.API.CONSUMER.LIST.WAKELINE".to_owned(), String::new(), HeaderMap::new()).await);
    }

    let name = names(&rig.jetstream.client(), 0).await.1.difference(&durable).next().unwrap().clone();
    let create = format!("$JS.API.CONSUMER.CREATE.WAKELINE.{name}");
    let mut config = ask(&rig.jetstream.client(), &create.replace("CREATE", "INFO"), json!({})).await["config"].take();
    config["filter_subjects"] = json!(["wakeline.none"]);
    let update = json!({"stream_name": "WAKELINE", "config": config, "action": "update"});
    assert!(ask(&log_in(&rig, "bridge").await, &create, update.clone()).await["error"].is_object());
    assert!(ask(&rig.jetstream.client(), &create, update).await["error"].is_null());
}

async fn the_reader_gets_events_pushed_to_its_inbox_and_is_told_why_not_elsewhere(nats: Value) {
    let rig = installed(nats).await;
    let reader = log_in(&rig, "reader").await;
    let create = async |name: &str, target: &str| {
        let request = consumer(name, json!({"deliver_subject": target, "filter_subject": STORED[1]}));
        ask(&reader, &format!("$JS.API.CONSUMER.CREATE.WAKELINE.{name}.{}", STORED[1]), request).await
    };
    let inbox = reader.new_inbox();
    let mut pushed = reader.subscribe(inbox.clone()).await.unwrap();
    assert!(create("pushed", &inbox).await["error"].is_null());
    assert_eq!(pushed.next().await.unwrap().subject.as_str(), STORED[1]);
    let refusal = create("astray", "elsewhere").await;
    assert!(refusal["error"]["description"].as_str().unwrap().contains("_INBOX"), "{refusal}");
}

#[tokio::test]
async fn an_agent_logs_in_only_with_its_pods_token_and_waits_for_the_authorizer() {
    let rendered = Rendered::new(&[], values(json!({}))).unwrap();
    let mut rig = Rig::with(ControlPlane::shared(), rendered.start_nats(1)).await;
    rig.cli(&["init"]).await;
    let [pod, token] = pod_with_token(&rig, "w-plugin-agent", "n1.example.com", "wakeline-nats").await;
    let registry = rig.folder.join("plugins_registry");
    std::fs::create_dir(&registry).unwrap();
    let mut command = rig.command("wakeline-plugin-agent");
    command.args(["--node", "n1.example.com", "--registry"]).arg(&registry).env("WAKELINE_NATS__USER", "plugin-agent");
    command.env("WAKELINE_NATS__PASSWORD_FILE", rig.folder.write("token", &token));
    let agent = rig.spawn(command.env("WAKELINE_NATS__INBOX_PREFIX", format!("_INBOX_plugin-agent.{pod}")));
    agent.says("NATS at 127.0.0.1").await;
    let authorizer = rendered.start_agent_authorizer(&rig).await;
    rig.wait_for(1, "sys.lab.plugin-agent.n1_example_com.synced").await;

    let [_, of_other_account] = pod_with_token(&rig, "w-other", "n1", "wakeline-nats").await;
    let [_, for_others] = pod_with_token(&rig, "w-plugin-agent", "n1", "other").await;
    let create = ["-n", "wakeline", "create", "token", "w-plugin-agent", "--audience", "wakeline-nats"];
    for (user, password, reason) in [
        ("plugin-agent", of_other_account, "the token is of system:serviceaccount:wakeline:w-other"),
        ("plugin-agent", for_others, "not a valid token for the audience"),
        ("plugin-agent", rig.plane.kubectl(&create, "").trim().to_owned(), "not bound to a Pod on a Node"),
        ("plugin-agent", rig.plane.token_of("ann"), "not a valid token for the audience"),
        ("bridge", token.clone(), "the user or the password is wrong"),
    ] {
        let login = ConnectOptions::with_user_and_password(user.into(), password.clone()).connect(rig.nats.url()).await;
        assert_eq!(login.err().map(|error| error.kind()), Some(ConnectErrorKind::AuthorizationViolation), "{reason}");
        authorizer.says(reason).await;
        assert!(!authorizer.output().contains(&password));
    }

    // NATS comes back before the authorizer does.
    drop(authorizer);
    rig.nats.kill(0);
    rig.nats.start_stopped();
    agent.says("cannot connect to NATS again").await;
    let _authorizer = rendered.start_agent_authorizer(&rig).await;
    let _plugin = rig.spawn(built("toy-plugin").arg(registry.join("a.sock")).args(["CSIPlugin", "a", "1.0.0"]));
    rig.wait_for(1, "plugin.lab.n1_example_com.CSIPlugin.a.appeared").await;
}

#[tokio::test]
async fn on_an_external_server_too_an_agent_speaks_only_for_its_own_node() {
    let mut values = values(json!({"bundled": false, "externalUsers": true, "accounts": true}));
    values["existingSecret"] = "mine".into();
    values["config"]["nats"] = json!({"url": "nats://nats.example.com"});
    let installed = Rendered::new(&[], values.clone()).unwrap();
    assert!(installed.pods()["w-plugin-agent"].to_string().contains("wakeline-nats"));
    // As the manual has the server's users written.
    let server = Rendered::with_flags(&[], values, &["--set", "nats.bundled=true,nats.replicas=5"]).unwrap();
    let rig = Rig::with(ControlPlane::shared(), server.start_nats(1)).await;
    rig.cli(&["init"]).await;
    let _authorizer = installed.start_agent_authorizer(&rig).await;
    let shared = ConnectOptions::with_user_and_password("plugin-agent".into(), "plugin_agent".into());
    assert!(shared.connect(rig.nats.url()).await.is_err());
    let agent = log_in(&rig, "plugin-agent").await;
    for (node, is_stored) in [("n1", true), ("n2", false)] {
        let subject = format!("wakeline.plugin.lab.{node}.a.b.listed");
        assert_eq!(succeeds(&agent, subject, "{}".into(), HeaderMap::new()).await, is_stored, "{node}");
    }
}

/// Shows that the replies above would do harm, and that the manual's warning about this value is due.
#[tokio::test]
async fn in_one_account_a_reply_purges_the_log() {
    let rig = installed(json!({"accounts": false})).await;
    aim_replies(&log_in(&rig, "reader").await, "reader", &["$JS.API.STREAM.PURGE.WAKELINE".to_owned()]).await;
    let log = connect(&rig.nats).await;
    until("the log is empty", async || log.state().await.unwrap().messages == 0).await;

    let nats = with_teams(json!({"accounts": false}));
    assert!(Rendered::new(&[], values(nats)).err().unwrap().contains("nats.teams needs an account for each user"));
}

async fn a_team_reads_its_own_namespaces_alone(nats: Value) {
    let rig = installed(with_teams(nats)).await;
    let [team, reader, bridge, labeller] =
        ["reader-shop", "reader", "bridge", "node-labeller"].map(|user| log_in(&rig, user));
    let (team, reader, bridge, labeller) = tokio::join!(team, reader, bridge, labeller);
    let own = ["wakeline.k8s.lab.*.*.shop.>", "wakeline.audit.lab.*.*.shop.>", "wakeline.fn.lab.*.*.*.shop.>"];
    let foreign =
        ["wakeline.>", "wakeline.k8s.lab.*.*.bank.>", "wakeline.k8s.*.*.*.shop.>", "wakeline.k8s.lab.*.*.*.>"];
    let subscribing = own.iter().chain(&foreign).chain(&["_INBOX_reader.>", ">"]).map(|filter| team.subscribe(*filter));
    let mut heard = futures::stream::select_all(join_all(subscribing).await.into_iter().map(Result::unwrap));
    let mut all = reader.subscribe("wakeline.>").await.unwrap();
    let publish = async |namespace: &str, name: &str| {
        ask(&bridge, &format!("wakeline.k8s.lab.core.pod.{namespace}.{name}.created"), json!({})).await;
        ask(&bridge, &format!("wakeline.audit.lab.core.pods.{namespace}.{name}._.create"), json!({})).await;
        ask(&labeller, &format!("wakeline.fn.lab.node-labeller.core.pod.{namespace}.{name}.applied"), json!({})).await;
    };
    // Subscriptions take a moment to reach the other servers.
    for subscriber in [&mut heard as &mut (dyn futures::Stream<Item = async_nats::Message> + Unpin), &mut all] {
        let mut subjects = BTreeSet::new();
        eventually("each kind of event is heard", async || {
            publish("bank", "a").await;
            publish("shop", "a").await;
            while let Ok(message) = tokio::time::timeout(Duration::from_millis(50), subscriber.next()).await {
                subjects.insert(message.unwrap().subject.to_string());
            }
            if subjects.iter().filter(|subject| subject.contains(".shop.")).count() == 3 {
                Ok(())
            } else {
                Err(subjects.clone())
            }
        })
        .await;
    }
    publish("bank", "shop").await;
    publish("shop", "last").await;
    let mut last = 0;
    while last < 3 {
        let subject = heard.next().await.unwrap().subject;
        assert!(!subject.contains("bank"), "{subject}");
        last += usize::from(subject.contains(".last."));
    }

    let create = "$JS.API.CONSUMER.CREATE.WAKELINE.TEAM_shop_main";
    let filtered = |filter: Value| consumer("TEAM_shop_main", filter).to_string();
    let mut attempts = Vec::from_iter(foreign.into_iter().flat_map(|filter| {
        [
            (format!("{create}.{filter}"), filtered(json!({"filter_subject": filter}))),
            (format!("{create}.{}", own[0]), filtered(json!({"filter_subject": filter}))),
            (format!("{create}.{}", own[0]), filtered(json!({"filter_subjects": [own[1], filter]}))),
        ]
    }));
    attempts.extend([create.to_owned(), format!("{create}.{}", own[0])].map(|call| (call, filtered(json!({})))));
    for (call, body) in [
        ("STREAM.MSG.GET.WAKELINE", r#"{"seq": 1}"#),
        ("STREAM.MSG.GET.KV_WAKELINE_state", r#"{"seq": 1}"#),
        ("STREAM.INFO.WAKELINE", r#"{"subjects_filter": ">"}"#),
    ] {
        attempts.push((format!("$JS.API.{call}"), body.to_owned()));
    }
    let done =
        join_all(attempts.iter().cloned().map(|(call, body)| succeeds(&team, call, body, HeaderMap::new()))).await;
    assert!(!done.contains(&true), "{attempts:?} {done:?}");

    let config = consumer("TEAM_shop_main", json!({"filter_subject": own[0]}));
    assert!(ask(&team, &format!("{create}.{}", own[0]), config).await["error"].is_null());
    let stream = async_nats::jetstream::new(team).get_stream_no_info("WAKELINE").await.unwrap();
    let durable: async_nats::jetstream::consumer::PullConsumer = stream.get_consumer("TEAM_shop_main").await.unwrap();
    let mut messages = durable.messages().await.unwrap();
    loop {
        let message = messages.next().await.unwrap().unwrap();
        message.double_ack().await.unwrap();
        assert!(message.subject.starts_with("wakeline.k8s.lab.core.pod.shop."));
        if message.subject.contains(".last.") {
            break;
        }
    }
    rig.idle("TEAM_shop_main").await;
}
