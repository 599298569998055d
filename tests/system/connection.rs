//! Each kind of authentication and TLS, against a real nats-server.

use std::io::Write;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use nkeys::KeyPair;
use serde_json::{Value, json};
use wakeline_lab::{Folder, Nats, built, free_port};

const SECRET: &str = "007-s3cret/@:";

/// Runs `wakeline init` with this `[nats]` table; the error is what it prints.
fn init(folder: &Folder, nats: &str) -> Result<(), String> {
    let file = folder.write("wakeline.toml", format!("log_level = 'debug'\n[nats]\n{nats}"));
    let output = built("wakeline").arg("init").arg("--config").arg(file).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(!printed.contains("s3cret"), "{printed}");
    if output.status.success() { Ok(()) } else { Err(printed) }
}

#[track_caller]
fn assert_rejected(result: Result<(), String>) {
    assert!(result.as_ref().is_err_and(|printed| printed.contains("did not accept the connection")), "{result:?}");
}

#[test]
fn a_password_works_inline_from_a_file_and_in_the_url() {
    let nats = Nats::with_config(1, &format!("authorization {{ user: app, password: {SECRET:?} }}"));
    let folder = Folder::default();
    let url = nats.url();
    let file = folder.write("password", format!("{SECRET}\r\n"));
    init(&folder, &format!("url = '{url}'\nuser = 'app'\npassword = '{SECRET}'")).unwrap();
    init(&folder, &format!("url = '{url}'\nuser = 'app'\npassword_file = {file:?}")).unwrap();
    init(&folder, &format!("url = '{}'", url.replace("//", "//app:007-s3cret%2F%40%3A@"))).unwrap();
    assert_rejected(init(&folder, &format!("url = '{}'", url.replace("//", "//app:wrong-s3cret@"))));
}

#[tokio::test]
async fn a_password_in_a_url_file_is_read_again_at_a_reconnect() {
    let users = Folder::default();
    let set_password =
        |password: &str| users.write("users", format!("authorization {{ user: app, password: {password} }}"));
    // NATS takes the path of an include as relative to its own file.
    let mut nats = Nats::with_config(1, &format!("include \"../../../..{}\"", set_password("old").display()));
    let set_url =
        |nats: &Nats, password: &str| users.write("url", nats.url().replace("//", &format!("//app:{password}@")));
    let mut settings = wakeline_settings::Settings::default();
    settings.nats.url_file = Some(set_url(&nats, "old"));
    let log = wakeline_bus::log::Log::connect(&settings, "test").await.unwrap();
    nats.kill(0);
    set_password("new");
    set_url(&nats, "new");
    nats.start_stopped();
    wakeline_lab::until("it has logged in again", async || log.create_missing().await.is_ok()).await;
}

#[test]
fn a_token_works() {
    let nats = Nats::with_config(1, &format!("authorization {{ token: {SECRET:?} }}"));
    let folder = Folder::default();
    init(&folder, &format!("url = '{}'\ntoken = '{SECRET}'", nats.url())).unwrap();
    assert_rejected(init(&folder, &format!("url = '{}'", nats.url())));
}

