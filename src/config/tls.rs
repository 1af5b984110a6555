//! What the TLS settings mean for each listener.

use std::path::{Path, PathBuf};

use super::error::SettingError;
use super::format::{Choice, Directory, Or};
use super::{Auth, Settings, Source};

/// What a listener demands of its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsMode {
    Off,
    /// TLS, without certificates from clients.
    On,
    /// TLS, and a certificate from the clients that have one.
    Optional,
    /// TLS, and a certificate from every client.
    Mutual,
}

/// How nodes know each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerAuth {
    Tls,
    Off,
}

pub(super) const FILE: Or<Directory> = Or("none", Directory);
/// A file that takes the place of `tls.cert` or `tls.key`.
pub(super) const OWN_FILE: Or<Directory> = Or("auto", Directory);
pub(super) const MODE: Or<Choice<TlsMode>> = Or(
    "auto",
    Choice(&[
        ("off", TlsMode::Off),
        ("on", TlsMode::On),
        ("optional", TlsMode::Optional),
        ("mutual", TlsMode::Mutual),
    ]),
);

/// The listeners for clients. RocketMQ's clients have one switch for both of its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientListener {
    Kafka,
    ExternalKafka,
    RocketMq,
    Amqp,
    Http,
}

impl ClientListener {
    pub const ALL: [Self; 5] =
        [Self::Kafka, Self::ExternalKafka, Self::RocketMq, Self::Amqp, Self::Http];

    /// The setting of its mode.
    pub fn key(self) -> &'static str {
        match self {
            Self::Kafka => "kafka.tls",
            Self::ExternalKafka => "kafka.external.tls",
            Self::RocketMq => "rocketmq.tls",
            Self::Amqp => "amqp.tls",
            Self::Http => "http.tls",
        }
    }
}

/// The files of a certificate and its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairFiles<'a> {
    /// What the two settings start with, before `.cert` and `.key`.
    pub prefix: &'static str,
    pub cert: &'a Path,
    pub key: &'a Path,
}

fn pair<'a>(
    prefix: &'static str,
    cert: &'a Option<PathBuf>,
    key: &'a Option<PathBuf>,
) -> Option<PairFiles<'a>> {
    Some(PairFiles { prefix, cert: cert.as_ref()?, key: key.as_ref()? })
}

