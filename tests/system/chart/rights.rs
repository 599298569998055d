//! The rights of each service account, as a real API server sees them.

use super::*;
use crate::{json_lines, refused};

#[tokio::test]
async fn each_service_account_has_just_the_rights_that_check_asks_for() {
    for dry_run in [false, true] {
        let folder = Folder::default();
        let config = json!({"dry_run": dry_run, "archive": {"url": format!("file://{}", folder.display())}});
        let rendered = Rendered::new(&[EVERYTHING], json!({"config": config})).unwrap();
        let rig = cluster_with(
            &rendered,
            &["CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"],
        )
        .await;
        let settings = rig.folder.write("w.yaml", rendered.settings()).display().to_string();
        let check = ["--config", &settings, "check", "--live", "--release", "wakeline/w"];
        assert!(String::from_utf8_lossy(&rig.try_cli(&check).await.stdout).contains("run `wakeline init`"));
        rig.cli(&["--config", &settings, "init"]).await;
        let checks = eventually("the rights are in force", async || {
            let output = rig.try_cli(&[&check[..], &["-o", "json"]].concat()).await;
            let checks = json_lines(&String::from_utf8_lossy(&output.stdout));
            if output.status.success() {
                Ok(checks)
            } else {
                Err(checks.into_iter().find(|check| check["problem"].is_string()))
            }
        })
        .await;

        // The cleaner has `namespaces`, and the patcher's one rule has `target: pod`.
        for (program, question, is_allowed) in [
            ("cascade-cleaner", "delete services -n default", !dry_run),
            ("cascade-cleaner", "delete services -n wakeline", false),
            ("toleration-patcher", "patch pods -n wakeline", !dry_run),
            ("toleration-patcher", "patch deployments -n wakeline", false),
            ("agent-authorizer", "create tokenreviews -A", true),
            ("agent-authorizer", "get secrets -n wakeline", false),
        ] {
            let account = format!("--as=system:serviceaccount:wakeline:w-{program}");
            let answer = run(rig.plane.kubectl_command(&["auth", "can-i", &account]).args(question.split(' ')));
            assert!(
                answer.unwrap_or_else(|no| no).starts_with(if is_allowed { "yes" } else { "no" }),
                "{program}: {question}"
            );
        }

        let served = rig.plane.kubectl(&["api-resources", "-o", "name"], "");
        // The settings do not say whether the page and the agents' authorizer run, so `check` leaves them out. The page's
        // test has its exact rules.
        assert_eq!(rendered.find("ClusterRole", "wakeline:w-agent-authorizer").items("/rules").len(), 1);
        for role in rendered
            .of_kinds(&["ClusterRole", "Role"])
            .into_iter()
            .filter(|role| !["wakeline:w-ui", "wakeline:w-agent-authorizer"].contains(&role.name()))
            .filter(|role| !is_hook(role) && !role.name().ends_with("-function-author"))
        {
            for (rule, verb) in role
                .items("/rules")
                .iter()
                .flat_map(|rule| rule["verbs"].as_array().unwrap().iter().map(move |verb| (rule, verb)))
            {
                let group = rule["apiGroups"][0].as_str().unwrap();
                let resource = rule["resources"][0].as_str().unwrap();
                let is_asked = checks.iter().map(|check| &check["check"]).any(|check| {
                    let right = &check["right"];
                    let parts = resource.split_once('/');
                    check["program"].as_str() == role.label("app.kubernetes.io/component")
                        && (right["group"] == group
                            && right["verb"] == *verb
                            && right["namespace"].as_str() == role.namespace())
                        && (resource == "*" || right["resource"] == parts.map_or(resource, |(own, _)| own))
                        && (right["subresource"].as_str(), &right["name"])
                            == (parts.map(|(_, sub)| sub), &rule["resourceNames"][0])
                });
                let is_served = group.is_empty()
                    || served.lines().any(|name| name.split_once('.').is_some_and(|(_, own)| own == group));
                assert!(is_asked || !is_served, "{} need not {verb} {rule}", role.name());
            }
        }

        rig.plane.kubectl(&["delete", "clusterrolebinding", "wakeline:w-node-labeller"], "");
        rig.plane.kubectl(&["delete", "crd", "workerpools.wakeline.io"], "");
        eventually("the losses are named", async || {
            let said = String::from_utf8_lossy(&rig.try_cli(&check).await.stdout).into_owned();
            if said.contains("node-labeller may not get nodes.")
                && said.contains("no resource `workerpool.wakeline.io`")
            {
                Ok(())
            } else {
                Err(said)
            }
        })
        .await;
        assert!(refused(&rig, &check).await.contains(" problems of "));
    }
}
