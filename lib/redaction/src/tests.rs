//! In the cases, `§` stands for the secret.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::*;

const SECRETS: [&str; 4] = ["hunter2x9", "Zk3vQ8pLw2Rt7YbN", "c0ffee00d15ea5e0c0ffee00d15ea5e0", "s3cr3t-Value_91"];
/// A name or a place must be sure for these to go.
const WORDS: [&str; 3] = ["letmein", "amber-river-stone", "p@ss!w0rd%1"];

const SURE: &[&str] = &[
    "jdbc:postgresql://db/a?user=u&password=§",
    "jdbc:postgresql://db/a?password=§&ssl=true",
    "jdbc:sqlserver://db:1433;user=a@b;password=§;encrypt=true",
    "jdbc:oracle:thin:scott/§@//db:1521/x",
    "Server=db;User Id=sa;Pwd=§;Timeout=30",
    "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=§;EndpointSuffix=core.windows.net",
    "host=db user=u password=§ sslmode=require",
    "cache:6380,password=§,ssl=True",
    "-Xmx1g -Djavax.net.ssl.keyStorePassword=§ -Dx=y",
    "PlainLoginModule required username=\"u\" password=\"§\";",
    "Authorization=Bearer §",
    "x-team=a,Authorization=Basic §,x-b=c",
    "u:§@tcp(db:3306)/a",
    "dsn=:§@tcp(db:3306)/a",
    "u:§@db:5432/a",
    "postgres://app:§@db/x",
    "redis://:§@cache:6379/0",
    "amqp://a:§@one:5672,amqp://a:§@two:5672",
    "run --password=§ --verbose",
    "run --password § --verbose",
    "run --api-key '§' \\\n  --verbose",
    "run --client-secret \\\n  §",
    "mysql -h db -uroot -p§ shop",
    "mysqladmin ping -p'§'",
    "sshpass -p § ssh host",
    "redis-cli -h cache -a § ping",
    "docker login -u me -p § registry",
    "echo § | docker login --password-stdin",
    "echo 'root:§' | chpasswd",
    "curl -sSu me:§ https://example.com",
    "curl --user 'me:§' https://example.com",
    "curl -H \"Authorization: Bearer §\" https://example.com",
    "curl -H 'X-Api-Key: §' https://example.com",
    "curl -d '{\"password\":\"§\"}' https://example.com",
    "rabbitmqctl add_user me §",
    "htpasswd -bc /etc/users me §",
    "keytool -list -storepass § -keystore a.jks",
    "openssl pkcs12 -passin pass:§ -in a.p12",
    "export DB_PASSWORD=§\nrun",
    "PGPASSWORD=§ psql -h db",
    "run ${DB_PASSWORD:-§}",
    "CREATE USER a IDENTIFIED BY '§';",
    "ALTER ROLE a WITH PASSWORD '§';",
    "db:\n  user: u\n  password: §\n  port: 5432\n",
    "db:\r\n  password: \"§\" # the admin's\r\n  port: 5432\r\n",
    "\u{feff}password: §\nport: 1",
    "# password: §\nport: 1",
    "password: |\n  §\nport: 1",
    "password:\n  value: §\nport: 1",
    "api_keys:\n- §\n- '§'\nport: 1",
    "api_keys = [\"§\", \"§\"]\nport = 1",
    "env:\n- name: DB_PASSWORD\n  value: §\n- name: MODE\n  value: fast",
    "args:\n  - --password\n  - §\n  - --verbose",
    "kind: Secret\ndata:\n  a: §\n---\nkind: ConfigMap\ndata:\n  a: b",
    "[\"run\", \"--password\", \"§\"]",
    "[db]\npassword = §\nport = 1",
    "spring.datasource.password=§\nserver.port=80",
    "//registry.npmjs.org/:_authToken=§",
    "requirepass §\nmasterauth §\nport 6379",
    "ARGS+=(\"--requirepass\" \"§\")",
    "proxy_set_header Authorization \"Bearer §\";",
    "define('DB_PASSWORD', '§');",
    "$config['password'] = '§';",
    "'secret' => '§',",
    "<db><password>§</password></db>",
    "<password><![CDATA[§]]></password>",
    "<Resource username=\"u\" password=\"§\"/>",
    "<add key=\"ApiKey\" value=\"§\"/>",
    "<entry key=\"db.password\">§</entry>",
    "<name>fs.s3a.secret.key</name>\n<value>§</value>",
    "[{\"host\": \"%%host%%\", \"password\": \"§\"}]",
    "{\"env\":[{\"name\":\"TOKEN\",\"value\":\"§\"}]}",
    "{\"password\":{\"value\":\"§\"}}",
    "{\"protectedSettings\":{\"a\":\"§\"},\"b\":\"c\"}",
    r#"{"config":"{\"password\":\"§\",\"port\":1}"}"#,
    r#"{"a":"{\"b\":\"{\\\"token\\\":\\\"§\\\"}\"}"}"#,
    r#"{"file":"user: u\npassword: §\nport: 1"}"#,
    r#"{"url":"https://db/?a=b\u0026password=§\u0026c=d"}"#,
    "{user: u, password: §}",
    "setup /password:§ /quiet",
    "mc alias set a http://minio:9000 me §",
    "user default on >§ ~* +@all",
    "db:5432:shop:u:§",
    "  stats auth admin:§",
    "<wsse:Password Type=\"text\">§</wsse:Password>",
    "{&quot;password&quot;:&quot;§&quot;}",
    "[{\"value\":\"§\",\"name\":\"PASSWORD\"},{\"value\":\"a\",\"name\":\"MODE\"}]",
    "- value: §\n  name: PASSWORD\n- value: a\n- name: TOKEN",
    "sentinel monitor main cache 6379 2\nsentinel auth-pass main §\nport 26379",
    "a.PlainLoginModule required\n  user_admin=\"§\"\n  user_shop=\"§\";",
    "x-honeycomb-team=§,x-b=c",
    "vault login § && run",
    "kubectl create secret generic a --from-literal=db=§ --from-literal='b=§'",
    "echo -n § > /etc/db/password",
    "lftp -u me,§ host",
    "smbclient -U me%§ //host/share",
    "export DB_PASSWORT=§\nrun",
    "password = \"\"\"\n§\n\"\"\"\nport = 1",
    "password = '''\r\n§'''\r\nport = 1",
    "{\"password\" :\n \"§\",\n\"port\": 1}",
    "{\"password\"\n  : \"§\"}",
    "'secret' =>\n  '§',",
    "password: \"\n  §\"\nport: 1",
    "db.password=\\\n  §\nport=1",
    "password = <<EOT\n§\nEOT\nport = 1",
    "  api_key = <<-'END'\n    §\n  END\nport = 1",
    r#"{"pass\u0077ord":"§"}"#,
    "define( 'DB_PASSWORD', '§' );",
    "put(\"password\",\n  \"§\")",
    "'password'\n  => '§',",
    "CREATE USER a IDENTIFIED BY\n  '§';",
    "Authorization: Bearer\n  §\nport: 1",
    "passwords:\n  \"§\"\n  \"§\"",
    "password: §\n  {{- end }}",
    "run --password=§\\\n  --host=db",
    r"<password>§<\/password>",
    r#"{"a":"it\"s","password":" §"}"#,
    r#"{"a":"\u003cpassword\u003e§\u003c/password\u003e"}"#,
    r#"{"a":"run \u002d\u002dpassword \u0027§\u0027"}"#,
    "https://example.com/?next=postgres%3A%2F%2Fu%3A§%40db",
];

