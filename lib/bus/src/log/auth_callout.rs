//! NATS's auth callout: the server asks a program whether to admit a client that its configuration does not know.

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::StreamExt;
use jiff::Timestamp;
use nkeys::{KeyPair, KeyPairType};
use serde::Deserialize;
use serde_json::{Value, json};
use wakeline_settings::Secret;

use super::Log;

const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
const AT_ONCE: usize = 32;

/// The key that the server's `auth_callout.issuer` names. Whoever holds it can admit anyone to any account.
pub struct Issuer(KeyPair);

/// What a client has sent.
#[derive(Deserialize)]
pub struct Login {
    #[serde(default)]
    pub user: String,
    pub pass: Option<Secret>,
}

pub struct Grant {
    /// For the server's log.
    pub name: String,
    pub account: String,
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}

#[derive(Deserialize)]
struct Request {
    server_id: Server,
    /// The server makes one up for each login, so that an answer cannot be used twice.
    user_nkey: String,
    connect_opts: Login,
}

#[derive(Deserialize)]
struct Server {
    id: String,
}

impl Issuer {
    /// A new seed, and its public key.
    pub fn generate() -> anyhow::Result<[String; 2]> {
        let pair = KeyPair::new_account();
        Ok([pair.seed()?, pair.public_key()])
    }

    pub fn from_seed(seed: &str) -> anyhow::Result<Self> {
        let pair = KeyPair::from_seed(seed.trim()).ok().filter(|pair| pair.key_pair_type() == KeyPairType::Account);
        pair.map(Self).context("the issuer is not the seed of an account's NKey, which begins with `SA`")
    }

    fn sign(&self, subject: &str, audience: &str, name: &str, nats: Value) -> anyhow::Result<String> {
        let issued = Timestamp::now().as_second();
        let claims = json!({"iss": self.0.public_key(), "iat": issued, "sub": subject, "aud": audience, "name": name, "nats": nats});
        let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.0.sign(signed.as_bytes())?)))
    }

    async fn answer(
        &self,
        request: &[u8],
        decide: impl AsyncFn(Login) -> anyhow::Result<Grant>,
    ) -> anyhow::Result<String> {
        let Request { server_id, user_nkey, connect_opts } = read(request).context("NATS sent no login request")?;
        let mut answer = json!({"type": "authorization_response", "version": 2});
        match decide(connect_opts).await {
            Ok(Grant { name, account, publish, subscribe }) => {
                let user = json!({"type": "user", "version": 2, "pub": {"allow": publish}, "sub": {"allow": subscribe},
                    "subs": -1, "data": -1, "payload": -1});
                answer["jwt"] = self.sign(&user_nkey, &account, &name, user)?.into();
            }
            Err(error) => {
                tracing::warn!("refused a login to NATS: {error:#}");
                answer["error"] = format!("{error:#}").into();
            }
        }
        self.sign(&user_nkey, &server_id.id, "", answer)
    }
}

/// Its signature needs no check, since only the server can publish on the subject.
fn read(request: &[u8]) -> Option<Request> {
    #[derive(Deserialize)]
    struct Claims {
        nats: Request,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(request.split(|byte| *byte == b'.').nth(1)?).ok()?;
    serde_json::from_slice(&claims).ok().map(|Claims { nats }| nats)
}

impl Log {
    /// Admits the clients that `decide` grants, until the connection is closed for good. Replicas share the requests.
    pub async fn answer_logins(
        &self,
        issuer: &Issuer,
        decide: impl AsyncFn(Login) -> anyhow::Result<Grant>,
    ) -> anyhow::Result<()> {
        let requests = self.client.queue_subscribe(SUBJECT, "wakeline".to_owned()).await?;
        let answer = async |request: async_nats::Message| {
            let answer = issuer.answer(&request.payload, &decide).await?;
            anyhow::Ok(self.client.publish(request.reply.context("NATS wants no answer")?, answer.into()).await?)
        };
        let answers = requests.map(answer).buffer_unordered(AT_ONCE);
        answers.for_each(async |answered| drop(answered.inspect_err(|error| tracing::warn!("{error:#}")))).await;
        Err(anyhow!("the connection to NATS is closed"))
    }
}
