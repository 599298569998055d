mod chart_rbac;
mod chart_schema;

use std::process::Command;

use serde_json::{Value, json};
use wakeline_bridge::admission::webhook;
use wakeline_lab::{Folder, chart::Rendered};

fn wakeline(arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_wakeline")).args(arguments).env_clear().output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn check(settings: &str) -> (Option<i32>, String) {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, settings).unwrap();
    wakeline(&["--config", file.path().to_str().unwrap(), "check"])
}

fn assert_current(file: &str, wanted: &str) {
    let file = format!("{}/../{file}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&file, wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(&file).unwrap() == wanted,
        "{file} has drifted: run the tests with UPDATE_GENERATED=1"
    );
}

#[test]
fn the_checked_in_settings_schema_chart_files_and_asyncapi_document_are_current() {
    let (_, schema) = wakeline(&["check", "--schema"]);
    assert_current("schemas/json/settings.json", &schema);

    let (values, types) = chart_schema::with_settings(&schema);
    assert_current("deploy/helm/wakeline/files/setting-types.json", &format!("{:#}\n", json!(types)));
    assert_current("deploy/helm/wakeline/files/setting-names.json", &format!("{}\n", chart_schema::names()));
    assert_current("deploy/helm/wakeline/files/resources.yaml", &chart_schema::resources());
    let programs = [
        "init",
        "passwords",
        "admission-setup",
        "bridge",
        "archiver",
        "plugin-agent",
        "agent-authorizer",
        "consumer-proxy",
        "forwarder",
        "runner",
        "export",
        "ui",
    ];
    let programs: Value = programs.into_iter().chain(chart_rbac::function_names()).collect();
    assert_current("deploy/helm/wakeline/files/programs.json", &format!("{programs:#}\n"));
    assert_current("deploy/helm/wakeline/files/rights.yaml", &chart_rbac::rights_file());
    let webhooks = json!({"withSecrets": webhook(true), "withoutSecrets": webhook(false)});
    assert_current("deploy/helm/wakeline/files/webhook.json", &format!("{webhooks:#}\n"));
    assert_current("deploy/helm/wakeline/values.schema.json", &format!("{values:#}\n"));
    assert_current("deploy/helm/wakeline/files/crds.json", &format!("{:#}\n", json!(wakeline_schemas::crds::all())));
    assert_current("schemas/asyncapi.yaml", &serde_saphyr::to_string(&wakeline_schemas::asyncapi::document()).unwrap());
}

#[test]
fn the_chart_and_the_manifest_ask_for_the_same_requests_and_only_for_secrets_that_are_watched() {
    let only_in = |namespaces: &[&str]| json!({"resource": "secrets", "namespaces": namespaces});
    for (bridge, limit) in [
        (json!({}), Some("== 'secrets')")),
        (json!({"watch": ["defaults", "*.apps"]}), Some("== 'secrets')")),
        (json!({"watch": [only_in(&["b", "a"]), only_in(&["a"])]}), Some(r#" || request.namespace in ["a","b"]"#)),
        (json!({"watch": [only_in(&["a"]), {"resource": "Secret", "metadata_only": true}]}), None),
        (json!({"watch": ["*.core"]}), None),
        (json!({"presets": ["audit"]}), None),
    ] {
        let values = json!({"config": {"bridge": bridge}, "admission": {"enabled": true}, "crds": false});
        let rendered = Rendered::new(&[], values).unwrap();
        let folder = Folder::default();
        folder.write("token", "abc");
        folder.write("tls.crt", "");
        let settings = rendered.settings().replace("/etc/wakeline/admission", folder.to_str().unwrap());
        let settings = folder.write("w.yaml", settings).display().to_string();
        let (_, printed) =
            wakeline(&["--config", &settings, "admission", "manifest", "--url", "https://a", "-o", "json"]);
        let manifest: Value = serde_json::from_str(&printed).expect(&printed);
        let [of_manifest, of_chart] =
            [&manifest, rendered.of_kinds(&["ValidatingWebhookConfiguration"])[0]].map(|all| {
                let mut entry = all["webhooks"][0].clone();
                entry["clientConfig"].take();
                entry
            });
        assert_eq!(of_manifest, of_chart, "{bridge}");
        match (of_chart["matchConditions"][1]["expression"].as_str(), limit) {
            (Some(found), Some(limit)) => assert!(found.ends_with(limit), "{bridge}: {found}"),
            (found, _) => assert_eq!(found, limit, "{bridge}"),
        }
    }
}

#[test]
fn check_validates_each_functions_own_settings() {
    let (code, printed) = check("[[functions.node-labeller.rules]]\nname = 'a'\nlabels = { 'a b' = 'c' }");
    assert!(code == Some(1) && printed.contains("\"a b\" is not a valid key"), "{printed}");
    let (code, printed) = check("dry_run = true\n[functions.node-labeller]");
    assert!(code == Some(0) && printed.contains("node-labeller (dry run)"), "{printed}");
}

#[test]
fn an_unknown_function_or_key_suggests_the_nearest() {
    for (settings, expected) in [
        ("[functions.node-labeler]", "Did you mean `node-labeller`?"),
        ("[functions.node-labeller]\ndryrun = true", "Did you mean `dry_run`?"),
        ("[[functions.node-labeller.rules]]\nlables = {}", "rules.0.lables`: unknown key. Did you mean `labels`?"),
    ] {
        let (code, printed) = check(settings);
        assert!(code == Some(1) && printed.contains(expected), "{printed}");
    }
    assert_eq!(check("[functions.mine]\nexternal = true\nanything = 1").0, Some(0));
}

#[test]
fn misuse_exits_with_2() {
    for arguments in [
        &["tial"][..],
        &["tail", "--since", "yesterday"],
        &["tail", "a/b/c"],
        &["dead-letters", "retry"],
        &["diff", "1h", "2h"],
        &["fn", "test", "-p", "a=b"],
        &[],
    ] {
        assert_eq!(wakeline(arguments).0, Some(2), "{arguments:?}");
    }
}

#[test]
fn completions_know_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(wakeline(&["completions", shell]).1.contains("dead-letters"));
    }
}