const LIKELY: &[&str] = &[
    r#"{"a":"{\u0022password\u0022:\u0022§\u0022,\u0022port\u0022:1}"}"#,
    "{&#34;password&#34;:&#34;§&#34;}",
    r"{\x22password\x22:\x22§\x22}",
    "?q=%7B%22password%22%3A%22§%22%7D",
    "auth: §\n  // a note",
    "secrets:\n  stripe: §\nport: 1",
    "community: §\nversion: 2",
    "https://§@git.example.com/r",
    "https://example.com/a?sv=1&sig=§&se=2",
    "https://hooks.slack.com/services/§",
    "https://discord.com/api/webhooks/§",
    "sent Bearer § to it",
    "the password is §",
    "routing_key: §",
    "webhook_url: https://chat.example.com/a/§",
    "client -u me -p § run",
    "machine example.com login u password §",
    "login failed with password: § for u",
    "aws configure set aws_secret_access_key §",
    "{\"auths\":{\"r\":{\"auth\":\"§\"}}}",
];

const PLAIN: &[&str] = &[
    "MAX_CONNECTIONS=200",
    "key-1: 00000000000000000000000000000001",
    "PASSWORD_FILE=/run/x",
    "password: /run/secrets/db",
    "token_ttl: 24h\nmax_tokens: 4096\npassword_min_length: 12",
    "secretName: db\nexistingSecret: db-7h8f9g2k4m\nimagePullSecrets:\n- registry",
    "--tls-secret=shop/web-tls --token-file /var/run/token --password-stdin",
    "--password=$(DB_PASSWORD) --token ${TOKEN} --api-key \"$API_KEY\"",
    "password: {{ .Values.password | quote }}",
    "password: \"{{ .Data.password }}\"\ntoken: <your-token>\nsecret: $__env{SECRET}",
    "PASSWORD=$(cat /run/secrets/db)\nTOKEN=\"${TOKEN:-}\"\n: ${PASSWORD:?is required}",
    "export PASSWORD=\"$(< \"${PASSWORD_FILE}\")\"",
    "password = os.getenv(\"PASSWORD\")",
    "postgres://app:$(PASSWORD)@db/x",
    "ssh://git@example.com/r https://example.com:8443/a@b https://registry.example.com/@scope/a",
    "nginx:1.27@sha256:0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d4e5f60718293a4b5c6d7e8f9",
    "6f1c2d3e-4a5b-4c6d-8e7f-9a0b1c2d3e4f",
    "serviceAccount:app@project.iam.gserviceaccount.com",
    "arn:aws:secretsmanager:eu-west-1:1:secret:db-AbCdEf",
    "auth: true\nauthorization: RBAC\ntoken: null\npassword: \"\"",
    "proxy_pass http://backend;",
    "Get \"http://10.0.0.1/healthz?key=ready\": connection refused",
    "revision:main@sha1:3f2a9c1d4e5b6a7c8d9e0f1a2b3c4d5e6f7a8b9c",
    "mysql -h db -p shop; mkdir -p /data; ssh -p2222 host",
    "echo \"Password: \"; read -r answer",
    "echo \"Your\nPassword: \"\nread -r answer; echo \"done\"",
    "password:\n\"port\": 1",
    "PASSWORD=\nrun",
    "password: {{ .Values.password }}\n  {{- end }}",
    "run --password=$PASSWORD\\\n  --host=db",
    "PASSWORD= \\\n  exec app --serve",
    "docker run -e PASSWORD=\\\n  -e A=1 image",
    "export DB_PASSWORD=\n\"$@\"",
    "x = isSecret\n  ? \"secret\"\n  : \"configmap\";",
    "failed to get token: context deadline exceeded",
    "MountVolume.SetUp failed for volume \"kube-api-access-x7k2p\" : secret \"db\" not found",
    "couldn't find key password in Secret shop/db",
    "-----BEGIN CERTIFICATE-----\nMIIBszCCAVmgAwIBAgIUQ8pLw2Rt7YbNZk3vQ8pLw2Rt7YbN\n-----END CERTIFICATE-----",
    "sk-frontend-7d9f8c6b5d-x7k2p-and-more-words",
];

