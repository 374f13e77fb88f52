//! TLS for calls to another tieout: a service, or a worker.

use std::path::Path;
use std::pin::Pin;

use hyper_util::rt::TokioIo;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::{Error, Result};

/// For HTTP/2.
#[derive(Clone)]
pub struct Trust {
    connector: SslConnector,
    /// The flag that says whom to trust.
    flag: &'static str,
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::transient(format!("TLS cannot be set up: {error}"))
}

impl Trust {
    /// With no `ca_file`, the system's certificates are trusted.
    pub fn new(ca_file: Option<&Path>, flag: &'static str) -> Result<Self> {
        let mut tls = SslConnector::builder(SslMethod::tls_client()).map_err(unusable)?;
        tls.set_alpn_protos(b"\x02h2").map_err(unusable)?;
        if let Some(file) = ca_file {
            tls.set_cert_store(X509StoreBuilder::new().map_err(unusable)?.build());
            tls.set_ca_file(file).map_err(|_| Error::new(format!("{} is not a PEM certificate", file.display())))?;
        }
        Ok(Self { connector: tls.build(), flag })
    }

    /// The certificate must be that of `host`. `port` is for messages.
    pub async fn secure(&self, tcp: TcpStream, host: &str, port: u16) -> Result<TokioIo<SslStream<TcpStream>>> {
        let stream = self.connector.configure().and_then(|session| SslStream::new(session.into_ssl(host)?, tcp));
        let mut stream = stream.map_err(unusable)?;
        match (Pin::new(&mut stream).connect().await, stream.ssl().verify_result()) {
            (Ok(()), _) => Ok(TokioIo::new(stream)),
            (_, X509VerifyResult::OK) => Err(Error::transient(format!("{host}:{port} does not answer with TLS"))),
            (_, why) => {
                Err(Error::new(format!("the certificate of {host}:{port} is not trusted: {why}; see {}", self.flag)))
            }
        }
    }
}
