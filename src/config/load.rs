//! Lays the file, variables and arguments over the defaults, in that order.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::declaration::{Declaration, variable_of};
use super::error::{SettingError, closest};
use super::format::Kind;
use super::node::{DECLARATIONS, Settings};
use super::rocketmq::{self, Translator};
use super::source::Source;
use super::{file, inert, topic};

/// These two are for the commands that talk to a node, and are not settings.
pub const USER_VARIABLE: &str = "RINGMQ_USER";
pub const PASSWORD_VARIABLE: &str = "RINGMQ_PASSWORD";

/// Kafka's names for what has another name and form here. They are suggested, not accepted.
const KAFKA_NAMES: &[(&str, &str)] = &[
    ("advertised.listeners", "advertise"),
    ("broker.id", "node.id"),
    ("listeners", "host"),
    ("log.dirs", "data.dir"),
    ("port", "kafka.port"),
];

/// Kafka's settings that differ from one here only in their unit. A suggestion alone could turn
/// 168 hours into as many milliseconds.
const OTHER_UNITS: &[(&str, &str, &str)] = &[
    ("log.retention.hours", "log.retention.ms", "h"),
    ("log.retention.minutes", "log.retention.ms", "min"),
    ("log.roll.hours", "log.roll.ms", "h"),
];

/// A setting from the command line.
#[derive(Clone, Debug)]
pub struct Argument {
    pub flag: &'static str,
    pub key: String,
    pub value: String,
}

impl Settings {
    /// Reads and validates a node's settings. Of several arguments for one key, the last wins.
    pub fn load(
        file: Option<&Path>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        arguments: &[Argument],
    ) -> Result<Self, SettingError> {
        let mut settings = Self::default();
        let entries = file.map(file::read).transpose()?.unwrap_or_default();
        let in_file = entries.iter().map(|it| (&*it.key, &*it.text));
        let mut translator =
            Translator::new(in_file.chain(arguments.iter().map(|it| (&*it.key, &*it.value))));
        for (path, entry) in file.into_iter().cycle().zip(&entries) {
            let source = Source::File { path: path.to_owned(), line: entry.line };
            let outcome = match &*entry.key {
                key if rocketmq::is_key(key) => {
                    translator.set(&mut settings, (key, &entry.text), source.clone())
                }
                // There the last of a key wins.
                key if file::is_properties(path) => settings.set(key, &entry.text, source.clone()),
                _ => settings.set_from_file(entry, source.clone()),
            };
            outcome.map_err(|error| error.at(source))?;
        }
        for (name, value) in environment {
            settings.set_from_variable(&name.to_string_lossy(), &value)?;
        }
        for argument in arguments {
            let source = Source::Flag(argument.flag);
            let outcome = match &*argument.key {
                key if rocketmq::is_key(key) => {
                    translator.set(&mut settings, (key, &argument.value), source.clone())
                }
                key => settings.set(key, &argument.value, source.clone()),
            };
            outcome.map_err(|error| error.at(source))?;
        }
        translator.finish(&mut settings)?;
        settings.validate()?;
        Ok(settings)
    }

    /// Sets one value from text, and remembers its source.
    pub fn set(&mut self, key: &str, text: &str, source: Source) -> Result<(), SettingError> {
        let declaration = find(key)?;
        declaration.assign(self, declaration.key, text, source)
    }

    fn set_from_file(&mut self, entry: &file::Entry, source: Source) -> Result<(), SettingError> {
        let declaration = find(&entry.key)?;
        let key = declaration.key;
        // To TOML, `a.b` and `"a.b"` are different keys.
        if let Source::File { line, .. } = self.sources.of(key) {
            return Err(SettingError::Repeated { key, first_line: line });
        }
        if entry.is_list && (declaration.kind)() != Kind::List {
            let items = if (declaration.kind)() == Kind::Password { "..." } else { &entry.text };
            return Err(declaration.invalid(key, &format!("[{items}]")));
        }
        declaration.assign(self, key, &entry.text, source)
    }

    fn set_from_variable(&mut self, name: &str, value: &OsStr) -> Result<(), SettingError> {
        let Some(stem) = name.strip_prefix("RINGMQ_") else { return Ok(()) };
        let text = value.to_string_lossy();
        let is_login = [USER_VARIABLE, PASSWORD_VARIABLE].contains(&name);
        if text.is_empty() || is_login || is_service_link(name, &text) {
            return Ok(());
        }
        let Some(declaration) = DECLARATIONS.iter().find(|known| known.variable() == name) else {
            refuse_other_unit(name, variable_of)?;
            let suggestion = suggest(stem).map(Declaration::variable);
            return Err(SettingError::UnknownVariable { name: name.to_owned(), suggestion });
        };
        let source = Source::Variable(name.to_owned());
        match value.to_str() {
            Some(text) => declaration.assign(self, declaration.key, text, source.clone()),
            None => Err(SettingError::Syntax("the value is not UTF-8 text".to_owned())),
        }
        .map_err(|error| error.at(source))
    }
}

fn find(key: &str) -> Result<&'static Declaration, SettingError> {
    if let Some(declaration) = DECLARATIONS.iter().find(|declaration| declaration.key == key) {
        return Ok(declaration);
    }
    // Kafka names a node's default for most topic settings by putting `log.` in front.
    let of_topic = key.strip_prefix("log.").unwrap_or(key);
    if topic::UNSUPPORTED.contains(&of_topic) || inert::find(of_topic).is_some() {
        return Err(SettingError::Unsupported { key: key.to_owned() });
    }
    refuse_other_unit(key, str::to_owned)?;
    let suggestion = suggest(key).map(|declaration| declaration.key.to_owned());
    Err(SettingError::Unknown { key: key.to_owned(), suggestion })
}

fn refuse_other_unit(typed: &str, spell: fn(&str) -> String) -> Result<(), SettingError> {
    match OTHER_UNITS.iter().find(|(key, ..)| spell(key) == typed) {
        Some(&(_, instead, unit)) => {
            Err(SettingError::OtherUnit { key: typed.to_owned(), instead: spell(instead), unit })
        }
        None => Ok(()),
    }
}

fn suggest(typed: &str) -> Option<&'static Declaration> {
    let own = DECLARATIONS.iter().map(|declaration| (declaration.key, declaration.key));
    let of_topics = topic::DECLARATIONS.iter().map(|topic| (topic.key, topic.node().key));
    let key = closest(typed, own.chain(of_topics).chain(KAFKA_NAMES.iter().copied()))?;
    DECLARATIONS.iter().find(|declaration| declaration.key == key)
}

/// Whether Kubernetes made this variable to describe a service named `ringmq` or `ringmq-*`.
/// For one named `ringmq-kafka`, that includes `RINGMQ_KAFKA_PORT=tcp://...`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split('_').collect();
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (name.ends_with("_PORT") && is_url)
        || words.windows(2).any(|words| matches!(words, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|words| matches!(words, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}