impl Settings {
    fn usual_pair(&self) -> Option<PairFiles<'_>> {
        pair("tls", &self.tls_cert, &self.tls_key)
    }

    pub fn tls_pair(&self, listener: ClientListener) -> Option<PairFiles<'_>> {
        let own = match listener {
            ClientListener::ExternalKafka => {
                pair("kafka.external", &self.kafka_external_cert, &self.kafka_external_key)
            }
            ClientListener::Http => pair("http", &self.http_cert, &self.http_key),
            ClientListener::Kafka | ClientListener::RocketMq | ClientListener::Amqp => None,
        };
        own.or(self.usual_pair())
    }

    pub fn peer_pair(&self) -> Option<PairFiles<'_>> {
        pair("peer.tls", &self.peer_tls_cert, &self.peer_tls_key).or(self.usual_pair())
    }

    fn port_and_mode(&self, listener: ClientListener) -> (Option<u16>, Option<TlsMode>) {
        match listener {
            ClientListener::Kafka => (self.kafka_port, self.kafka_tls),
            ClientListener::ExternalKafka => (self.kafka_external_port, self.kafka_external_tls),
            ClientListener::RocketMq => {
                (self.rocketmq_port.or(self.rocketmq_namesrv_port), self.rocketmq_tls)
            }
            ClientListener::Amqp => (self.amqp_port, self.amqp_tls),
            ClientListener::Http => (self.http_port, self.http_tls),
        }
    }

    /// `Off` for a listener without a port.
    pub fn tls_mode(&self, listener: ClientListener) -> TlsMode {
        match self.port_and_mode(listener) {
            (None, _) => TlsMode::Off,
            (_, Some(mode)) => mode,
            _ if self.tls_pair(listener).is_none() => TlsMode::Off,
            _ if self.tls_client_ca.is_none() => TlsMode::On,
            _ => self.tls_client_auth,
        }
    }

    /// Whether any connection that a shard serves to a client is encrypted.
    pub fn has_tls_on_shards(&self) -> bool {
        ClientListener::ALL
            .into_iter()
            .filter(|listener| *listener != ClientListener::Http)
            .any(|listener| self.tls_mode(listener) != TlsMode::Off)
    }

    /// A warning, if logins from other machines would be open to whoever can read the network.
    pub fn note_on_plaintext(&self) -> Option<String> {
        let is_plain = |listener: &ClientListener| {
            self.port_and_mode(*listener).0.is_some() && self.tls_mode(*listener) == TlsMode::Off
        };
        let plain = ClientListener::ALL.into_iter().filter(is_plain).map(ClientListener::key);
        let plain = plain.collect::<Vec<_>>().join(", ");
        let is_exposed = self.auth == Auth::Required && !self.host.to_canonical().is_loopback();
        (is_exposed && !plain.is_empty()).then(|| {
            format!(
                "TLS is off ({plain}), so passwords, signatures and messages cross the network \
                 as they are; see tls.cert and tls.key"
            )
        })
    }

    /// Whether the peer port would take anybody for a node, from beyond this machine, although
    /// nobody has said that it may.
    pub fn exposes_peer_port(&self) -> bool {
        self.peer_port.is_some()
            && !self.host.to_canonical().is_loopback()
            && self.peer_tls_ca.is_none()
            && self.peer_auth.is_none()
    }

    pub(super) fn check_tls(&self) -> Result<(), SettingError> {
        let conflict = |text| Err(SettingError::Conflict(text));
        for (prefix, cert, key) in [
            ("tls", &self.tls_cert, &self.tls_key),
            ("kafka.external", &self.kafka_external_cert, &self.kafka_external_key),
            ("http", &self.http_cert, &self.http_key),
            ("peer.tls", &self.peer_tls_cert, &self.peer_tls_key),
        ] {
            if cert.is_some() != key.is_some() {
                return conflict(format!("{prefix}.cert and {prefix}.key go together; set both"));
            }
        }
        let asks =
            |listener| matches!(self.tls_mode(listener), TlsMode::Optional | TlsMode::Mutual);
        for listener in ClientListener::ALL {
            let key = listener.key();
            if self.tls_mode(listener) != TlsMode::Off && self.tls_pair(listener).is_none() {
                return conflict(format!("{key} needs tls.cert and tls.key"));
            }
            if asks(listener) && self.tls_client_ca.is_none() {
                return conflict(format!("{key} needs tls.client.ca to check certificates with"));
            }
        }
        if self.tls_client_ca.is_some() && !ClientListener::ALL.into_iter().any(asks) {
            return conflict(
                "tls.client.ca is set, but no listener would ask for a certificate; it needs \
                 tls.cert and tls.key, and a listener that is not `off` or `on`"
                    .to_owned(),
            );
        }
        if self.tls_client_ca.is_none() && self.sources.of("tls.client.auth") != Source::Default {
            return conflict("tls.client.auth needs tls.client.ca".to_owned());
        }
        self.check_peer_tls().or_else(|text| conflict(text.to_owned()))
    }

    fn check_peer_tls(&self) -> Result<(), &'static str> {
        let is_wanted = self.peer_auth == Some(PeerAuth::Tls) || self.peer_tls_cert.is_some();
        let needs_port = self.peers.is_some() || self.sources.of("peer.port") != Source::Default;
        match &self.peer_tls_ca {
            Some(_) if self.peer_auth == Some(PeerAuth::Off) => {
                Err("peer.tls.ca is set, but peer.auth is off; leave one of them out")
            }
            Some(_) if self.peer_pair().is_none() => {
                Err("peer.tls.ca needs peer.tls.cert and peer.tls.key")
            }
            None if is_wanted => Err("TLS between nodes needs peer.tls.ca to check them with"),
            None if needs_port && self.exposes_peer_port() => Err(
                "the peer port would listen beyond loopback without authentication, and whoever \
                 reaches it controls the cluster; set peer.tls.ca, peer.tls.cert and peer.tls.key, \
                 or --set peer.auth=off on a network that only the nodes can reach",
            ),
            _ => Ok(()),
        }
    }
}
