//! Finding a login, and the faults of one that a real Keystone cannot give on demand.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
};
use serde_json::{Value, json};
use wakeline_openstack::{Cloud, CloudError, Definition, Method, RegionConfig, Service, Variables};

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

fn find(cloud: Option<&str>, variables: &Variables) -> Result<RegionConfig, CloudError> {
    Ok(Definition::find(cloud, variables)?.resolve_offline(None)?.expect("no profile is fetched"))
}

/// The cloud with these keys.
fn read(keys: &str) -> Result<RegionConfig, CloudError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("clouds: {{a: {{{keys}}}}}")).unwrap();
    find(Some("a"), &variables(&[("OS_CLIENT_CONFIG_FILE", file.path().to_str().unwrap())]))
}

#[test]
fn secure_yaml_is_laid_over_clouds_yaml_and_variables_make_a_cloud_of_their_own() {
    let home = tempfile::tempdir().unwrap();
    let folder = home.path().join(".config/openstack");
    std::fs::create_dir_all(&folder).unwrap();
    let clouds = "\u{feff}clouds:\r\n  demo:\r\n    regions: [One, Two]\r\n    auth:\r\n      auth_url: https://id.example/v3/\r\n      \
                  username: me\r\n      tenant_name: shop\r\n      user-domain-name: Staff\r\n";
    std::fs::write(folder.join("clouds.yml"), clouds).unwrap();
    std::fs::write(folder.join("secure.yaml"), "clouds: {demo: {auth: {password: 12345}}}").unwrap();
    let mut set = variables(&[
        ("HOME", home.path().to_str().unwrap()),
        ("OS_AUTH_URL", "https://other.example:5000"),
        ("OS_APPLICATION_CREDENTIAL_ID", "id"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "s3cret"),
        ("OS_PROJECT_NAME", "ignored"),
    ]);

    let entry = find(None, &set).unwrap();
    assert_eq!(entry.auth_url().unwrap(), "https://other.example:5000/v3");
    let identity =
        json!({"methods": ["application_credential"], "application_credential": {"id": "id", "secret": "s3cret"}});
    assert_eq!(entry.credentials().unwrap().expose(), &json!({"auth": {"identity": identity}}));
    assert!(!format!("{entry:?}").contains("s3cret"));

    set.retain(|name, _| name == "HOME");
    set.insert("OS_CLOUD".into(), "demo".into());
    let entry = find(None, &set).unwrap();
    let auth = &entry.credentials().unwrap().expose()["auth"].clone();
    assert_eq!((entry.auth_url().unwrap().as_str(), entry.region().as_deref()), ("https://id.example/v3", Some("One")));
    assert_eq!(
        auth["identity"]["password"]["user"],
        json!({"name": "me", "password": "12345", "domain": {"name": "Staff"}})
    );
    assert_eq!(auth["scope"], json!({"project": {"name": "shop", "domain": {"id": "default"}}}));
    assert!(find(Some("Demo"), &set).unwrap_err().to_string().contains("did you mean \"demo\""));
}

#[test]
fn an_unquoted_password_is_sent_as_typed() {
    for password in [
        "0123456789",
        "007",
        "no",
        "True",
        "12ab",
        "1.50",
        "12e3",
        "1e999",
        "0x1F",
        "1_000",
        "12345678901234567890123456789012",
    ] {
        let entry = read(&format!("auth: {{user_id: u, project_id: p, password: {password}}}")).unwrap();
        assert_eq!(entry.credentials().unwrap().expose()["auth"]["identity"]["password"]["user"]["password"], password);
    }
}

#[test]
fn only_a_clear_value_turns_verification_off() {
    for keys in [
        "verify: false",
        "verify: No",
        "verify: OFF",
        "insecure: true",
        "insecure: yes",
        "insecure: 'True'",
        "insecure: on, verify: true",
    ] {
        assert!(!read(keys).unwrap().verifies, "{keys}");
    }
    for value in
        ["n", "y", "N", "0", "1", "''", "null", "~", "'no'", "'yes'", "'false'", "none", "flase", "[]", "{}", "/ca.pem"]
    {
        for key in ["verify", "insecure"] {
            assert!(read(&format!("{key}: {value}")).unwrap().verifies, "{key}: {value}");
        }
    }
    for keys in ["insecure: no", "insecure: false", "verify: yes", "auth: {insecure: true}"] {
        assert!(read(keys).unwrap().verifies, "{keys}");
    }
}

#[test]
fn a_cloud_that_cannot_be_used_says_why() {
    for (keys, cause) in [
        ("profile: nosuch", "there is no profile"),
        ("profile: internap", "has closed"),
        ("auth: {auth_url: 'https://{region_name}.example'}", "set `region_name`"),
        ("auth: {auth_url: 'keystone.example:5000'}", "as a URL"),
        ("regions: [{name: One, value: {}}]", "only `name` and `values`"),
        ("auth: {password: [MARKER}", "not valid YAML"),
    ] {
        let error = read(keys).and_then(|entry| entry.auth_url()).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("MARKER"), "{keys}: {error}");
    }
}

