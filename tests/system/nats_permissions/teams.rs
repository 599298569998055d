//! A team reads the subjects of its own namespaces.

use super::*;

in_each_layout!(a_team_reads_its_own_namespaces_alone);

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
