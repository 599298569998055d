//! What the consumer proxy shows and allows.

use super::*;

in_each_layout!(
    no_user_learns_the_name_of_a_cursor_or_can_change_its_filters,
    the_reader_gets_events_pushed_to_its_inbox_and_is_told_why_not_elsewhere
);

async fn no_user_learns_the_name_of_a_cursor_or_can_change_its_filters(nats: Value) {
    let rig = installed(nats).await;
    let mut cursor = rig.nats.log().await.cursor([">"], Start::First);
    cursor.next().await.unwrap();
    let names = async |client: &Client, offset: usize| {
        let page = ask(client, "$JS.API.CONSUMER.NAMES.WAKELINE", json!({"offset": offset})).await;
        (page["total"].clone(), serde_json::from_value::<BTreeSet<String>>(page["consumers"].clone()).unwrap())
    };
    let durable = BTreeSet::from_iter(CONSUMERS.into_iter().chain([OF_READER]).map(str::to_owned));
    // The cluster's leader has the list, and may learn of a consumer after the server that made it.
    until("the cursor is listed", async || names(&rig.jetstream.client(), 0).await.0 == durable.len() + 1).await;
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