fn redacted(mut object: Value) -> (Value, Vec<String>) {
    let pointers = Rules::default().apply_to_value(&mut object);
    let mut again = object.clone();
    assert_eq!(Rules::default().apply_to_value(&mut again), [""; 0], "{object}");
    (object, pointers)
}

fn variable(name: &str, value: &str) -> Value {
    redacted(json!({"spec": {"env": [{"name": name, "value": value}]}})).0["spec"]["env"][0]["value"].take()
}

#[test]
fn the_secret_goes_and_the_rest_of_the_text_stays() {
    let sure = SURE.iter().flat_map(|case| SECRETS.iter().chain(&WORDS).map(move |secret| (case, secret)));
    let likely = LIKELY.iter().flat_map(|case| SECRETS.iter().map(move |secret| (case, secret)));
    let results = sure.chain(likely).map(|(case, secret)| (case, redact_text(&case.replace('§', secret)).into_owned()));
    let wrong: Vec<_> = results.filter(|(case, result)| *result != case.replace('§', MARKER)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn plain_texts_stay() {
    let wrong: Vec<_> = PLAIN.iter().filter(|text| redact_text(text) != **text).map(|text| redact_text(text)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    let long_line = json!(vec![json!({"user": "u", "password": " "}); 50]).to_string();
    assert_eq!(redact_text(&long_line), long_line);
}

#[test]
fn a_password_goes_whole_whatever_is_in_it() {
    for (case, secret) in [
        ("password: §\nport: 1", "two words, and;more"),
        ("Server=db;Password=§;Timeout=30", "two words&more"),
        ("{\"password\":\"§\"}", r#"a\"b\\"#),
        ("password: '§'", "it''s"),
        ("https://u:§@example.com/a", "a/b#c@d?e"),
        ("run --password=§ -v", "a&b;c,d)e"),
        ("db.password=§\nport=1", "first\\\n    second"),
        ("db:\n  password: §\n  port: 1", "a long phrase\n    that was folded"),
        ("db.password=§\r\nport=1", "first\\\r\n    second"),
        ("password:\n  §\nport: 1", "Zk3vQ8pLw2Rt7YbNZk3vQ8=="),
        ("password: §\nport: 1", "<<hunter2x9"),
        (r#"{"url":"postgres://u:§@db/x"}"#, r"ab\u0022hunter2x9"),
        ("{'password':'§'}", r"ab\u0027hunter2x9"),
        ("password: §", "123456"),
        ("password: §", "$ecr3t9x"),
    ] {
        assert_eq!(redact_text(&case.replace('§', secret)), case.replace('§', MARKER));
    }
}

#[test]
fn a_token_or_a_key_goes_by_its_form() {
    let body = "Zk3vQ8pLw2Rt7YbN".repeat(3);
    let key = format!("-----BEGIN RSA {0} KEY-----\n{body}\n-----END RSA {0} KEY-----", "PRIVATE");
    let tokens = ["ghp_", "glpat-", "xoxb-", "sk-ant-", "AIza", "hvs.", "eyJhbGc.eyJzdWI.", "$2y$10$"];
    let encoded = [key.as_bytes(), b"user: u\npassword: letmein", b"\x30\x82\x04\xbd\x02\x01\x00 a private key"];
    let secrets = tokens.map(|prefix| format!("{prefix}{body}")).into_iter().chain([key.clone()]);
    for secret in secrets.chain(encoded.map(|bytes| BASE64_STANDARD.encode(bytes))) {
        assert_eq!(redact_text(&format!("it is {secret} now")), "it is [redacted] now");
        assert_eq!(variable("HARMLESS", &secret), "");
    }
    assert_eq!(variable("HARMLESS", &body), "");
    assert_eq!(variable("CLUSTER_ID", &body), body);
    let certificate = BASE64_STANDARD.encode(PLAIN.iter().find(|text| text.contains("CERTIFICATE")).unwrap());
    assert_eq!(variable("BUNDLE", &certificate), certificate);
}

#[test]
fn a_variable_goes_by_its_name_unless_its_value_is_plain() {
    let names = "AUTHORIZATION API_KEYS GITHUB_PAT DB_PASSWORD apiKey GH_TOKEN PGPASS aws.access.key.id MYSQL_PWD \
        SECRET_KEY_BASE JWT_SECRET clientSecret REDIS_AUTH PASSWORD_ADMIN STRIPE_KEY DB_PASSWORD_2 X-Auth-Token Cookie_PW";
    for (name, secret) in
        names.split(' ').flat_map(|name| SECRETS.iter().chain(&WORDS).map(move |secret| (name, secret)))
    {
        assert_eq!(variable(name, secret), "", "{name}={secret}");
    }
    let plain = "MAX_CONNECTIONS=200 PASSWORD_FILE=/run/x TOKEN_TTL=1h MAX_TOKENS=4096 SECRET_NAME=db TLS_SECRET=web-tls \
        ALLOW_EMPTY_PASSWORD=yes DB_PASSWORD=$(OTHER) PRIVATE_IP=10.0.0.1 AUTH_URL=https://example.com/a AUTH=ldap \
        GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json TOPOLOGY_KEY=kubernetes.io/hostname KEYCLOAK_REALM=shop \
        CONNECTION_TIMEOUT=30s KEYBOARD_AUTHOR=ann BYPASS=cache PASSWORD_ENCRYPTION=scram-sha-256";
    for (name, value) in plain.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(variable(name, value), value, "{name}");
    }
}

#[test]
fn a_value_goes_by_where_it_stands() {
    let header = json!({"name": "Authorization", "value": "Bearer §"});
    for model in [
        json!({"args": ["--password=§", "--token", "¤", "--port", "80"]}),
        json!({"command": ["/usr/bin/mysql", "-p§"], "args": ["-p§", "shop"]}),
        json!({"command": ["app", "--password"], "args": ["¤", "--no-password", "-v"]}),
        json!({"command": ["rabbitmqctl", "add_user", "me", "¤"]}),
        json!({"image": "bitnami/redis:7", "command": ["redis-cli", "-a", "¤", "ping"]}),
        json!({"lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", "curl -u a:§ http://b"]}}}}),
        json!({"readinessProbe": {"httpGet": {"httpHeaders": [header]}}}),
        json!({"env": {"API_TOKEN": {"value": "¤"}, "PASSWORD": "¤", "MODE": "fast"}, "environment": ["PASSWORD=§"]}),
        json!({"spec": {"elasticSearch": {"host": "es", "username": "u", "password": "¤"}}}),
        json!({"vmExtensions": [{"name": "a", "protectedSettings": {"commandToExecute": "¤", "b": ["¤"]}}]}),
        json!({"manifests": [{"kind": "Secret", "metadata": {"name": "a"}, "data": {"a": "¤"}}]}),
        json!({"passwords": {"ann": "¤"}, "apiKeys": ["¤"]}),
        json!({"metadata": {"labels": {"password": "¤"}, "annotations": {"example.com/api-token": "¤"}}}),
        json!({"status": {"conditions": [{"message": "cannot reach postgres://u:§@db/a"}]}}),
        json!({"data": {"db.password": "¤", "app.yaml": "password: §\nport: 1"}}),
    ] {
        let filled = |inner, whole| model.to_string().replace('§', inner).replace('¤', whole).parse::<Value>().unwrap();
        assert_eq!(redacted(filled("letmein", "letmein")).0, filled(MARKER, ""));
    }
    assert_eq!(redacted(json!({"password": 123456})), (json!({"password": null}), vec!["/password".to_owned()]));
}

