//! How the command line reaches a node: over TCP, or TLS.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::address::Address;
use crate::net::tls::{Authorities, HandshakeError, Pair, provider};

#[derive(clap::Args, Default)]
pub struct TlsOptions {
    /// Use TLS, and trust the CA in this PEM file [default with https://: the system's CAs]
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show the client certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE", display_order = 101)]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert [default: in the same file]
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert", display_order = 101)]
    tls_key: Option<PathBuf>,
}

impl TlsOptions {
    /// `None` if neither these nor the address ask for TLS.
    pub fn load(&self, address: &Address) -> Result<Option<Tls>, Box<dyn Error>> {
        if !address.is_https && self.tls_ca.is_none() && self.tls_cert.is_none() {
            return Ok(None);
        }
        let trusted = match &self.tls_ca {
            Some(path) => Authorities::read(("--tls-ca", path))?.0,
            None => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                Arc::new(store)
            }
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(trusted);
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
