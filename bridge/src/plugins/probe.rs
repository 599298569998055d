//! Asks a socket what it is.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tonic::{client::Grpc, codegen::http::uri::PathAndQuery, transport::Endpoint};

use super::scan::Socket;

const GET_INFO: &str = "/pluginregistration.Registration/GetInfo";
/// Twice what the kubelet allows.
const TIMEOUT: Duration = Duration::from_secs(2);
/// An honest answer is a few short names.
const LARGEST_ANSWER: usize = 8192;

#[derive(Clone, PartialEq, prost::Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub r#type: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub supported_versions: Vec<String>,
}

/// `None` from a device plugin, whose socket can only show that something listens.
pub async fn probe(socket: &Socket) -> Result<Option<PluginInfo>, String> {
    let asking = async {
        let stream = UnixStream::connect(&socket.path).await?;
        if socket.is_device_plugin {
            return Ok(None);
        }
        let mut stream = Some(TokioIo::new(stream));
        let connector =
            tower::service_fn(move |_| std::future::ready(stream.take().ok_or("the connection was closed")));
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(connector).await?;
        let mut client = Grpc::new(channel).max_decoding_message_size(LARGEST_ANSWER);
        client.ready().await?;
        let codec = tonic_prost::ProstCodec::<(), PluginInfo>::default();
        let answer = client.unary(tonic::Request::new(()), PathAndQuery::from_static(GET_INFO), codec).await;
        anyhow::Ok(Some(answer.map_err(|status| anyhow::anyhow!("GetInfo failed: {}", status.code()))?.into_inner()))
    };
    match tokio::time::timeout(TIMEOUT, asking).await {
        Ok(answer) => answer.map_err(|error| error.root_cause().to_string()),
        Err(_) => Err(format!("no answer in {} seconds", TIMEOUT.as_secs())),
    }
}
