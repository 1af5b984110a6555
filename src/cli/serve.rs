//! `ringmq serve`: gathers the settings and starts a node.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use super::session::Outcome;
use super::terminal;
use crate::config::{Argument, Described, Settings, show_size};

const EXAMPLES: &str = "\
Examples:
  ringmq serve --data-dir /var/lib/ringmq --cores 0,2-5 --memory 2GiB
  ringmq serve --host 0.0.0.0 --advertise mq.example.com --set auth=required
  ringmq serve --set tls.cert=mq.pem --set tls.key=mq.key
  ringmq serve --host 10.0.0.1 --peers 10.0.0.1,10.0.0.2,10.0.0.3 --config security.toml
  ringmq serve --config ringmq.toml --set num.partitions=6 --check

`ringmq settings` lists every setting. Each is also a variable, such as RINGMQ_NUM_PARTITIONS.";

#[derive(clap::Args, Default)]
#[command(after_help = EXAMPLES, args_override_self = true, allow_negative_numbers = true)]
pub struct Serve {
    #[command(flatten)]
    flags: SettingFlags,
    /// Print the effective settings with their sources, and exit
    #[arg(long)]
    check: bool,
}

// Values stay text here, so that a flag is read exactly as its setting is anywhere else.
#[derive(clap::Args, Default)]
pub struct SettingFlags {
    /// Where the node keeps its data; created if missing [default: ./data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The address that every listener binds [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// The address that clients are given; required with a wildcard host [default: the host]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The cores to pin one shard each to, such as 0,2-5 [default: all allowed]
    #[arg(long, value_name = "LIST")]
    cores: Option<String>,
    /// The budget of the whole process, such as 256MiB [default: from the machine or cgroup]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// This node's id [default: its place in --peers, from 1, or else a free one]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// The founding nodes of a cluster, the same list on each; a node not on it joins them
    #[arg(long, value_name = "HOST[:PORT],...")]
    peers: Option<String>,
    /// A file of settings: TOML, or RocketMQ's broker.conf
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Any setting; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<Argument>,
}

impl Serve {
    pub fn run(self) -> Outcome {
        let settings = self.flags.settings(env::vars_os())?;
        let notes = [settings.sources.note_on_ignored(), settings.note_on_plaintext()];
        if self.check {
            notes.iter().flatten().for_each(|note| terminal::note(note));
            return Ok(terminal::print(&settings_table(&settings))?);
        }
        super::logging::start(&settings);
        notes.iter().flatten().for_each(|note| tracing::warn!("{note}"));
        Ok(crate::node::serve(settings)?)
    }
}

impl SettingFlags {
    pub fn settings(
        &self,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Outcome<Settings> {
        let flags = [
            ("--data-dir", "data.dir", &self.data_dir),
            ("--host", "host", &self.host),
            ("--advertise", "advertise", &self.advertise),
            ("--cores", "cores", &self.cores),
            ("--memory", "memory", &self.memory),
            ("--node-id", "node.id", &self.node_id),
            ("--peers", "peers", &self.peers),
        ];
        let given = flags.into_iter().filter_map(|(flag, key, value)| {
            Some(Argument { flag, key: key.to_owned(), value: value.clone()? })
        });
        let arguments: Vec<Argument> = given.chain(self.set.iter().cloned()).collect();
        Ok(Settings::load(self.config.as_deref(), environment, &arguments)?)
    }
}

fn parse_assignment(text: &str) -> Result<Argument, &'static str> {
    let (key, value) =
        text.split_once('=').ok_or("expected KEY=VALUE, such as num.partitions=6")?;
    Ok(Argument { flag: "--set", key: key.trim().to_owned(), value: value.to_owned() })
}

fn settings_table(settings: &Settings) -> String {
    let rows = settings.describe().into_iter().map(|Described { key, mut value, source }| {
        if key == "memory" && settings.memory.is_none() {
            value += &format!(" ({})", show_size(settings.memory_budget()));
        }
        [key.to_owned(), value, source.to_string()]
    });
    terminal::titled_table(["SETTING", "VALUE", "SOURCE"], rows)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::{Command, CommandLine};
    use super::*;

    fn settings(flags: &str) -> Outcome<Settings> {
        let words = ["ringmq", "serve"].into_iter().chain(flags.split_whitespace());
        match CommandLine::try_parse_from(words)?.command {
            Some(Command::Serve(serve)) => serve.flags.settings([]),
            _ => panic!("not the serve command"),
        }
    }

    #[test]
    fn flags_reach_their_settings() {
        let flags = "--data-dir d --host :: --advertise mq --cores 0,2-3 --memory 1g --node-id 7 \
                     --set flush=async --set shards=4 --set auth=off";
        let table = settings_table(&settings(flags).unwrap());
        let rows: Vec<_> =
            table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        for row in [
            "data.dir d --data-dir",
            "host :: --host",
            "advertise mq --advertise",
            "cores 0,2-3 --cores",
            "memory 1GiB --memory",
            "node.id 7 --node-id",
            "flush async --set",
            "shards 4 --set",
            "kafka.port 9092 default",
        ] {
            assert!(rows.contains(&row.to_owned()), "no {row:?} in\n{table}");
        }
    }

    #[test]
    fn bad_flags_name_the_cause() {
        for (flags, part) in [
            ("--peers a,b,a", "peers names a:9645 twice"),
            ("--set flush", "expected KEY=VALUE"),
            ("--node-id -1", "--node-id: invalid value \"-1\""),
        ] {
            let message = settings(flags).unwrap_err().to_string();
            assert!(message.contains(part), "{message:?} lacks {part:?}");
        }
    }
}
