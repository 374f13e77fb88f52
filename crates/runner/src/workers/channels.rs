//! Calls to workers, from a coordinator or from one another.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tieout_connectors::Trust;
use tokio::net::TcpStream;
use tonic::transport::Endpoint;
use tower::ServiceExt;
use url::Url;

use crate::error::{Error, Result};

/// Names the caller's build. Two builds could hash a key differently, and so report differences that are not there.
pub const BUILD_HEADER: &str = "x-tieout-build";
/// To connect, and to say who it is.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A worker that is frozen or cut off is noticed within these two.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Channels {
    build: HeaderValue,
    authorization: Option<HeaderValue>,
    trust: Trust,
}

impl Channels {
    pub fn new(build: &str, token: Option<&str>, trust: Trust) -> Result<Self> {
        let header =
            |text: &str| HeaderValue::from_str(text).map_err(|_| Error::Invalid("a token is ASCII text".into()));
        let authorization = token.map(|token| header(&format!("Bearer {token}"))).transpose()?;
        Ok(Self { build: header(build)?, authorization, trust })
    }

    /// Each call has a connection of its own, so that a stream which is not being read holds up no other.
    fn client(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        let endpoint = Endpoint::from_shared(format!("http://{host}:{port}"))
            .map_err(|error| DataFusionError::External(error.into()))?
            .connect_timeout(PATIENCE)
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(8 << 20)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        let channel = if url.scheme() == "https" {
            let (trust, address) = (self.trust.clone(), format!("{host}:{port}"));
            let name =
                if url.username().is_empty() { host.trim_matches(['[', ']']) } else { url.username() }.to_owned();
            endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
                let (trust, address, name) = (trust.clone(), address.clone(), name.clone());
                async move {
                    let tcp = TcpStream::connect(address).await.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp));
                    trust.secure(tcp.map_err(tieout_connectors::Error::with_causes)?, &name, port).await
                }
            }))
        } else {
            endpoint.connect_lazy()
        };
        let Self { build, authorization, .. } = self.clone();
        let sign = move |mut request: http::Request<tonic::body::Body>| {
            request.headers_mut().insert(BUILD_HEADER, build.clone());
            request.headers_mut().extend(authorization.clone().map(|token| (AUTHORIZATION, token)));
            request
        };
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel.map_request(sign))))
    }

    /// The name that the worker took when it started, or why it cannot be used.
    pub(super) async fn ask_name(&self, url: &Url) -> Result<String, String> {
        let asking = async { self.client(url)?.get_worker_info(GetWorkerInfoRequest {}).await };
        let why = match tokio::time::timeout(PATIENCE, asking).await {
            Ok(Ok(info)) => return Ok(info.version),
            Ok(Err(error)) => in_plain_words(&error),
            Err(_) => "it does not answer".into(),
        };
        Err(format!(
            "{}:{}: {why}",
            url.host_str().unwrap_or_default(),
            url.port_or_known_default().unwrap_or_default()
        ))
    }
}

/// The library wraps a status in errors whose text asks for a bug report.
pub(super) fn in_plain_words(error: &DataFusionError) -> String {
    let text = error.to_string();
    let message = text.split_once("message: \"").and_then(|(_, rest)| rest.split_once('"'));
    message.map_or_else(
        || error.find_root().message().lines().next().unwrap_or_default().to_owned(),
        |(it, _)| it.to_owned(),
    )
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        self.client(url)
    }
}
