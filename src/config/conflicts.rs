//! Node settings that are valid one by one, and do not work together.

use super::error::SettingError;
use super::node::Settings;

impl Settings {
    /// `prefix` is what the two keys start with where they were given.
    pub(super) fn check_compaction_lags(&self, prefix: &str) -> Result<(), SettingError> {
        if self.log_cleaner_min_compaction_lag <= self.log_cleaner_max_compaction_lag {
            return Ok(());
        }
        Err(SettingError::Conflict(format!(
            "{prefix}min.compaction.lag.ms cannot be above {prefix}max.compaction.lag.ms"
        )))
    }

    /// Refuses values that do not work together.
    pub fn validate(&self) -> Result<(), SettingError> {
        self.check_compaction_lags("log.cleaner.")?;
        self.check_data_dirs()?;
        if self.group_min_session_timeout > self.group_max_session_timeout {
            return Err(SettingError::Conflict(
                "group.min.session.timeout.ms is above group.max.session.timeout.ms".to_owned(),
            ));
        }
        if self.host.is_unspecified() && self.advertise.is_none() {
            return Err(SettingError::Conflict(format!(
                "host {} is a wildcard, which clients cannot connect to; \
                 name the address that they should use with --advertise HOST",
                self.host
            )));
        }
        self.check_access()?;
        let peers = self.peer_list(&None);
        if let Some((_, twice)) =
            peers.iter().enumerate().find(|(at, it)| peers[..*at].contains(it))
        {
            return Err(SettingError::Conflict(format!("peers names {twice} twice")));
        }
        if self.kafka_external_advertise.is_some() && self.kafka_external_port.is_none() {
            return Err(SettingError::Conflict(
                "kafka.external.advertise needs a kafka.external.port".to_owned(),
            ));
        }
        let ports = [
            ("kafka.port", self.kafka_port),
            ("kafka.external.port", self.kafka_external_port),
            ("rocketmq.namesrv.port", self.rocketmq_namesrv_port),
            ("rocketmq.port", self.rocketmq_port),
            ("amqp.port", self.amqp_port),
            ("http.port", self.http_port),
            ("peer.port", self.peer_port),
        ];
        for (at, &(key, port)) in ports.iter().enumerate() {
            if let Some(port) = port.filter(|port| *port != 0)
                && let Some((other, _)) = ports[..at].iter().find(|(_, it)| *it == Some(port))
            {
                return Err(SettingError::Conflict(format!(
                    "{other} and {key} are both {port}; change one, or set it to off"
                )));
            }
        }
        self.check_tls()
    }
}
