//! Generates `docs/settings.md`.

use super::rocketmq::Spelling;
use super::{inert, node, rocketmq, topic};

const INTRODUCTION: &str = r#"# Settings

<!-- Generated from src/config by `ringmq settings > docs/settings.md`. -->

A setting can be given in four places. Each overrides those above it.

| Place | Example |
|---|---|
| The TOML file, or [`broker.conf`](#rocketmqs-brokerconf), named by `--config` | `num.partitions = 6` |
| A variable: `RINGMQ_` and the key in capitals, with `_` for `.` | `RINGMQ_NUM_PARTITIONS=6` |
| A flag, for the settings that have one (`ringmq serve --help`) | `--memory 256MiB` |
| `--set`, of which the last wins | `--set num.partitions=6` |

`ringmq serve --check` prints each effective value with its source, and exits. An unknown key or
`RINGMQ_` variable is an error. Empty variables are ignored, as are those that Kubernetes adds for a
service, such as `RINGMQ_SERVICE_HOST`.

Keys in the file can be dotted, quoted or in tables:

```toml
data.dir = "/var/lib/ringmq"
cores = [0, "2-5"]
memory = "1.5g"
"num.partitions" = 6

[connections.max]
idle.ms = "5min"
```

| Kind | A bare number is | Units, in any case and with fractions |
|---|---|---|
| Size | bytes | powers of 1024: `KiB`, `MiB`, `GiB`, `TiB`, or `k`, `m`, `g`, `t`; powers of 1000: `kB`, `MB`, `GB`, `TB` |
| Duration | milliseconds | `ms`, `s`, `m` or `min`, `h`, `d`, `w` |

## Node settings

| Key | Default | Takes | Meaning |
|---|---|---|---|
"#;

const TOPIC_INTRODUCTION: &str = "
## Topic settings

These are given when a topic is created or altered, and apply at once. Each overrides a node setting,
and takes the same values.

| Key | Overrides |
|---|---|
";

const INERT_INTRODUCTION: &str = "
### Kafka's other topic settings

Applications pass these, so a topic accepts, stores and describes them, but they change nothing. Where
another value would be a false promise, only one is accepted.

| Key | Takes | Meaning |
|---|---|---|
";

const ROCKETMQ_INTRODUCTION: &str = "
## RocketMQ's broker.conf

A file whose name ends in `.conf` or `.properties` is read as Java properties, in UTF-8 but for its comments.
It can hold the keys above and RocketMQ's, and so can `--set`. A key that is left out has the default
above, not RocketMQ's.

- Other keys of RocketMQ's, such as those of thread pools, are listed once as ignored. One that is a letter
  away from a known key is refused.
- `aclEnable`, `authenticationEnabled` and `authorizationEnabled` set `auth=required` if any is true. RocketMQ's
  account files are not read: create the users with `ringmq user`.
- A `brokerId` above 0, `brokerRole=SLAVE`, DLedger and controller mode need `peers`. Leaders are then
  elected, whatever the ids and roles.
- Unless `host` is set, a `brokerIP1` that is not loopback makes every listener bind all interfaces. That needs
  `auth`, and with `peers` also `peer.tls.ca` or `peer.auth=off`.
- `storePathCommitLog` comes before `storePathRootDir`, which then holds the indexes. Further paths in it are
  `data.extra.dirs`. RocketMQ's own data files are not read.
- Beyond `diskMaxUsedSpaceRatio`, sends are refused; nothing is deleted early.

| Key | Sets | Takes |
|---|---|---|
";

/// The reference page of all settings, in Markdown.
pub fn reference_page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for super::declaration::Declaration { key, default, expected, doc, .. } in node::DECLARATIONS {
        page += &format!("| `{key}` | `{default}` | {} | {} |\n", expected(), doc.trim());
    }
    page += TOPIC_INTRODUCTION;
    for topic in topic::DECLARATIONS {
        page += &format!("| `{}` | `{}` |\n", topic.key, topic.node().key);
    }
    page += INERT_INTRODUCTION;
    for inert in inert::DECLARATIONS {
        let takes = match (&inert.values, inert.default) {
            (Some(values), _) => (values.expected)(),

            (None, only) => format!("`{only}`"),
        };
        page += &format!("| `{}` | {takes} | {} |\n", inert.key, inert.doc());
    }
    page += ROCKETMQ_INTRODUCTION;
    for (key, ours, spelling) in rocketmq::KEYS {
        let takes = match spelling {
            Spelling::Same => "the same".to_owned(),
            Spelling::Hours => "hours".to_owned(),
            Spelling::Words(words) => {
                let words = words.iter().map(|(theirs, ours)| format!("`{theirs}` for `{ours}`"));
                words.collect::<Vec<_>>().join(", ")
            }
        };
        page += &format!("| `{key}` | `{ours}` | {takes} |\n");
    }
    page
}
