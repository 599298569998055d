//! The chart's functions under the real Knative Serving, with Traefik as its gateway.

use std::{path::PathBuf, time::Duration};

use wakeline_lab::Node;

use super::{on_node::*, *};

const TEST: &str = "chart::knative::real_kubelet_and_real_knative_wake_a_function_from_zero_and_put_it_back";

/// Installs it from its own manifests, with default feature flags, and gives the gateway.
async fn start_knative(node: &Node) -> Process {
    let source = PathBuf::from(std::env::var("KNATIVE_SERVING").expect("KNATIVE_SERVING is not set"));
    for program in ["activator", "autoscaler", "controller", "queue", "webhook"] {
        node.load_image(program, &[source.join("bin").join(program)]);
    }
    let core = source.join("config/core");
    let kubectl = |arguments: &[&str], input: &str| node.plane.kubectl(arguments, input);
    let in_its_namespace = |arguments: &[&str]| kubectl(&[&["-n", "knative-serving"], arguments].concat(), "");
    let create = |part: &str| kubectl(&["create", "-f", core.join(part).to_str().unwrap()], "");
    for part in ["100-namespace.yaml", "200-roles", "200-serviceaccount.yaml", "300-resources", "configmaps"] {
        create(part);
    }
    create("300-imagecache.yaml");
    create("300-knativecertificate.yaml");
    // It takes `localhost/` for a path at the default registry.
    let images =
        json!({"queue-sidecar-image": "localhost/queue:0.1.0", "registries-skipping-tag-resolving": "index.docker.io"});
    for (name, data) in [
        ("deployment", images),
        ("network", json!({"ingress-class": "traefik.ingress.networking.knative.dev"})),
        ("autoscaler", json!({"stable-window": "6s", "scale-to-zero-grace-period": "6s"})),
    ] {
        in_its_namespace(&["patch", &format!("cm/config-{name}"), "-p", &json!({"data": data}).to_string()]);
    }
    create("webhooks");
    for program in ["activator", "autoscaler", "controller", "webhook"] {
        let manifest = fs::read_to_string(core.join(format!("deployments/{program}.yaml"))).unwrap();
        let image = format!("ko://knative.dev/serving/cmd/{program}");
        kubectl(&["create", "-f", "-"], &manifest.replace(&image, &format!("localhost/{program}:0.1.0")));
    }
    in_its_namespace(&["create", "service", "externalname", "gateway", "--external-name", Node::ADDRESS]);
    let mut waiting = node.plane.kubectl_command(&["-n", "knative-serving", "wait", "deploy", "--all"]);
    waiting.args(["--for=condition=Available", "--timeout=90s"]);
    let ready = tokio::task::spawn_blocking(move || run(&mut waiting)).await.unwrap();
    ready.unwrap_or_else(|error| panic!("{error}{}", node.logs()));

    let mut gateway = installed("traefik");
    gateway.env("KUBECONFIG", node.plane.kubeconfig()).args([
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        "--entryPoints.private.address=:80",
        "--experimental.knative",
        "--providers.knative.privateEntrypoints=private",
        "--providers.knative.privateService.name=gateway",
        "--providers.knative.privateService.namespace=knative-serving",
    ]);
    Process::start(&mut gateway, node.folder.join("wakeline.gateway.log"))
}

#[tokio::test]
#[ignore = "needs what a real kubelet needs, iptables, and Knative Serving in KNATIVE_SERVING"]
async fn real_kubelet_and_real_knative_wake_a_function_from_zero_and_put_it_back() {
    let Some(node) = Node::enter(TEST).await else { return };
    let _services = node.route_services();
    let _gateway = start_knative(&node).await;
    prepare(&node, &["bridge", "forwarder", "node-labeller"]).await;
    let mut values = values_with(json!({"node-labeller": {}}));
    values["defaults"] = json!({});
    values["scaling"] = json!({"mode": "knative"});
    run_helm(&node, &["install", "w", CHART], Some(&values)).await;

    for name in ["a", "b"] {
        let scaled_to_zero = async {
            while !pods_of(&node, "node-labeller").await.is_empty() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let waited = tokio::time::timeout(Duration::from_secs(150), scaled_to_zero).await;
        waited.unwrap_or_else(|_| panic!("it is not scaled to zero: {}", node.logs()));
        let spot = spot_node(&node, name).await;
        eventually("it is labelled", async || match node.api.get(&spot).await.unwrap().label(SPOT_LABEL) {
            Some(_) => Ok(()),
            None => Err(node.logs()),
        })
        .await;
        assert_eq!(pods_of(&node, "node-labeller").await.len(), 1);
    }
    run_helm(&node, &["uninstall", "w"], None).await;
}