#[test]
fn the_cases_of_the_catalogue_and_of_the_examples_pass() {
    for (folder, scripts) in [("functions/catalogue", wakeline_runner::catalogue::ENTRIES.len() + 1), ("examples", 1)] {
        let (code, printed) = wakeline(&["fn", "test", &format!("{}/../{folder}", env!("CARGO_MANIFEST_DIR"))]);
        let tested = printed.lines().filter_map(|line| Some(line.strip_prefix("ok ")?.split_once(':')?.0));
        assert_eq!((code, std::collections::BTreeSet::from_iter(tested).len()), (Some(0), scripts), "{printed}");
    }
}

#[test]
fn check_names_the_mistake_in_a_script_or_its_table() {
    let script =
        |meta: &str| format!("source = \"export const meta = {{ {meta} }}; export function reconcile() {{}}\"");
    for (table, expected) in [
        ("catalogue = 'relaod'".to_owned(), "Did you mean `reload`?"),
        ("catalogue = 'ttl'\nsource = ''".to_owned(), "give one of"),
        (
            "catalogue = 'ttl'\nparams = { warnings = '1h' }".to_owned(),
            "no parameter `warnings`. Did you mean `warning`?",
        ),
        ("catalogue = 'copy'\nparams = { secrets = 'registry' }".to_owned(), "`secrets` must be a list"),
        ("catalogue = 'reload'\nparams = { secrets = 'False' }".to_owned(), "`secrets` must be true or false"),
        ("catalogue = 'drain'\nparams = { maxNodes = 'one' }".to_owned(), "`maxNodes` must be a number"),
        ("catalogue = 'ttl'\nparms = {}".to_owned(), "Did you mean `params`?"),
        ("catalogue = 'ttl'\nsigning_key = { env = 'A' }".to_owned(), "goes with `endpoint`"),
        ("script = 'missing.js'".to_owned(), "missing.js"),
        ("source = 'export function reconcile() {}'".to_owned(), "it needs `export const meta"),
        (script("wacth: 'pods'"), "`meta.wacth`: unknown key: use `watch`"),
        (script("watch: 'pods', writes: { pods: ['update'] }"), "expected one of `apply`"),
        (script("watch: 'pods', schedule: 'daily'"), "is not a cron schedule"),
        (script("watch: 'pods', timeZone: 'Mars'"), "`meta.timeZone`"),
        (script("watch: 'pods', subjects: 'k8s.core.pod.>'"), "add `export function handle`"),
    ] {
        let (code, printed) = check(&format!("[functions.mine]\n{table}"));
        assert!(code == Some(1) && printed.contains(expected), "{table}: {printed}");
    }
    assert!(check("[functions.node-labeller]\ncatalogue = 'ttl'").1.contains("a built-in function has this name"));
    assert_eq!(check(&format!("[functions.mine]\n{}", script("watch: 'Deploy'"))).0, Some(0));
}
