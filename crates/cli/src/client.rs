//! Calls to a running service.

use std::fmt::Display;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightClient, Ticket};
use futures::TryStreamExt;
use hyper_util::rt::TokioIo;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use prost::Message;
use tieout_server::{CALLER_HEADER, Error, MAX_MESSAGE_BYTES, Result};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use tonic::transport::{Endpoint, Uri};

use crate::arguments::Server;

/// To connect, and to answer a ping: a frozen service is noticed, and a slow query is not cut off.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Client(FlightClient);

impl Client {
    pub async fn connect(Server { server, token, tls_ca }: &Server) -> Result<Self> {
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
            let tls = trusting(tls_ca.as_deref())?;
            endpoint.connect_with_connector(tower::service_fn(move |uri| secure(tls.clone(), uri))).await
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

fn trusting(ca_file: Option<&Path>) -> Result<SslConnector> {
    let unusable = |error| Error::Unavailable(format!("TLS cannot be set up: {error}"));
    let mut tls = SslConnector::builder(SslMethod::tls_client()).map_err(unusable)?;
    tls.set_alpn_protos(b"\x02h2").map_err(unusable)?;
    if let Some(file) = ca_file {
        tls.set_cert_store(X509StoreBuilder::new().map_err(unusable)?.build());
        tls.set_ca_file(file).map_err(|_| Error::Invalid(format!("{} is not a PEM certificate", file.display())))?;
    }
    Ok(tls.build())
}

async fn secure(tls: SslConnector, uri: Uri) -> Result<TokioIo<SslStream<TcpStream>>> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = uri.port_u16().unwrap_or(443);
    let tcp = TcpStream::connect((host, port)).await.map_err(|_| no_answer(format_args!("{host}:{port}")))?;
    let stream = tls.configure().and_then(|session| SslStream::new(session.into_ssl(host)?, tcp));
    let mut stream = stream.map_err(|error| Error::Unavailable(format!("TLS cannot be set up: {error}")))?;
    match (Pin::new(&mut stream).connect().await, stream.ssl().verify_result()) {
        (Ok(()), _) => Ok(TokioIo::new(stream)),
        (_, X509VerifyResult::OK) => Err(Error::Unavailable(format!("{host}:{port} does not answer with TLS"))),
        (_, why) => {
            Err(Error::Invalid(format!("the certificate of {host}:{port} is not trusted: {why}; see --tls-ca")))
        }
    }
}
