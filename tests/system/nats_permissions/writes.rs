//! With the chart's credentials, each user tries every way to change what is not its own.

use super::*;

const STREAMS: [&str; 4] = ["WAKELINE", "KV_WAKELINE_state", "KV_WAKELINE_leases", "OBJ_WAKELINE_bodies"];
const CURSOR: &str = "wakeline-cursor-";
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

in_each_layout!(no_user_can_change_what_is_not_its_own_by_requests_replies_deliveries_or_headers);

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

/// Shows that the replies above would do harm, and that the manual's warning about this value is due.
#[tokio::test]
async fn in_one_account_a_reply_purges_the_log() {
    let rig = installed(json!({"accounts": false})).await;
    aim_replies(&log_in(&rig, "reader").await, "reader", &["$JS.API.STREAM.PURGE.WAKELINE".to_owned()]).await;
    let log = rig.nats.log().await;
    until("the log is empty", async || log.state().await.unwrap().messages == 0).await;

    let nats = with_teams(json!({"accounts": false}));
    assert!(Rendered::new(&[], values(nats)).err().unwrap().contains("nats.teams needs an account for each user"));
}
