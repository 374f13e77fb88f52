//! Calls to a running service.

use std::fmt::Display;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightClient, Ticket};
use futures::StreamExt;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use prost::Message;
use tieout_connectors::Trust;
use tieout_server::{CALLER_HEADER, Error, MAX_MESSAGE_BYTES, Result};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::{Endpoint, Uri};

use crate::arguments::Server;

/// To connect, and to answer a ping: a frozen service is noticed, and a slow query is not cut off.
const PATIENCE: Duration = Duration::from_secs(10);

/// With several addresses: how long there may be no leader, how long each is given to say that it is, and how often they are asked.
const LEADER_WAIT: Duration = Duration::from_secs(30);
const PROBE_TIME: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Client(FlightClient);

impl Client {
    /// Of several addresses, the leader's is found before anything is sent, so no action is ever sent twice.
    pub async fn connect(server: &Server) -> Result<Self> {
        let addresses: Vec<_> = server.server.split(',').map(str::trim).collect();
        if let [only] = addresses[..] {
            return Self::connect_to(only, server).await;
        }
        let give_up = Instant::now() + LEADER_WAIT;
        loop {
            let mut probes: FuturesUnordered<_> =
                addresses.iter().map(|address| Self::if_leading(address, server)).collect();
            let mut answers = Vec::new();
            while let Some((address, outcome)) = probes.next().await {
                match outcome {
                    Err(Error::Unavailable(why)) => answers.push(format!("{address}: {why}")),
                    outcome => return outcome,
                }
            }
            if Instant::now() >= give_up {
                return Err(Error::Unavailable(format!("no address has a leader: {}", answers.join("; "))));
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn if_leading<'a>(address: &'a str, server: &Server) -> (&'a str, Result<Self>) {
        let probing = async {
            let mut client = Self::connect_to(address, server).await?;
            drop(client.0.list_actions().await?);
            Ok(client)
        };
        (
            address,
            timeout(PROBE_TIME, probing).await.unwrap_or_else(|_| Err(Error::Unavailable("it does not answer".into()))),
        )
    }

    async fn connect_to(server: &str, Server { token, tls_ca, .. }: &Server) -> Result<Self> {
        let (scheme, address) =
            server.split_once("://").unwrap_or((if tls_ca.is_some() { "grpc+tls" } else { "grpc" }, server));
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .ok()
            .filter(|_| ["grpc", "grpc+tcp", "http", "grpc+tls", "https"].contains(&scheme))
            .ok_or(Error::Invalid(format!("`{server}` is not an address; write it like 127.0.0.1:7470")))?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PATIENCE);
        let channel = if matches!(scheme, "grpc+tls" | "https") {
            let trust = Trust::new(tls_ca.as_deref(), "--tls-ca").map_err(tieout_runner::Error::from)?;
            let secure = move |uri: Uri| {
                let trust = trust.clone();
                async move {
                    let (host, port) =
                        (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.port_u16().unwrap_or(443));
                    let tcp =
                        TcpStream::connect((host, port)).await.map_err(|_| no_answer(format_args!("{host}:{port}")))?;
                    Ok::<_, Error>(trust.secure(tcp, host, port).await.map_err(tieout_runner::Error::from)?)
                }
            };
            endpoint.connect_with_connector(tower::service_fn(secure)).await
        } else {
            endpoint.connect().await
        };
        let channel = channel.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            causes
                .into_iter()
                .find_map(|cause| cause.downcast_ref::<Error>().cloned())
                .unwrap_or_else(|| no_answer(address))
        })?;
        let mut client = FlightClient::new_from_inner(
            FlightServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES),
        );
        if let Some(token) = token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            let refuse = |_| Error::Invalid("a token is ASCII text".into());
            client.add_header("authorization", &format!("Bearer {token}")).map_err(refuse)?;
        }
        Ok(Self(client))
    }

    pub async fn act<R: Message + Default>(mut self, action: &str, request: impl Message) -> Result<R> {
        let reply = self.0.do_action(Action::new(action, request.encode_to_vec())).await?.try_next().await?;
        reply
            .and_then(|reply| R::decode(reply).ok())
            .ok_or(Error::Unavailable(format!("the service's reply to `{action}` cannot be read")))
    }

    pub async fn query(mut self, sql: String, caller: Option<&str>) -> Result<FlightRecordBatchStream> {
        if let Some(caller) = caller {
            self.0
                .add_header(CALLER_HEADER, caller)
                .map_err(|_| Error::Invalid("a caller's name must be printable text".into()))?;
        }
        Ok(self.0.do_get(Ticket::new(sql)).await?)
    }
}

fn no_answer(address: impl Display) -> Error {
    Error::Unavailable(format!("no tieout answers at {address}; start `tieout serve`, or give --server"))
}
