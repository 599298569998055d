//! `wakeline authorize-agents`, which the chart runs. NATS's configuration cannot have a user for each Node.

use anyhow::{Context, bail, ensure};
use serde_json::json;
use wakeline_bus::log::{Grant, Issuer, Log, Login, OnRejection};
use wakeline_kubernetes::Cluster;
use wakeline_schemas::{PLUGIN_AGENT, escaping::printable, token};
use wakeline_service::Program;

const PROGRAM: &str = "wakeline-agent-authorizer";
/// The API server itself takes no token for this audience.
const AUDIENCE: &str = "wakeline-nats";

/// Let each plugin agent log in to NATS for its own Node alone, as the Helm chart does
#[derive(clap::Args)]
pub struct Arguments {
    /// The seed of the key that NATS's `auth_callout.issuer` names
    #[arg(long, env = "AGENT_ISSUER", hide_env_values = true, value_name = "SEED")]
    issuer: String,
    /// The agents' user in Kubernetes, such as system:serviceaccount:wakeline:wakeline-plugin-agent
    #[arg(long, value_name = "USER")]
    agent: String,
    /// Their account in NATS
    #[arg(long, value_name = "NAME")]
    account: String,
    /// The subjects on which an agent may publish. NODE stands for its Node
    #[arg(value_name = "SUBJECT", required = true)]
    subjects: Vec<String>,
}

pub async fn run(program: &Program, arguments: &Arguments) -> anyhow::Result<()> {
    let issuer = Issuer::from_seed(&arguments.issuer)?;
    program.start_telemetry(PROGRAM).await?;
    let cluster = Cluster::connect(&program.settings.kubernetes, PROGRAM).await?;
    let log = Log::connect_with_retry(&program.settings, PROGRAM, OnRejection::Fail).await?;
    log.report_readiness(program);
    program.readiness.part(PROGRAM).set(true);
    tracing::info!("answering the plugin agents' logins");
    log.answer_logins(&issuer, async |login| arguments.grant(&cluster, login).await).await
}

impl Arguments {
    /// An agent's password is a token of its Pod, and the API server says on which Node that runs.
    async fn grant(&self, cluster: &Cluster, login: Login) -> anyhow::Result<Grant> {
        // NATS also asks about each other user whose password is wrong.
        let Some(token) = login.pass.filter(|_| login.user == PLUGIN_AGENT) else {
            bail!("the user or the password is wrong");
        };
        let spec = json!({"token": token.expose(), "audiences": [AUDIENCE]});
        let answer = cluster.review("authentication.k8s.io", "TokenReview", spec).await;
        let status = answer.context("the API server cannot check an agent's token")?;
        ensure!(
            status["authenticated"] == true && status["audiences"] == json!([AUDIENCE]),
            "an agent's password is not a valid token for the audience {AUDIENCE}"
        );
        let user = status["user"]["username"].as_str().unwrap_or_default();
        ensure!(user == self.agent, "the token is of {}, and not of {}", printable(user), self.agent);
        let claim = |name: &str| {
            let value = status["user"]["extra"][format!("authentication.kubernetes.io/{name}")][0].as_str();
            value.map(token::escape).context("an agent's token is not bound to a Pod on a Node")
        };
        let [node, pod] = [claim("node-name")?, claim("pod-uid")?];
        let for_node = |subject: &String| {
            subject.split('.').map(|token| if token == "NODE" { &node } else { token }).collect::<Vec<_>>().join(".")
        };
        Ok(Grant {
            // A name that the configuration lacks makes NATS end the connection at a reload, and not wait for us.
            name: format!("{PLUGIN_AGENT}.{node}"),
            account: self.account.clone(),
            publish: self.subjects.iter().map(for_node).collect(),
            subscribe: vec![format!("_INBOX_{PLUGIN_AGENT}.{pod}.>")],
        })
    }
}
