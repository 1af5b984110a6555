//! The values of the settings for logins.

use std::fmt;

use rkyv::{Archive, Deserialize, Serialize};

use super::error::SettingError;
use super::format::{Format, Kind};
use super::node::Settings;
use super::source::Source;

/// Whether clients must log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    Off,
    Required,
}

/// A password or a key. Nothing prints it, and comparing takes the same time wherever two differ.
#[derive(Clone, Eq, Archive, Serialize, Deserialize)]
pub struct Secret(Vec<u8>);

impl Secret {
    pub const MAX_BYTES: usize = 1024;
    const HIDDEN: &str = "[hidden]";

    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.expose(), other.expose()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(Self::HIDDEN)
    }
}

/// Takes any text, as a refusal would repeat it.
pub(super) struct Password;

impl Format for Password {
    type Value = Secret;

    fn kind(&self) -> Kind {
        Kind::Password
    }

    fn parse(&self, text: &str) -> Option<Secret> {
        Some(Secret::new(text))
    }

    fn expected(&self) -> String {
        format!("text of up to {} bytes", Secret::MAX_BYTES)
    }

    fn show(&self, _: &Secret) -> String {
        Secret::HIDDEN.to_owned()
    }
}

/// Users' names, which Kafka separates with semicolons and begins with `User:`.
pub(super) struct UserList;

impl Format for UserList {
    type Value = Vec<String>;

    fn parse(&self, text: &str) -> Option<Vec<String>> {
        let name = |item: &str| {
            let name = item.trim().strip_prefix("User:")?;
            (!name.is_empty() && name != "*").then(|| name.to_owned())
        };
        text.split(';').filter(|item| !item.trim().is_empty()).map(name).collect()
    }

    fn expected(&self) -> String {
        "a list such as `User:admin;User:ops`".to_owned()
    }

    fn show(&self, names: &Vec<String>) -> String {
        names.iter().map(|name| format!("User:{name}")).collect::<Vec<_>>().join(";")
    }
}

impl Settings {
    pub(super) fn check_access(&self) -> Result<(), SettingError> {
        let conflict = |text: String| Err(SettingError::Conflict(text));
        let length = self.admin_password.as_ref().map(|password| password.expose().len());
        if length.is_some_and(|length| !(1..=Secret::MAX_BYTES).contains(&length)) {
            return conflict(format!("admin.password must have 1 to {} bytes", Secret::MAX_BYTES));
        }
        if self.admin_password_reset && length.is_none() {
            return conflict(
                "admin.password.reset needs the new password in RINGMQ_ADMIN_PASSWORD".to_owned(),
            );
        }
        if !self.host.to_canonical().is_loopback() && self.sources.of("auth") == Source::Default {
            return conflict(format!(
                "host {} lets other machines connect. Set auth=required and \
                 RINGMQ_ADMIN_PASSWORD, or set auth=off to let anyone who connects do anything",
                self.host
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(pairs: &[(&str, &str)]) -> Settings {
        let mut settings = Settings::default();
        for (key, value) in pairs {
            settings.set(key, value, Source::Flag("--set")).unwrap();
        }
        settings
    }

    #[test]
    fn beyond_loopback_auth_has_to_be_given() {
        let refusal = given(&[("host", "::")]).check_access().unwrap_err().to_string();
        assert!(refusal.contains("Set auth=required"), "{refusal}");
        given(&[("host", "::"), ("auth", "off")]).check_access().unwrap();
        given(&[("host", "::1")]).check_access().unwrap();
    }

    #[test]
    fn the_password_is_never_shown() {
        let settings = given(&[("admin.password", "sesame")]);
        let shown = format!("{settings:?} {:?} {:?}", settings.describe(), settings.explain());
        assert!(!shown.contains("sesame") && !shown.contains("115, 101"), "{shown}");
    }
}
