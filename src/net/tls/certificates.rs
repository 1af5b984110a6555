//! A node's TLS configurations, which are replaced while it runs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::{SignedDuration, Timestamp};
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::TLS13;
use rustls::{ClientConfig, DEFAULT_VERSIONS, ServerConfig, SupportedProtocolVersion};

use super::material::read_file;
use super::{Authorities, CertificateError, Pair, provider};
use crate::config::{ClientListener, PairFiles, Settings, TlsMode};

const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Both ends of the links between nodes.
#[derive(Clone)]
pub struct PeerConfigs {
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
    /// What a certificate must cover to be a node's.
    pub name: ServerName<'static>,
}

#[derive(Default)]
struct Loaded {
    listeners: [Option<Arc<ServerConfig>>; ClientListener::ALL.len()],
    peers: Option<PeerConfigs>,
    /// By the setting of each certificate.
    expiries: Vec<(String, Timestamp)>,
}

/// Any thread reads these without a lock. A connection keeps what it began with.
#[derive(Default)]
pub struct Certificates(ArcSwap<Loaded>);

impl Certificates {
    /// Takes on all of the files, or none.
    pub fn load(&self, settings: &Settings) -> Result<(), CertificateError> {
        self.0.store(Arc::new(Loaded::read(settings)?));
        self.warn_of_expiry();
        Ok(())
    }

    /// Changes when the contents of any of the files do.
    pub fn fingerprint(settings: &Settings) -> u64 {
        let pairs = ClientListener::ALL.map(|listener| settings.tls_pair(listener));
        let pairs = pairs.into_iter().chain([settings.peer_pair()]).flatten();
        let authorities = settings.tls_client_ca.iter().chain(&settings.peer_tls_ca);
        let mut hasher = DefaultHasher::new();
        for path in pairs.flat_map(|it| [it.cert, it.key]).chain(authorities.map(PathBuf::as_path))
        {
            read_file(path).ok().hash(&mut hasher);
        }
        hasher.finish()
    }

    /// `None` for a listener without TLS.
    pub fn of(&self, listener: ClientListener) -> Option<Arc<ServerConfig>> {
        self.0.load().listeners[listener as usize].clone()
    }

    pub fn of_peers(&self) -> Option<PeerConfigs> {
        self.0.load().peers.clone()
    }

    /// When the first of them expires, in Unix seconds. `None` on a node without TLS.
    pub fn expiry(&self) -> Option<i64> {
        self.0.load().expiries.iter().map(|(_, expiry)| expiry.as_second()).min()
    }

    pub fn warn_of_expiry(&self) {
        let now = Timestamp::now();
        for (setting, expiry) in &self.0.load().expiries {
            if *expiry < now {
                tracing::error!("the certificate in {setting} expired at {expiry}; renew it");
            } else if expiry.duration_since(now) < EXPIRY_NOTICE {
                tracing::warn!("the certificate in {setting} expires at {expiry}; renew it");
            }
        }
    }
}

impl Loaded {
    fn read(settings: &Settings) -> Result<Self, CertificateError> {
        let (mut loaded, mut warnings) = (Self::default(), Vec::new());
        let clients = settings.tls_client_ca.as_deref();
        let clients = clients.map(|path| Authorities::read(("tls.client.ca", path))).transpose()?;
        for listener in ClientListener::ALL {
            let mode = settings.tls_mode(listener);
            let Some(files) = settings.tls_pair(listener).filter(|_| mode != TlsMode::Off) else {
                continue;
            };
            let (pair, host) = (loaded.read_pair(files)?, advertised(settings, listener));
            if !pair.covers(&host) {
                warnings.push(format!(
                    "{}.cert {:?} does not cover the advertised name {host}, so clients that check \
                     names will refuse it; add that to its subjectAltName, or change --advertise",
                    files.prefix, files.cert
                ));
            }
            let verifier = match &clients {
                Some(clients) if mode != TlsMode::On => client_verifier(clients, mode),
                _ => WebPkiClientVerifier::no_client_auth(),
            };
            loaded.listeners[listener as usize] =
                Some(server_config(&pair, verifier, DEFAULT_VERSIONS));
        }
        if let Some((authorities, files)) = settings.peer_tls_ca.as_ref().zip(settings.peer_pair())
        {
            let pair = loaded.read_pair(files)?;
            loaded.peers = Some(peer_configs(&pair, files, authorities, &settings.peer_tls_name)?);
        }
        warnings.sort();
        warnings.dedup();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(loaded)
    }

    fn read_pair(&mut self, files: PairFiles) -> Result<Pair, CertificateError> {
        let [cert, key] = ["cert", "key"].map(|part| format!("{}.{part}", files.prefix));
        let pair = Pair::read((&cert, files.cert), (&key, files.key))?;
        if self.expiries.iter().all(|(known, _)| *known != cert) {
            self.expiries.push((cert, pair.expiry));
        }
        Ok(pair)
    }
}

fn advertised(settings: &Settings, listener: ClientListener) -> String {
    match &settings.kafka_external_advertise {
        Some(own) if listener == ClientListener::ExternalKafka => own.or_port(0).host,
        _ => settings.advertised_host(),
    }
}

fn client_verifier(authorities: &Authorities, mode: TlsMode) -> Arc<dyn ClientCertVerifier> {
    let builder =
        WebPkiClientVerifier::builder_with_provider(authorities.store.clone(), provider());
    let builder = if mode == TlsMode::Mutual { builder } else { builder.allow_unauthenticated() };
    builder.build().expect("there is an authority, and no revocation list")
}

fn server_config(
    pair: &Pair,
    verifier: Arc<dyn ClientCertVerifier>,
    versions: &[&'static SupportedProtocolVersion],
) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .expect("the provider has every version")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(pair.resolver());
    // Connections last long, and a cache of sessions would be a lock that shards share.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Arc::new(config)
}

/// Checks the node's own certificate as the others will, so that a fault is named where it is.
fn peer_configs(
    pair: &Pair,
    files: PairFiles,
    authorities: &Path,
    name: &str,
) -> Result<PeerConfigs, CertificateError> {
    let fault = |text| CertificateError::new(&format!("{}.cert", files.prefix), files.cert, text);
    let authorities = Authorities::read(("peer.tls.ca", authorities))?;
    let name = ServerName::try_from(name.to_owned()).ok().filter(|_| pair.covers(name)).ok_or_else(|| {
        fault(format!(
            "does not cover the name {name}, which marks a node's certificate; add DNS:{name} to \
             its subjectAltName, or change peer.tls.name"
        ))
    })?;
    let of_clients = client_verifier(&authorities, TlsMode::Mutual);
    let of_servers = WebPkiServerVerifier::builder_with_provider(authorities.store, provider())
        .build()
        .expect("there is an authority, and no revocation list");
    let ((own, links), now) = (pair.chain(), UnixTime::now());
    of_servers
        .verify_server_cert(own, links, &name, &[], now)
        .and_then(|_| of_clients.verify_client_cert(own, links, now))
        .map_err(|error| {
            fault(format!(
                "would be refused by other nodes: it must be signed by peer.tls.ca, and allow both \
                 serverAuth and clientAuth ({error})"
            ))
        })?;
    let mut client = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])
        .expect("the provider has every version")
        .with_webpki_verifier(of_servers)
        .with_client_cert_resolver(pair.resolver());
    client.resumption = Resumption::disabled();
    let server = server_config(pair, of_clients, &[&TLS13]);
    Ok(PeerConfigs { server, client: Arc::new(client), name })
}
