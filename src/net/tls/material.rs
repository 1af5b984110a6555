//! Certificates and keys, read from PEM files and checked.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::time::Time;

use super::{CertificateError, provider};

/// Well above a system's whole bundle of authorities.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The setting or flag that names a file, and its path.
type Named<'a> = (&'a str, &'a Path);

pub(super) fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn fault((setting, path): Named, fault: impl ToString) -> CertificateError {
    CertificateError::new(setting, path, fault)
}

fn read(file: Named) -> Result<Vec<u8>, CertificateError> {
    read_file(file.1).map_err(|error| fault(file, format!("cannot be read: {error}")))
}

/// At least one.
fn read_certificates(file: Named) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    // A parser's error could quote a key that is in the same file.
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| {
        fault(file, "holds no certificate in PEM form (BEGIN CERTIFICATE), or a damaged one")
    })
}

fn read_key(file: Named) -> Result<PrivateKeyDer<'static>, CertificateError> {
    let pem = read(file)?;
    if String::from_utf8_lossy(&pem).contains("ENCRYPTED") {
        return Err(fault(file, "is encrypted; `openssl pkey -in FILE` prints it without that"));
    }
    PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| fault(file, "holds no private key in PEM form (BEGIN PRIVATE KEY)"))
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::try_from(time.to_system_time()).unwrap_or(Timestamp::MAX)
}

/// When a certificate expires, or why it is not valid now.
fn check_validity(der: &CertificateDer) -> Result<Timestamp, String> {
    let parsed = Certificate::from_der(der)
        .map_err(|error| format!("holds a certificate that cannot be decoded: {error}"))?;
    let (validity, now) = (parsed.tbs_certificate().validity(), Timestamp::now());
    let (start, end) = (timestamp(validity.not_before), timestamp(validity.not_after));
    let name = name_in(der).unwrap_or_default();
    if now > end {
        return Err(format!("has expired: the certificate of {name:?} ended at {end}. Renew it"));
    }
    if now < start {
        return Err(format!(
            "is not valid yet: the certificate of {name:?} begins at {start}, and this machine's \
             clock says {now:.0}"
        ));
    }
    Ok(end)
}

/// Whom a certificate is for: its common name, or else its first DNS name.
pub fn name_in(der: &CertificateDer) -> Option<String> {
    let parsed = Certificate::from_der(der).ok()?;
    let body = parsed.tbs_certificate();
    let name = match body.subject().common_name().ok()? {
        Some(name) => name.into(),
        None => {
            let (_, SubjectAltName(names)) = body.get_extension().ok()??;
            names.into_iter().find_map(|name| match name {
                GeneralName::DnsName(name) => Some(name.to_string()),
                _ => None,
            })?
        }
    };
    Some(name).filter(|name| !name.is_empty())
}

/// A certificate that is valid now, the chain behind it, and its key.
pub struct Pair {
    certified: Arc<CertifiedKey>,
    pub expiry: Timestamp,
}

impl Pair {
    pub fn read(cert: Named, key: Named) -> Result<Self, CertificateError> {
        let chain = read_certificates(cert)?;
        // Only the first must be valid: chains carry spare, expired links for old clients.
        let expiry = check_validity(&chain[0]).map_err(|text| fault(cert, text))?;
        let signer = provider().key_provider.load_private_key(read_key(key)?).map_err(|_| {
            fault(key, "is not an RSA key of 2048 to 4096 bits, nor a P-256, P-384 or Ed25519 key")
        })?;
        // rustls's own check cannot read version 1 certificates, which some clients still accept.
        let certified = Certificate::from_der(&chain[0])
            .and_then(|it| it.tbs_certificate().subject_public_key_info().to_der());
        if certified.ok().as_deref() != signer.public_key().as_deref() {
            let text = format!("does not match the first certificate in {} {:?}", cert.0, cert.1);
            return Err(fault(key, text));
        }
        Ok(Self { certified: Arc::new(CertifiedKey::new(chain, signer)), expiry })
    }

    /// The certificate, and those that lead from it to an authority.
    pub fn chain(&self) -> (&CertificateDer<'static>, &[CertificateDer<'static>]) {
        (&self.certified.cert[0], &self.certified.cert[1..])
    }

    pub fn covers(&self, host: &str) -> bool {
        let (parsed, name) =
            (ParsedCertificate::try_from(self.chain().0), ServerName::try_from(host));
        matches!((parsed, name), (Ok(parsed), Ok(name))
            if rustls::client::verify_server_name(&parsed, &name).is_ok())
    }

    pub fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.certified.clone().into())
    }
}

/// Those whose signatures are trusted. There is at least one.
pub struct Authorities {
    pub store: Arc<RootCertStore>,
    /// Those that are valid now.
    pub certificates: Vec<CertificateDer<'static>>,
}

impl Authorities {
    pub fn read(file: Named) -> Result<Self, CertificateError> {
        let mut certificates = read_certificates(file)?;
        if certificates.iter().all(|certificate| check_validity(certificate).is_err()) {
            check_validity(&certificates[0]).map_err(|text| fault(file, text))?;
        }
        let mut store = RootCertStore::empty();
        for certificate in &certificates {
            store
                .add(certificate.clone())
                .map_err(|error| fault(file, format!("is unusable: {error}")))?;
        }
        certificates.retain(|certificate| check_validity(certificate).is_ok());
        Ok(Self { store: Arc::new(store), certificates })
    }
}
