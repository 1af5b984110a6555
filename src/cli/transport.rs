//! How the command line reaches a node: over TCP, or TLS.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::address::Address;
use crate::net::tls::{Authorities, HandshakeError, Pair, provider};

#[derive(clap::Args, Default)]
pub struct TlsOptions {
    /// Use TLS, and trust the CA in this PEM file [default with https://: the system's CAs]
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    pub tls_ca: Option<PathBuf>,
    /// Use TLS, and show the client certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    pub tls_cert: Option<PathBuf>,
    /// The key of --tls-cert [default: in the same file]
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert", display_order = 101)]
    pub tls_key: Option<PathBuf>,
}

impl TlsOptions {
    /// `None` if neither these nor the address ask for TLS.
    pub fn load(&self, address: &Address) -> Result<Option<Tls>, Box<dyn Error>> {
        if !address.is_https && self.tls_ca.is_none() && self.tls_cert.is_none() {
            return Ok(None);
        }
        let Authorities { store, certificates } = match &self.tls_ca {
            Some(path) => Authorities::read(("--tls-ca", path))?,
            None => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                Authorities { store: Arc::new(store), certificates: Vec::new() }
            }
        };
        let usual = WebPkiServerVerifier::builder_with_provider(store, provider())
            .build()
            .map_err(|_| "this system has no trusted CA; name one with --tls-ca FILE")?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Trust { usual, certificates }));
        let config = match &self.tls_cert {
            Some(cert) => {
                let key = self
                    .tls_key
                    .as_deref()
                    .map_or(("--tls-cert", &**cert), |key| ("--tls-key", key));
                builder.with_client_cert_resolver(Pair::read(("--tls-cert", cert), key)?.resolver())
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Some(Tls(Arc::new(config).into())))
    }
}

/// The usual checks, but a certificate that is itself in `--tls-ca` needs only the right name.
/// `openssl req -x509` marks a self-signed one as a CA's, which rustls would refuse from a server.
#[derive(Debug)]
struct Trust {
    usual: Arc<WebPkiServerVerifier>,
    certificates: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        links: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.certificates.iter().any(|trusted| trusted == own) {
            return self.usual.verify_server_cert(own, links, name, ocsp, now);
        }
        rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, signer, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, signer, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

pub struct Tls(TlsConnector);

impl Tls {
    pub async fn secure(
        &self,
        stream: TcpStream,
        address: &Address,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        let connecting = self.0.connect(name, stream).await;
        connecting.map_err(|error| refusal(&error).map_or(error, io::Error::other))
    }
}

/// What TLS has to say of a failure, and the cure. A node refuses a client's certificate only
/// after the client has sent its first request.
pub fn refusal(error: &(dyn Error + 'static)) -> Option<String> {
    use rustls::AlertDescription::CertificateRequired;
    use rustls::CertificateError::{BadSignature, UnknownIssuer};
    let error =
        std::iter::successors(Some(error), |error| (*error).source()).find_map(|error| {
            error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref::<rustls::Error>()
        })?;
    let cure = match error {
        rustls::Error::InvalidMessage(_) => return Some("it does not speak TLS".to_owned()),
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "; name its CA with --tls-ca FILE"
        }
        rustls::Error::AlertReceived(CertificateRequired) => "; give --tls-cert and --tls-key",
        _ => "",
    };
    Some(format!("{}{cure}", HandshakeError::Refused(error.clone())))
}
