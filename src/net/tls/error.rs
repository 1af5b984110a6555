//! Why a certificate cannot be used, or a handshake failed.

use std::io;
use std::path::{Path, PathBuf};

use rustls::{AlertDescription, Error};

/// A fault of a file, with the setting or flag that names it.
#[derive(Debug, thiserror::Error)]
#[error("{setting} {path:?} {fault}")]
pub struct CertificateError {
    setting: String,
    path: PathBuf,
    fault: String,
}

impl CertificateError {
    pub(super) fn new(setting: &str, path: &Path, fault: impl ToString) -> Self {
        Self { setting: setting.to_owned(), path: path.to_owned(), fault: fault.to_string() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("it speaks plaintext, and this port takes only TLS")]
    Plaintext,
    #[error("it hung up during the TLS handshake")]
    Closed,
    /// As health checks and port scans do.
    #[error("it hung up without a word")]
    Silent,
    #[error("it did not finish its TLS handshake in time (see tls.handshake.timeout.ms)")]
    TimedOut,
    #[error("{}", explain(.0))]
    Refused(#[from] Error),
    #[error("its TLS handshake failed: {0}")]
    Broken(io::Error),
}

impl HandshakeError {
    /// What TLS has refused, if that is what `error` is.
    pub fn refusal_in(error: &io::Error) -> Option<String> {
        error.get_ref()?.downcast_ref().map(explain)
    }
}

impl From<io::Error> for HandshakeError {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(error) => Self::Refused(error),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Self::Closed,
            Err(error) => Self::Broken(error),
        }
    }
}

impl From<HandshakeError> for io::Error {
    fn from(error: HandshakeError) -> Self {
        match error {
            HandshakeError::Refused(error) => Self::other(error),
            other => Self::other(other),
        }
    }
}

fn explain(error: &Error) -> String {
    use AlertDescription::{
        BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
    };
    use rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
    match error {
        Error::NoCertificatesPresented => "it has no certificate, and this port demands one".into(),
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "its certificate is not signed by a trusted CA".into()
        }
        Error::InvalidCertificate(Other(fault)) => format!("its certificate is refused: {fault}"),
        // The names in it are the other side's words.
        Error::InvalidCertificate(fault) => {
            format!(
                "its certificate is refused: {}",
                fault.to_string().replace(char::is_control, "?")
            )
        }
        Error::AlertReceived(CertificateRequired) => "it demands a client certificate".into(),
        Error::AlertReceived(
            alert @ (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA),
        ) => format!("it does not accept the certificate that it was shown ({alert:?})"),
        other => format!("its TLS handshake failed: {other}"),
    }
}