#[test]
fn what_identifies_or_refers_stays() {
    let pair = json!({"key": "password", "value": "hunter2x9"});
    let object = json!({
        "metadata": {"name": "hunter2x9", "annotations": {"wakeline.io/token": "hunter2x9", "a.io/auth-secret": "basic-auth"},
            "labels": {"app": "hunter2x9", "a.io/token": "shop"}, "ownerReferences": [{"name": "hunter2x9"}]},
        "spec": {"selector": {"password": "hunter2x9"}, "tolerations": [pair], "taints": [pair],
            "secretKeyRef": {"name": "db", "key": "password"}, "secret": {"secretName": "db"}, "credentialsSecret": "db",
            "data": [{"secretKey": "url", "remoteRef": {"key": "a/b"}}], "passwordKey": "admin",
            "automountServiceAccountToken": true, "openAPIV3Schema": {"password": {"default": "hunter2x9"}}}});
    assert_eq!(redacted(object).1, [""; 0]);
}

#[test]
fn paths_blank_values_and_keep_keys_and_identity() {
    let paths = ["metadata", "spec.users.pin"].map(|path| path.split('.').map(str::to_owned).collect());
    let rules = Rules { paths: paths.into(), ..Rules::default() };
    let mut object =
        json!({"metadata": {"name": "a", "labels": {"x/y": "z"}}, "spec": {"users": [{"pin": 1, "id": 2}]}});
    assert_eq!(rules.apply_to_value(&mut object), ["/metadata/labels/x~1y", "/spec/users/0/pin"]);
    let expected =
        json!({"metadata": {"name": "a", "labels": {"x/y": ""}}, "spec": {"users": [{"pin": null, "id": 2}]}});
    assert_eq!(object, expected);
    assert!(rules.apply_to_value(&mut object).is_empty());
}

