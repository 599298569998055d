use wakeline_kubernetes::Catalog;
use wakeline_schemas::Resource;

fn resolve(name: &str) -> Result<Vec<String>, String> {
    let resource = |group: &str, version: &str, kind: &str, short: &str, category: &str| Resource {
        group: group.into(),
        version: version.into(),
        kind: kind.into(),
        plural: format!("{}s", kind.to_lowercase()),
        singular: kind.to_lowercase(),
        short_names: vec![short.into()],
        categories: vec![category.into()],
        namespaced: true,
    };
    let catalog = Catalog::new([
        resource("serving.knative.dev", "v1", "Service", "ksvc", "all"),
        resource("", "v1", "Service", "svc", "all"),
        resource("apps", "v1", "Deployment", "deploy", "all"),
        resource("a.example.com", "v2", "Machine", "ma", "-"),
        resource("a.example.com", "v1", "Machine", "ma", "-"),
        resource("a.example.com", "v1", "Older", "-", "-"),
        resource("b.example.com", "v1", "Machine", "-", "-"),
    ]);
    let found = catalog.resolve(&name.parse()?).map_err(|error| error.to_string())?;
    Ok(found.iter().map(|resource| format!("{} {}", resource.api_version(), resource.kind)).collect())
}

#[test]
fn every_name_that_kubectl_takes_finds_its_resource() {
    for name in
        ["deploy", "Deployment", "DEPLOYMENTS", "deployments.apps", "deploy.apps", "Deployment.v1.apps", "deploy.app"]
    {
        assert_eq!(resolve(name).unwrap(), ["apps/v1 Deployment"], "{name}");
    }
    for name in ["services", "svc", "services.v1", "services.v1.", "service.core"] {
        assert_eq!(resolve(name).unwrap(), ["v1 Service"], "{name}");
    }
    assert_eq!(resolve("ma").unwrap(), ["a.example.com/v2 Machine"]);
    assert_eq!(resolve("machines.v1.a.example.com").unwrap(), ["a.example.com/v1 Machine"]);
    assert_eq!(resolve("*.a.example.com").unwrap(), ["a.example.com/v2 Machine", "a.example.com/v1 Older"]);
    assert_eq!(resolve("all").unwrap().len(), 3);
}

#[test]
fn an_ambiguous_or_misspelt_name_says_why() {
    assert!(resolve("machines").unwrap_err().contains("machines.a.example.com, machines.b.example.com: add the group"));
    assert!(resolve("deploymnts").unwrap_err().contains("did you mean `deployments.apps`?"));
    assert!(resolve("apps/v1").unwrap_err().contains("is not a resource"));
}

#[test]
fn without_a_cluster_wakelines_own_kinds_have_the_version_of_their_crds() {
    let own = wakeline_kubernetes::built_in::resources().filter(|resource| resource.group == "wakeline.io");
    assert_eq!(Vec::from_iter(own.map(|resource| resource.version)), ["v1alpha1"; 4]);
}