#[tokio::test]
async fn a_service_that_asks_for_a_pause_gets_no_request_and_a_full_quota_is_no_pause() {
    wakeline_service::tls::provider().install_default().ok();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let service = |kind: &str| json!({"type": kind, "endpoints": [{"interface": "public", "url": url}]});
    let catalog = ["compute", "network", "volumev3", "image"].map(service);
    let token = json!({"token": {"project": {"id": "p"}, "catalog": catalog}});
    let requests = Arc::new(AtomicUsize::new(0));
    let refuse = |code: u16, pause: &'static str| {
        let requests = requests.clone();
        move || {
            requests.fetch_add(1, Relaxed);
            let headers = [("Retry-After", pause), ("Date", "Sun, 06 Nov 1994 08:00:00 GMT")];
            std::future::ready((StatusCode::from_u16(code).unwrap(), headers))
        }
    };
    let routes = Router::new()
        .route("/v3/auth/tokens", post(async move || ([("X-Subject-Token", "t")], Json(token.clone()))))
        .route("/locked/v3/auth/tokens", post(refuse(429, "600")))
        .route("/v2.1/servers", get(refuse(429, "600")))
        .route("/v2.0/ports", get(refuse(503, "Sun, 06 Nov 1994 08:10:00 GMT")))
        .route("/v2/images", get(refuse(413, "0.01")))
        .route("/v3/volumes", post(refuse(413, "0")));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let cloud = |url: &str| {
        let login = [("OS_AUTH_URL", url), ("OS_USER_ID", "u"), ("OS_PASSWORD", "p"), ("OS_PROJECT_ID", "p")];
        Cloud::with_variables(None, None, variables(&login))
    };

    let open = cloud(&url);
    let locked = cloud(&format!("{url}/locked"));
    for (cloud, service, path) in [
        (&open, Service::Compute, "servers"),
        (&open, Service::Network, "ports"),
        (&locked, Service::Compute, "servers"),
    ] {
        for _ in 0..3 {
            let error = cloud.call(service, Method::GET, path, None).await.unwrap_err();
            assert!(matches!(error, CloudError::Throttled { .. }) && error.is_outage(), "{error}");
        }
        assert_eq!(requests.swap(0, Relaxed), 1, "{path}");
    }
    open.call(Service::Image, Method::GET, "images", None).await.unwrap_err();
    assert_eq!(requests.swap(0, Relaxed), 4, "short pauses are waited out, but not for ever");
    assert!(!open.call(Service::Volume, Method::POST, "volumes", None).await.unwrap_err().is_outage());
}

#[derive(Default)]
struct MockKeystone {
    logins: AtomicUsize,
    /// Tokens below this number are refused.
    valid_from: AtomicUsize,
}

#[tokio::test]
async fn over_a_private_authority_a_revoked_token_is_renewed_and_a_region_must_be_chosen() {
    wakeline_service::tls::provider().install_default().ok();
    let folder = tempfile::tempdir().unwrap();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let authority = folder.path().join("ca.pem");
    std::fs::write(&authority, own.cert.pem()).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let keystone = Arc::<MockKeystone>::default();
    let endpoints = ["One", "Two"]
        .map(|region| json!({"interface": "public", "region_id": region, "url": format!("{url}/{region}")}));
    let token = json!({"token": {"project": {"id": "p"}, "catalog": [{"type": "compute", "endpoints": endpoints}]}});
    let login = async move |State(keystone): State<Arc<MockKeystone>>| {
        ([("X-Subject-Token", keystone.logins.fetch_add(1, Relaxed).to_string())], Json(token.clone()))
    };
    let servers = async |State(keystone): State<Arc<MockKeystone>>, headers: HeaderMap| {
        let is_valid =
            headers["X-Auth-Token"].to_str().unwrap().parse::<usize>().unwrap() >= keystone.valid_from.load(Relaxed);
        is_valid.then(|| Json(json!({"servers": [{"id": "a"}]}))).ok_or(StatusCode::UNAUTHORIZED)
    };
    let routes = Router::new()
        .route("/v3/auth/tokens", post(login))
        .route("/Two/v2.1/servers", get(servers))
        .with_state(keystone.clone());
    let tls =
        axum_server::tls_rustls::RustlsConfig::from_pem(own.cert.pem().into(), own.signing_key.serialize_pem().into())
            .await
            .unwrap();
    tokio::spawn(axum_server::from_tcp_rustls(listener, tls).unwrap().serve(routes.into_make_service()));

    let cloud = |region, trust: (&str, &str)| {
        Cloud::with_variables(
            None,
            region,
            variables(&[
                ("OS_AUTH_URL", &url),
                ("OS_USER_ID", "u"),
                ("OS_PASSWORD", "p"),
                ("OS_PROJECT_ID", "p"),
                trust,
            ]),
        )
    };
    let list = async |cloud: &Cloud| {
        cloud
            .list(Service::Compute, "servers", &[])
            .await
            .map(|found| Value::from(found.items))
            .map_err(|error| error.to_string())
    };
    let trust = ("OS_CACERT", authority.to_str().unwrap());
    assert!(list(&cloud(Some("Two"), ("", ""))).await.unwrap_err().contains("UnknownIssuer"));
    assert!(list(&cloud(None, trust)).await.unwrap_err().contains("one of One, Two"));
    list(&cloud(Some("Two"), ("OS_INSECURE", "True"))).await.unwrap();

    let cloud = cloud(Some("Two"), trust);
    list(&cloud).await.unwrap();
    let logins = keystone.logins.load(Relaxed);
    keystone.valid_from.store(logins, Relaxed);
    for _ in 0..2 {
        assert_eq!(list(&cloud).await.unwrap(), json!([{"id": "a"}]));
    }
    assert_eq!(keystone.logins.load(Relaxed), logins + 1);
    // A 404 from something other than Nova is not absence.
    assert!(cloud.find(Service::Compute, "servers", "a").await.is_err());
}
