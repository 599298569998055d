//! SeaweedFS as an S3 server, behind a proxy that counts requests and injects faults.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::Response,
};
use bytes::Bytes;
use http::Method;
use http_body_util::BodyExt;
use serde_json::json;

use crate::{Folder, Process, eventually, free_port, installed};

const BUCKET: &str = "audit";
const KEY_ID: &str = "lab";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum S3Fault {
    #[default]
    None,
    /// Refuses deletions and unconditional writes, as a bucket policy can.
    WriteOnce,
    /// Refuses all writes.
    Full,
    /// Stores each write, and then answers half of them with an error.
    LostAnswers,
    /// Answers every write that it has stored with an error.
    AllAnswersLost,
    /// Holds each request for as long as this fault lasts.
    Stalled,
    Down,
    /// Refuses every request, as after a change of the bucket's policy.
    Forbidden,
}

/// What has passed the proxy.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub requests: u64,
    /// Of the answers' bodies.
    pub bytes: u64,
    pub faults: u64,
}

pub struct S3 {
    server: Arc<Upstream>,
    proxy_port: u16,
    _process: Process,
    _folder: Folder,
}

struct Upstream {
    address: String,
    client: reqwest::Client,
    fault: Mutex<S3Fault>,
    traffic: Mutex<Traffic>,
}

impl S3 {
    pub const SECRET: &str = "MARKER-s3-secret";
    pub const URL: &str = "s3://audit/wakeline";

    pub async fn start() -> Self {
        crate::install_tls();
        let folder = Folder::default();
        // The test's own requests are not signed.
        let identities = json!([{"name": "anonymous", "actions": ["Admin"]}, {"name": KEY_ID,
            "credentials": [{"accessKey": KEY_ID, "secretKey": Self::SECRET}], "actions": ["Read", "Write", "List"]}]);
        folder.write("s3.json", json!({"identities": identities}).to_string());
        let port = free_port();
        let mut command = installed("weed");
        command.current_dir(&*folder).args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
            "-master.peers=none",
        ]);
        command.args(["-volume.max=100", "-master.volumeSizeLimitMB=1000", &format!("-s3.port={port}")]);
        command.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        let others = ["master.port", "volume.port", "filer.port"].map(str::to_owned);
        let grpc = ["master", "volume", "filer", "s3"].map(|part| format!("{part}.port.grpc"));
        command.args(others.iter().chain(&grpc).map(|flag| format!("-{flag}={}", free_port())));
        let process = Process::start(&mut command, folder.join("weed.log"));

        let client = reqwest::Client::builder().no_proxy().build().expect("a client");
        let address = format!("http://127.0.0.1:{port}");
        let server = Arc::new(Upstream { address, client, fault: Mutex::default(), traffic: Mutex::default() });
        let proxy_port = free_port();
        let listener = std::net::TcpListener::bind(("127.0.0.1", proxy_port)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        let routes = Router::new().fallback(forward).with_state(server.clone());
        // On a thread of its own, so that it answers while a test blocks.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await })
        });
        let this = Self { server, proxy_port, _process: process, _folder: folder };
        eventually("the bucket is made", async || this.call(Method::PUT, "", Bytes::new()).await).await;
        eventually("it takes writes", async || this.call(Method::PUT, "/probe", vec![0; 4096].into()).await).await;
        this
    }

    /// Gives a program the bucket's address and credentials.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.proxy_port)),
            ("AWS_ACCESS_KEY_ID", KEY_ID.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET.to_owned()),
        ]
    }

    pub fn inject(&self, fault: S3Fault) {
        *self.server.fault.lock().expect("no panic") = fault;
    }

    /// Since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.server.traffic.lock().expect("no panic"))
    }

    /// On a file under [`Self::URL`], past the proxy.
    pub async fn request(&self, method: Method, file: &str, body: impl Into<Bytes>) -> Bytes {
        self.call(method, &format!("/wakeline/{file}"), body.into()).await.expect("the S3 server takes it")
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> reqwest::Result<Bytes> {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()?
            .request(method, format!("{}/{BUCKET}{path}", self.server.address));
        request.body(body).send().await?.error_for_status()?.bytes().await
    }
}

async fn forward(State(server): State<Arc<Upstream>>, request: Request) -> Response {
    let fault = || *server.fault.lock().expect("no panic");
    let traffic = || server.traffic.lock().expect("no panic");
    let failure = |status: u16, code: &str| {
        traffic().faults += 1;
        let body = format!("<Error><Code>{code}</Code></Error>");
        Response::builder().status(status).body(body.into()).expect("a valid status")
    };
    let (head, body) = request.into_parts();
    let Ok(body) = body.collect().await else { return failure(400, "IncompleteBody") };
    traffic().requests += 1;
    while fault() == S3Fault::Stalled {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let is_write = !head.method.is_safe();
    match fault() {
        S3Fault::WriteOnce if is_write && !head.headers.contains_key("if-none-match") => {
            return failure(403, "AccessDenied");
        }
        S3Fault::Full if is_write => return failure(507, "XMinioStorageFull"),
        S3Fault::Forbidden => return failure(403, "AccessDenied"),
        S3Fault::Down => return failure(503, "ServiceUnavailable"),
        _ => {}
    }
    let request = server.client.request(head.method, format!("{}{}", server.address, head.uri));
    let Ok(response) = request.headers(head.headers).body(body.to_bytes()).send().await else {
        return failure(502, "BadGateway");
    };
    let (head, body) = http::Response::from(response).into_parts();
    let Ok(body) = body.collect().await.map(|body| body.to_bytes()) else { return failure(502, "BadGateway") };
    let is_lost = match fault() {
        S3Fault::LostAnswers => fastrand::bool(),
        S3Fault::AllAnswersLost => head.status.is_success(),
        _ => false,
    };
    if is_write && is_lost {
        return failure(500, "InternalError");
    }
    traffic().bytes += body.len() as u64;
    Response::from_parts(head, Body::from(body))
}
