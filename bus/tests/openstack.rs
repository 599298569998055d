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
use wakeline_bus::openstack::{Cloud, Entry, Service, Variables};

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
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

    let entry = Entry::find(None, &set).unwrap();
    assert_eq!(entry.auth_url().unwrap(), "https://other.example:5000/v3");
    let identity =
        json!({"methods": ["application_credential"], "application_credential": {"id": "id", "secret": "s3cret"}});
    assert_eq!(entry.credentials().unwrap().expose(), &json!({"auth": {"identity": identity}}));
    assert!(!format!("{entry:?}").contains("s3cret"));

    set.insert("OS_CLOUD".into(), "demo".into());
    let entry = Entry::find(None, &set).unwrap();
    let auth = &entry.credentials().unwrap().expose()["auth"].clone();
    assert_eq!((entry.auth_url().unwrap().as_str(), entry.region().as_deref()), ("https://id.example/v3", Some("One")));
    assert_eq!(
        auth["identity"]["password"]["user"],
        json!({"name": "me", "password": "12345", "domain": {"name": "Staff"}})
    );
    assert_eq!(auth["scope"], json!({"project": {"name": "shop", "domain": {"id": "default"}}}));
    assert!(Entry::find(Some("Demo"), &set).unwrap_err().to_string().contains("did you mean \"demo\""));
}

#[test]
fn an_unquoted_password_is_sent_as_typed_or_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let sent = |password: &str| {
        std::fs::write(&file, format!("clouds: {{a: {{auth: {{user_id: u, project_id: p, password: {password}}}}}}}"))
            .unwrap();
        let entry = Entry::find(Some("a"), &variables(&[("OS_CLIENT_CONFIG_FILE", file.path().to_str().unwrap())]));
        entry.map(|entry| {
            entry.credentials().unwrap().expose()["auth"]["identity"]["password"]["user"]["password"].clone()
        })
    };
    for password in ["0123456789", "007", "no", "12ab"] {
        assert_eq!(sent(password).unwrap(), password);
    }
    for password in ["1.50", "12e3", "12345678901234567890123456789012"] {
        assert!(sent(password).unwrap_err().to_string().ends_with("\"password\" as a number: put it in quotes"));
    }
}

#[derive(Default)]
struct Played {
    logins: AtomicUsize,
    /// Tokens below this number are refused.
    valid_from: AtomicUsize,
}

#[tokio::test]
async fn over_a_private_authority_a_revoked_token_is_renewed_and_a_region_must_be_chosen() {
    wakeline_bus::tls::provider().install_default().ok();
    let (folder, own) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let authority = folder.path().join("ca.pem");
    std::fs::write(&authority, own.cert.pem()).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (url, played) = (format!("https://{}", listener.local_addr().unwrap()), Arc::<Played>::default());
    let endpoints = ["One", "Two"]
        .map(|region| json!({"interface": "public", "region_id": region, "url": format!("{url}/{region}")}));
    let token = json!({"token": {"project": {"id": "p"}, "catalog": [{"type": "compute", "endpoints": endpoints}]}});
    let login = async move |State(played): State<Arc<Played>>| {
        ([("X-Subject-Token", played.logins.fetch_add(1, Relaxed).to_string())], Json(token.clone()))
    };
    let servers = async |State(played): State<Arc<Played>>, headers: HeaderMap| {
        let is_valid =
            headers["X-Auth-Token"].to_str().unwrap().parse::<usize>().unwrap() >= played.valid_from.load(Relaxed);
        is_valid.then(|| Json(json!({"servers": [{"id": "a"}]}))).ok_or(StatusCode::UNAUTHORIZED)
    };
    let routes = Router::new()
        .route("/v3/auth/tokens", post(login))
        .route("/Two/v2.1/servers", get(servers))
        .with_state(played.clone());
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
    let logins = played.logins.load(Relaxed);
    played.valid_from.store(logins, Relaxed);
    for _ in 0..2 {
        assert_eq!(list(&cloud).await.unwrap(), json!([{"id": "a"}]));
    }
    assert_eq!(played.logins.load(Relaxed), logins + 1);
    // A 404 from something other than Nova is not absence.
    assert!(cloud.find(Service::Compute, "servers", "a").await.is_err());
}
