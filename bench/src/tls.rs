//! TLS, with one cipher suite, so that every broker does the same work.

use std::fs;
use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

pub const NOTE: &str = "Connections used TLS 1.3 with TLS_AES_128_GCM_SHA256.";
/// rustls would read 4 KiB at a time.
const READ_BYTES: usize = 64 << 10;

/// Once set, every connection to the broker is encrypted.
static CONFIG: OnceLock<Arc<ClientConfig>> = OnceLock::new();

pub fn is_on() -> bool {
    CONFIG.get().is_some()
}

/// Turns TLS on, for brokers that the CAs in this PEM file vouch for.
pub fn trust(path: &Path) -> Result<()> {
    let mut trusted = RootCertStore::empty();
    let certificates =
        CertificateDer::pem_file_iter(path).with_context(|| format!("cannot read {path:?}"))?;
    trusted.add_parsable_certificates(certificates.flatten());
    ensure!(!trusted.is_empty(), "{path:?} holds no certificate in PEM form");
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = CryptoProvider { cipher_suites, ..ring::default_provider() };
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(trusted)
        .with_no_client_auth();
    CONFIG.get_or_init(|| config.into());
    Ok(())
}

/// Makes and trusts a certificate for a node on loopback, and returns the node's settings for it.
pub fn certify_own_node(directory: &Path) -> Result<[String; 3]> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let path = directory.join("tls.pem");
    fs::write(&path, made.cert.pem() + &made.signing_key.serialize_pem())?;
    trust(&path)?;
    let path = path.display();
    Ok([format!("tls.cert={path}"), format!("tls.key={path}"), "http.tls=off".to_owned()])
}

/// A connection whose handshake is over. It blocks if its socket does.
pub struct Session {
    tls: ClientConnection,
    input: BufReader<TcpStream>,
}

impl Session {
    pub fn open(mut socket: TcpStream, address: &str) -> Result<Self> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
        let mut tls = ClientConnection::new(CONFIG.get().context("TLS is off")?.clone(), name)?;
        // A write is taken only once the one before has left, which is the bound.
        tls.set_buffer_limit(None);
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut socket)?;
        }
        Ok(Self { tls, input: BufReader::with_capacity(READ_BYTES, socket) })
    }

    pub fn socket(&self) -> &TcpStream {
        self.input.get_ref()
    }

    pub fn has_unread(&self) -> bool {
        !self.input.buffer().is_empty() || !self.tls.wants_read()
    }
}

impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.tls.wants_read() {
            if self.tls.read_tls(&mut self.input)? == 0 {
                return Ok(0);
            }
            self.tls.process_new_packets().map_err(io::Error::other)?;
        }
        self.tls.reader().read(buffer)
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.flush()?;
        let taken = self.tls.writer().write_vectored(slices)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(taken),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(self.input.get_mut())?;
        }
        Ok(())
    }
}
