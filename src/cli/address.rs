//! The node that `--broker` names.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 9644;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub is_https: bool,
}

impl Default for Address {
    fn default() -> Self {
        Self { host: DEFAULT_HOST.to_owned(), port: DEFAULT_PORT, is_https: false }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (text, is_https) = (text.trim(), text.trim().starts_with("https://"));
        let text = text
            .strip_prefix(if is_https { "https://" } else { "http://" })
            .unwrap_or(text)
            .trim_end_matches('/');
        if text.is_empty() || text.contains(['/', ',', '@', ' ']) {
            return Err("expected one HOST or HOST:PORT, such as localhost:9644");
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => {
                let port = port.parse().ok().filter(|&port| port != 0);
                (host, port.ok_or("the port must be a number from 1 to 65535")?)
            }
            _ => (text, DEFAULT_PORT),
        };
        let host = if host.is_empty() { DEFAULT_HOST } else { host.trim_matches(['[', ']']) };
        Ok(Self { host: host.to_owned(), port, is_https })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port, .. } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self { host, port, .. } => write!(formatter, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_and_port_are_each_optional() {
        for (typed, meant) in [
            ("localhost", "localhost:9644"),
            (":1234", "127.0.0.1:1234"),
            ("http://localhost:80/", "localhost:80"),
            ("https://mq.example", "mq.example:9644"),
            ("::1", "[::1]:9644"),
            ("[::1]", "[::1]:9644"),
            ("[::1]:7", "[::1]:7"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
        for typed in ["", "a:b", "a:0", "a:70000", "a,b", "ftp://a"] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }
}
