//! A plugin agent logs in with its Pod's token, and speaks for its own Node alone.

use super::*;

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