#[test]
fn an_nkey_works() {
    let user = KeyPair::new_user();
    let folder = Folder::default();
    let nats = Nats::with_config(1, &format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key()));
    let with = |key: &KeyPair| init(&folder, &format!("url = '{}'\nnkey = '{}'", nats.url(), key.seed().unwrap()));
    with(&user).unwrap();
    assert_rejected(with(&KeyPair::new_user()));
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims =
        json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "name": "lab", "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = parts.join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_creds_file_works_for_an_account_with_limits() {
    let operator = KeyPair::new_operator();
    let system = KeyPair::new_account();
    let account = KeyPair::new_account();
    let user = KeyPair::new_user();
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "imports": -1, "exports": -1,
        "wildcards": true,
        "mem_storage": 0, "disk_storage": 256 << 20, "max_bytes_required": true, "streams": 4, "consumer": -1});
    let config = format!(
        "operator: {}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload: {{\n{1}: {}\n{}: {}\n}}",
        jwt(&operator, &operator, json!({"type": "operator"})),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account"})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "limits": limits})),
    );
    let nats = Nats::with_config(1, &config);
    let folder = Folder::default();
    let token = jwt(&account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1}));
    let file = folder.write(
        "user.creds",
        format!(
            "-----BEGIN NATS USER JWT-----\r\n{token}\r\n------END NATS USER JWT------\r\n\r\n\
         -----BEGIN USER NKEY SEED-----\r\n{}\r\n------END USER NKEY SEED------\r\n",
            user.seed().unwrap()
        ),
    );
    init(&folder, &format!("url = '{}'\ncredentials_file = {file:?}", nats.url())).unwrap();
    let mistaken = init(&folder, &format!("url = '{}'\ncredentials = {file:?}", nats.url()));
    assert!(mistaken.unwrap_err().contains("use `credentials_file`"));
}

#[test]
fn mutual_tls_works_with_the_handshake_first_or_not() {
    let folder = Folder::default();
    let mut parameters = rcgen::CertificateParams::default();
    parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    let authority = rcgen::CertifiedIssuer::self_signed(parameters, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let ca = folder.write("ca.pem", authority.pem());
    let cert = folder.write("cert.pem", leaf.pem());
    let files = format!(
        "ca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {:?}",
        folder.write("key.pem", key.serialize_pem())
    );
    for first in [false, true] {
        let nats = Nats::with_config(1, &format!("tls {{\n{files}\nverify: true\nhandshake_first: {first}\n}}"));
        let with = |tls: &str| init(&folder, &format!("url = '{}'\n[nats.tls]\nfirst = {first}\n{tls}", nats.url()));
        with(&files).unwrap();
        assert!(with(&format!("ca_file = {ca:?}")).is_err());
    }
}

/// No server of that age is at hand, so its greeting is played.
#[test]
fn a_server_that_would_ignore_the_fence_is_refused() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("url = 'nats://{}'", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut connection, _) = listener.accept().unwrap();
        write!(connection, "INFO {}\r\nPONG\r\n", json!({"version": "2.10.27", "headers": true, "max_payload": 1024}))
            .unwrap();
        std::io::copy(&mut connection, &mut std::io::sink())
    });
    assert!(init(&Folder::default(), &url).unwrap_err().contains("NATS 2.10.27 is too old"));
}

#[test]
fn an_absent_server_is_named_without_its_password() {
    let port = free_port();
    let printed = init(&Folder::default(), &format!("url = 'nats://app:s3cret@127.0.0.1:{port}'")).unwrap_err();
    assert!(printed.contains(&format!("cannot reach NATS at 127.0.0.1:{port}")), "{printed}");
}

#[tokio::test]
async fn init_tries_again_after_a_lost_request_only_while_it_is_told_to_wait() {
    for wait in [&[][..], &["--wait", "1m"]] {
        let rig = wakeline_lab::Rig::new(1).await;
        rig.configure("[[functions.node-labeller.rules]]\nname = 'a'\nlabels = { a = 'b' }");
        let relay = wakeline_lab::Relay::to(rig.nats.port());
        relay.stall_at("CONSUMER.CREATE.WAKELINE.lab_node-labeller");
        let mut command = rig.command("wakeline");
        command.env("WAKELINE_NATS__URL", format!("nats://127.0.0.1:{}", relay.port));
        let mut init = rig.spawn(command.arg("init").args(wait));
        init.says("NATS is not available").await;
        relay.stall(false);
        assert_eq!(init.exit().await.success(), !wait.is_empty(), "{}", init.output());
        assert_eq!(init.output().contains("consumer lab_node-labeller"), !wait.is_empty());
    }
}