#[test]
fn copies_and_digests_go_too() {
    let secret = "a\"b<c\\d9";
    let escaped = json!({"x": secret}).to_string().replace('<', "\\u003c");
    let annotations = json!({"kapp.k14s.io/original": "{}", "a.io/data-hash": "ab12", "note": format!("is {secret}"),
        "once": escaped, "twice": json!([escaped]).to_string(), "team": "shop", "wakeline.io/keep": "true"});
    let data = json!({"a": BASE64_STANDARD.encode(secret), "b": "dHJ1ZQ=="});
    let (object, _) = redacted(json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": data}));
    let expected = json!({"kapp.k14s.io/original": "", "a.io/data-hash": "", "note": "is [redacted]",
        "once": r#"{"x":"[redacted]"}"#, "twice": r#"["{\"x\":\"[redacted]\"}"]"#, "team": "shop", "wakeline.io/keep": "true"});
    assert_eq!(object["metadata"]["annotations"], expected);

    let template = json!({"metadata": {"annotations": {"checksum/secret": "ab12", "checksum/config": "cd34"}}});
    let env = json!({"PASSWORD": "postgres", "USER": "postgres", "TOKEN": "hunter2x9", "OTHER": "x hunter2x9"});
    let (_, pointers) = redacted(json!({"env": env, "template": template}));
    assert_eq!(
        pointers,
        ["/env/OTHER", "/env/PASSWORD", "/env/TOKEN", "/template/metadata/annotations/checksum~1secret"]
    );
}

#[test]
fn a_digest_changes_with_the_secret_and_not_with_its_position() {
    let digests = |env: Value| {
        let json = json!({"env": env}).to_string();
        let redactions = Rules::default().apply(&mut Tree::parse(&json).unwrap());
        redactions.iter().map(|redaction| redaction.digest).collect::<Vec<_>>()
    };
    let token = |value: &str| json!({"name": "TOKEN", "value": value});
    assert_eq!(digests(json!([token("one1")])), digests(json!([{"name": "MODE"}, token("one1")])));
    assert_ne!(digests(json!([token("one1")])), digests(json!([token("two2")])));
}

#[test]
fn any_text_is_redacted_once_and_for_all() {
    let mut random = fastrand::Rng::with_seed(11);
    let cases: Vec<Vec<char>> =
        SURE.iter().chain(LIKELY).chain(PLAIN).map(|case| case.replace('§', "hünter2x9").chars().collect()).collect();
    for _ in 0..3000 {
        let mut text = String::new();
        for _ in 0..random.usize(1..5) {
            let case = &cases[random.usize(..cases.len())];
            let start = if random.bool() { 0 } else { random.usize(..case.len()) };
            text.extend(&case[start..random.usize(start..=case.len())]);
            text.extend(random.choice(['é', '\n', ' ', '"', '\\', '\'', '☃', '=', '[']).filter(|_| random.bool()));
        }
        redacted(json!({"args": ["mysql", text], "data": {"a": text}}));
    }
}

/// With a rule that is quadratic, this would run for many minutes.
#[test]
fn repetition_costs_no_more_than_its_length() {
    let pieces =
        ["key=", "token: ", "a://", "a:", "\\", "password:\n ", "pw=\"", "pw=${", "-pw ", "A+", "key ", "<pw>"];
    for piece in pieces.into_iter().chain(["pw=[", "echo ", "kind Secret ", "curl -u ", "--BEGIN ", "htpasswd -a "]) {
        let text = piece.repeat(100_000 / piece.len());
        assert!(redact_text(&text).len() <= 4 * text.len());
    }
    let wide = json!({"spec": {"k".repeat(100_000): {"passwords": vec!["a"; 10_000]}}});
    assert_eq!(redacted(wide).1, ["/spec"]);
}

#[test]
fn lists_of_users_and_headers_lose_only_their_credentials() {
    let object = |secret: &str, whole: &str| {
        let env = json!([
            {"name": "OTEL_EXPORTER_OTLP_HEADERS", "value": format!("x-team={secret},x-dataset=shop")},
            {"name": "SFTP_USERS", "value": format!("ann:{secret}:1001 bob:{secret}")},
            {"name": "ADMIN_USERS", "value": "system:admin,ann"},
            {"name": "SNMP_COMMUNITY", "value": whole},
        ]);
        json!({"data": {"userlist.txt": format!("\"app\" \"{secret}\"\n")},
            "spec": {"env": env, "auth": {"user": "a", "key": whole}, "credentials": {"name": "db", "key": "tls.key"}}})
    };
    assert_eq!(redacted(object("Wint3r143qx", "Summ3r77zq")).0, object(MARKER, ""));
    let (command, _) = redacted(json!({"command": ["sqlplus", "sys/Wint3r143qx@db", "@/sql/run.sql"]}));
    assert_eq!(command["command"], json!(["sqlplus", "sys/[redacted]", "@/sql/run.sql"]));
}

#[test]
fn a_variable_goes_if_its_container_uses_it_as_a_credential() {
    for (field, usage) in [
        ("args", json!(["--user=$(U)", "--password=$(P)"])),
        ("args", json!(["--user", "$(U)", "--password", "$(P)"])),
        ("command", json!(["sh", "-c", "mysql -u$U -p\"${P}\" shop"])),
        ("command", json!(["sh", "-c", "psql postgres://$U:$P@db/shop"])),
    ] {
        let object = |password: &str| {
            let env = |value: &str| json!([{"name": "U", "value": "shop-app"}, {"name": "P", "value": value}]);
            json!({"containers": [{field: usage, "env": env(password)}, {"args": ["-p", "$(P)"], "env": env("8080")}]})
        };
        assert_eq!(redacted(object("letmein")).0, object(""), "{usage}");
    }
    let env = json!([{"name": "P", "value": "letmein"}, {"name": "DB_PASSWORD", "value": "$(P)"}]);
    assert_eq!(redacted(json!({"env": env})).1, ["/env/0/value"]);
}

#[test]
fn a_credential_in_a_key_goes_with_its_value() {
    let token = |n: u8| format!("ghp_{n}{}", "Zk3vQ8pLw2Rt7YbN".repeat(2));
    let teams = json!({token(1): "shop", token(2): {"team": "bank"}, "https://u:letmein@a.example.com": true});
    let plain = json!({"k8s.v1.cni.cncf.io/networks": "a", "ann@example.com": "b", "password-v2.json": "{}"});
    let (object, pointers) = redacted(json!({"teams": teams, "plain": plain}));
    let teams = json!({"[redacted] 0": "", "[redacted] 1": null, "https://u:[redacted]@a.example.com 2": null});
    assert_eq!(object, json!({"teams": teams, "plain": plain}));
    assert_eq!(pointers.len(), 3);
}

#[test]
fn a_key_that_only_resembles_a_worker_pools_is_redacted() {
    let object =
        json!({"data": {"wakeline-pools.yaml": "password: hunter2x9", "wakeline-pool": "password: hunter2x9"}});
    assert_eq!(redacted(object).1.len(), 2);
}
