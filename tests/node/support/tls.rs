//! A certificate authority for one test, and TLS connections that trust it.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::node::Options;
use super::{PATIENCE, scratch_dir};

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

/// Its files, and those of its certificates, last as long as it does.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
    issued: AtomicUsize,
}

/// The PEM files of a certificate and of its key, which is P-256 in PKCS#8.
#[derive(Clone)]
pub struct Pair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Pair {
    /// One file with both, as Java's PEM key store wants.
    pub fn bundle(&self) -> PathBuf {
        let path = self.cert.with_extension("bundle");
        let both = [&self.key, &self.cert].map(|path| fs::read(path).unwrap());
        fs::write(&path, both.concat()).unwrap();
        path
    }

    pub fn der(&self) -> CertificateDer<'static> {
        CertificateDer::from_pem_file(&self.cert).unwrap()
    }
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, dir: scratch_dir(), issued: AtomicUsize::new(0) };
        fs::write(authority.path(), authority.issuer.pem()).unwrap();
        authority
    }

    /// The PEM file of its own certificate.
    pub fn path(&self) -> PathBuf {
        self.dir.path().join("ca.pem")
    }

    pub fn issue(
        &self,
        name: &str,
        hosts: &[&str],
        edit: impl FnOnce(&mut CertificateParams),
    ) -> Pair {
        let (mut params, key) = (params(name, hosts), KeyPair::generate().unwrap());
        params.use_authority_key_identifier_extension = true;
        edit(&mut params);
        let stem = self.dir.path().join(self.issued.fetch_add(1, Ordering::Relaxed).to_string());
        let pair = Pair { cert: stem.with_extension("pem"), key: stem.with_extension("key") };
        fs::write(&pair.cert, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&pair.key, key.serialize_pem()).unwrap();
        pair
    }

    /// For `localhost` and 127.0.0.1 to 127.0.0.9.
    pub fn server(&self) -> Pair {
        let addresses: Vec<_> = (1..=9).map(|last| format!("127.0.0.{last}")).collect();
        let hosts: Vec<_> = addresses.iter().map(String::as_str).chain(["localhost"]).collect();
        self.issue("server", &hosts, |_| {})
    }

    pub fn client(&self, name: &str) -> Pair {
        self.issue(name, &[], |_| {})
    }

    /// For the links between nodes.
    pub fn node(&self) -> Pair {
        self.issue("node", &["ringmq-node"], |_| {})
    }

    /// Trusts this authority, and shows `own`.
    pub fn config(
        &self,
        own: Option<&Pair>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Arc<ClientConfig> {
        let mut trusted = RootCertStore::empty();
        trusted.add(self.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(ringmq::net::tls::provider());
        let builder =
            builder.with_protocol_versions(versions).unwrap().with_root_certificates(trusted);
        Arc::new(match own {
            Some(own) => {
                let key = PrivateKeyDer::from_pem_file(&own.key).unwrap();
                builder.with_client_auth_cert(vec![own.der()], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        })
    }

    /// A node refuses a client's certificate only after this has returned.
    pub fn connect(&self, address: SocketAddr, own: Option<&Pair>) -> io::Result<TlsStream> {
        let config = self.config(own, rustls::DEFAULT_VERSIONS);
        secure(TcpStream::connect(address)?, config, address.ip().into())
    }

    /// A plaintext port that leads to the TLS port at `address`.
    pub fn tunnel(&self, address: SocketAddr, own: Option<&Pair>) -> Tunnel {
        Tunnel::open(address, self.config(own, rustls::DEFAULT_VERSIONS))
    }
}

/// Shakes hands.
pub fn secure(
    mut socket: TcpStream,
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
) -> io::Result<TlsStream> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut connection = ClientConnection::new(config, name).unwrap();
    while connection.is_handshaking() {
        connection.complete_io(&mut socket)?;
    }
    Ok(StreamOwned::new(connection, socket))
}

/// All that a node answers to `request` before it hangs up.
pub fn exchange(mut stream: impl Read + Write, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut answer = Vec::new();
    stream.write_all(request)?;
    match stream.read_to_end(&mut answer) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(answer),
    }
}

/// Lets the plaintext test clients use a TLS port. Dropping it closes its connections.
pub struct Tunnel {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Tunnel {
    pub fn open(to: SocketAddr, config: Arc<ClientConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((plain, _)) = listener.accept().await {
                tokio::spawn(relay(plain, to, config.clone()));
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { address, _stop: stop }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn relay(
    mut plain: tokio::net::TcpStream,
    to: SocketAddr,
    config: Arc<ClientConfig>,
) -> io::Result<(u64, u64)> {
    let socket = tokio::net::TcpStream::connect(to).await?;
    socket.set_nodelay(true).and(plain.set_nodelay(true))?;
    let connector = tokio_rustls::TlsConnector::from(config);
    let mut secured = connector.connect(to.ip().into(), socket).await?;
    tokio::io::copy_bidirectional_with_sizes(&mut plain, &mut secured, 64 << 10, 64 << 10).await
}

impl Options {
    /// TLS on the listeners for clients.
    pub fn tls(self, pair: &Pair) -> Self {
        self.set("tls.cert", pair.cert.display()).set("tls.key", pair.key.display())
    }

    pub fn peer_tls(self, authority: &Path, pair: &Pair) -> Self {
        self.set("peer.tls.ca", authority.display())
            .set("peer.tls.cert", pair.cert.display())
            .set("peer.tls.key", pair.key.display())
    }
}
