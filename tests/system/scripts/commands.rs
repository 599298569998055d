//! An author's first function, from `wakeline fn new` to `wakeline up`.

use serde_json::json;
use wakeline_lab::{Rig, apps, run};

#[tokio::test]
async fn one_file_is_tested_rehearsed_replayed_and_run() {
    let rig = Rig::alone().await;
    let command = |arguments: &[&str]| {
        let mut command = rig.command("wakeline");
        command.current_dir(&*rig.folder).args(arguments);
        command
    };
    let wakeline = |arguments: &[&str]| run(&mut command(arguments)).unwrap();
    wakeline(&["fn", "new", "team"]);
    assert!(run(&mut command(&["fn", "new", "team"])).unwrap_err().contains("team.js exists"));
    assert_eq!(wakeline(&["fn", "test"]).matches("ok      team: ").count(), 2);

    let elsewhere = wakeline_lab::Folder::default();
    for arguments in [&["fn", "new", "mine", "--from", "ttl"][..], &["fn", "test"]] {
        run(command(arguments).current_dir(&*elsewhere)).unwrap();
    }
    assert!(std::fs::read_to_string(elsewhere.join("mine.js")).unwrap().contains("janitor/ttl"));

    let web = apps::deployment(&rig, "web", 0).await;
    let dev = rig.spawn(&mut command(&["fn", "dev", "team.js", "-n", &rig.namespace]));
    dev.says("+     team: platform").await;
    let source = std::fs::read_to_string(rig.folder.join("team.js")).unwrap();
    rig.folder.write("team.js", source.replace("return;", "return {;"));
    dev.says("team.js:10: SyntaxError").await;
    rig.folder
        .write("team.js", format!("\u{feff}{}", source.replace("\"platform\"", "\"shop\"").replace('\n', "\r\n")));
    dev.says("+     team: shop").await;
    assert!(dev.terminate().await.success());
    assert_eq!(rig.api.get(&web).await.unwrap().resource_version(), web.resource_version());
    let failed = String::from_utf8(command(&["fn", "test", "team.js"]).output().unwrap().stdout).unwrap();
    assert!(
        failed.contains("FAILED  team: ") && failed.contains("-     team: platform\n    +     team: shop"),
        "{failed}"
    );

    rig.folder.write("when.js", source.replacen("\"deployments\"", "{ resource: 'deploy', when: 'true' }", 1));
    assert!(
        run(&mut command(&["fn", "manifest", "when.js", "-n", "shop"])).unwrap_err().contains("In place of `when`")
    );
    assert!(wakeline(&["fn", "manifest", "when.js", "-n", "shop", "-A"]).contains("kind: ClusterFunction"));

    let up = rig.up();
    rig.synced("deployments_apps").await;
    assert!(wakeline(&["replay", "team.js", "--since", "1h"]).contains("0 writes as applied, 1 new"));
    std::fs::remove_file(rig.folder.join("team.test.yaml")).unwrap();
    wakeline(&["fn", "test", "team.js", "--record", "deploy/web", "-n", &rig.namespace]);
    assert!(wakeline(&["fn", "test"]).contains("web as recorded"));
    assert!(
        run(&mut command(&["fn", "dev", "team.js", "--once", "-p", "teem=a"])).unwrap_err().contains("mean `team`?")
    );
    assert!(up.terminate().await.success());

    rig.configure("[functions.team]\nscript = 'team.js'\nparams = { team = 'sales' }");
    let _up = rig.up();
    rig.api.once("it has a team", &web, |web| web["metadata"]["labels"]["team"] == json!("sales")).await;
    rig.wait_for(1, "fn.lab.team.*.*.*.*.applied").await;
    assert!(wakeline(&["replay", "team", "--since", "1h"]).contains("1 write as applied, 0 new"));
    assert_eq!(wakeline(&["replay", "team", "--since", "1h", "-o", "name"]), "deployment.apps/web\n");
    assert_eq!(wakeline(&["fn", "list", "-o", "name"]), "team\n");
    rig.folder.write("team.js", source);
    assert!(run(&mut command(&["fn", "test"])).is_err(), "the recorded case checks something");
}
