//! The port of `tieout worker`. A worker reads whatever it is told to, with its own rights, so it is guarded as the service is.

use std::net::SocketAddr;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tieout_core::config::{Access, Tls};
use tieout_runner::workers::{BUILD_HEADER, Host};
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status};

use crate::port::{self, Port};
use crate::{Error, Result, access};

pub struct WorkerPort {
    pub url: String,
    port: Port,
    token: Option<String>,
}

impl WorkerPort {
    pub async fn open(address: SocketAddr, token: Option<String>, tls: Option<Tls>) -> Result<Self> {
        if token.is_none() && !address.ip().is_loopback() {
            return Err(Error::Invalid(format!(
                "{address} is not a loopback address, so it needs a token, in TIEOUT_WORKER_TOKEN"
            )));
        }
        let port = Port::open(address, &Access { tls, ..Access::default() }, port::HTTP_2).await?;
        Ok(Self { url: port.url(["grpc", "grpc+tls"]), port, token })
    }

    /// Only callers of the same `build` are served.
    pub async fn serve(self, host: Host, build: String) -> Result<()> {
        // Digests are compared, so the time that it takes says nothing about the token.
        let token = self.token.map(Sha256::digest);
        let admit = move |request: Request<()>| {
            let headers = request.metadata().as_ref();
            if token.is_some() && access::presented(headers).map(Sha256::digest) != token {
                return Err(Status::unauthenticated("it needs its token, in TIEOUT_WORKER_TOKEN"));
            }
            if headers.get(BUILD_HEADER).is_none_or(|other| *other != build) {
                return Err(Status::failed_precondition(format!("it is another build of tieout, {build}")));
            }
            Ok(request)
        };
        let (_, health) = tonic_health::server::health_reporter();
        tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(Duration::from_secs(10)))
            .add_service(health)
            .add_service(InterceptedService::new(host.into_worker().into_worker_server(), admit))
            .serve_with_incoming(self.port.into_connections())
            .await
            .map_err(|error| Error::Unavailable(format!("the worker's port failed: {error}")))
    }
}
