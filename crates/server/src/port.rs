//! A listening port, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use openssl::ssl::{AlpnError, Ssl, SslAcceptor, SslFiletype, SslMethod, select_next_proto};
use tieout_core::config::{Access, Tls};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_openssl::SslStream;
use tracing::{debug, warn};

use crate::{Error, Result};

/// As ALPN writes them.
pub const HTTP_1: &[u8] = b"\x08http/1.1";
pub const HTTP_2: &[u8] = b"\x02h2";
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1_024;

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub struct Connection(Pin<Box<dyn Stream>>);

pub struct Port {
    pub address: SocketAddr,
    listener: TcpListener,
    identity: Option<Identity>,
    handshakes: JoinSet<Option<(Connection, SocketAddr)>>,
}

/// The certificate and its key, read again when either file changes.
#[derive(Clone)]
struct Identity {
    files: Tls,
    protocol: &'static [u8],
    modified: [Option<SystemTime>; 2],
    acceptor: SslAcceptor,
}

fn modified(files: &Tls) -> [Option<SystemTime>; 2] {
    [&files.certificate, &files.key].map(|file| file.metadata().and_then(|file| file.modified()).ok())
}

fn acceptor(files: &Tls, protocol: &'static [u8]) -> Result<SslAcceptor> {
    let refuse = |what: String| {
        move |errors: openssl::error::ErrorStack| {
            let why = errors.errors().iter().find_map(|error| error.reason()).unwrap_or("it cannot be read");
            Error::Invalid(format!("access.tls: {what}: {why}"))
        }
    };
    let certificate = files.certificate.display();
    let key = files.key.display();
    for file in [&files.certificate, &files.key] {
        std::fs::File::open(file)
            .map_err(|error| Error::Invalid(format!("access.tls: {}: {error}", file.display())))?;
    }
    let mut builder =
        SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(refuse("OpenSSL".into()))?;
    builder
        .set_certificate_chain_file(&files.certificate)
        .map_err(refuse(format!("{certificate} is not a PEM certificate")))?;
    builder
        .set_private_key_file(&files.key, SslFiletype::PEM)
        .and_then(|()| builder.check_private_key())
        .map_err(refuse(format!("{key} is not the PEM key of {certificate}")))?;
    builder.set_alpn_select_callback(move |_, offered| select_next_proto(protocol, offered).ok_or(AlpnError::NOACK));
    Ok(builder.build())
}

pub fn check_tls(files: &Tls) -> Result<()> {
    acceptor(files, HTTP_2).map(drop)
}

impl Identity {
    fn session(&mut self) -> Option<Ssl> {
        let now = modified(&self.files);
        if std::mem::replace(&mut self.modified, now) != now {
            match acceptor(&self.files, self.protocol) {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => warn!(%error, "the old certificate is still in use"),
            }
        }
        Ssl::new(self.acceptor.context()).ok()
    }
}

pub fn check_exposure(address: SocketAddr, access: &Access) -> Result<()> {
    if address.ip().is_loopback() || !access.tokens.is_empty() {
        return Ok(());
    }
    Err(Error::Invalid(format!("{address} is not a loopback address, so it needs tokens, under `access.tokens`")))
}

impl Port {
    pub async fn open(address: SocketAddr, access: &Access, protocol: &'static [u8]) -> Result<Self> {
        let identity = |files: Tls| {
            Ok::<_, Error>(Identity {
                modified: modified(&files),
                acceptor: acceptor(&files, protocol)?,
                files,
                protocol,
            })
        };
        let identity = access.tls.clone().map(identity).transpose()?;
        if identity.is_none() && !address.ip().is_loopback() {
            warn!(%address, "this port has no TLS, so tokens and rows cross the network as plain text");
        }
        let refuse = |error| Error::Invalid(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(refuse)?;
        Ok(Self { address: listener.local_addr().map_err(refuse)?, listener, identity, handshakes: JoinSet::new() })
    }

    /// Accepts from the same socket, which stays open when one of the two is dropped.
    pub fn twin(&self) -> Result<Self> {
        let listener =
            self.listener.as_fd().try_clone_to_owned().and_then(|socket| TcpListener::from_std(socket.into()));
        let listener =
            listener.map_err(|error| Error::Invalid(format!("cannot listen on {}: {error}", self.address)))?;
        Ok(Self { address: self.address, listener, identity: self.identity.clone(), handshakes: JoinSet::new() })
    }

    pub fn into_connections(self) -> impl futures::Stream<Item = io::Result<Connection>> {
        futures::stream::unfold(self, async |mut port| Some((Ok(port.next().await.0), port)))
    }

    pub fn url(&self, [plain, secure]: [&str; 2]) -> String {
        format!("{}://{}", if self.identity.is_some() { secure } else { plain }, self.address)
    }

    /// Handshakes run side by side, so that a silent client holds up no other.
    pub async fn next(&mut self) -> (Connection, SocketAddr) {
        loop {
            let accepted = tokio::select! {
                Some(done) = self.handshakes.join_next() => match done {
                    Ok(Some(connection)) => return connection,
                    _ => continue,
                },
                accepted = self.listener.accept(), if self.handshakes.len() < MAX_HANDSHAKES => accepted,
            };
            match (accepted.and_then(|(tcp, peer)| tcp.set_nodelay(true).map(|()| (tcp, peer))), &mut self.identity) {
                (Ok((tcp, peer)), None) => return (Connection(Box::pin(tcp)), peer),
                (Ok((tcp, peer)), Some(identity)) => {
                    drop(self.handshakes.spawn(handshake(identity.session(), tcp, peer)))
                }
                (Err(error), _) => {
                    warn!(%error, "a connection could not be accepted");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn handshake(session: Option<Ssl>, tcp: TcpStream, peer: SocketAddr) -> Option<(Connection, SocketAddr)> {
    let mut stream = Box::pin(SslStream::new(session?, tcp).ok()?);
    let outcome = timeout(HANDSHAKE_TIME, stream.as_mut().accept()).await.ok()?;
    outcome.map_err(|error| debug!(%peer, %error, "a TLS handshake failed")).ok()?;
    Some((Connection(stream), peer))
}

impl axum::serve::Listener for Port {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.next().await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(cx)
    }
}
